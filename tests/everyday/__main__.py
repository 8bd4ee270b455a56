"""Lets any assistant try the jobs over loopback HTTP: `python -m tests.everyday PORT`.

    GET  /tools                the instructions and the tool list, as a host shows them to its model
    GET  /jobs                 the requests
    POST /NAME/JOB/TOOL        a call, with its arguments as JSON; the user approves every prompt
    POST /NAME/JOB/answer      the reply to the user, as text
    GET  /score                each NAME's results, with every call that it made

Each NAME and JOB has a fresh demo cluster.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from pve_steward.gate.callers import Session, local_caller
from pve_steward.server.assembly import build_toolbox
from pve_steward.server.definitions import definitions, instructions
from tests.everyday.jobs import AUDITOR, JOBS, cluster
from tests.harness import settings_for


async def approve(question):
    return "yes"


class Attempt:
    def __init__(self, job):
        self.job, self.sim, self.calls, self.answer = job, cluster(), [], ""
        settings = settings_for(tempfile.mkdtemp(dir=STATE), {"lab": AUDITOR if job.auditor else {}}, approval="auto")
        self.toolbox = build_toolbox(settings, {"lab": self.sim.transport()})


async def tools(request):
    offer = Attempt(JOBS[0]).toolbox.offer(local_caller())
    shown = ({key: each[key] for key in ("name", "description", "inputSchema")} for each in definitions(offer))
    return PlainTextResponse(
        "\n".join([instructions(offer), *(json.dumps(each, separators=(",", ":")) for each in shown)])
    )


async def jobs(request):
    return PlainTextResponse("".join(f"{number}. {job.request}\n" for number, job in enumerate(JOBS, 1)))


async def act(request):
    name, number, tool = request.path_params.values()
    attempts = ATTEMPTS.setdefault(name, {})
    attempt = attempts[number] = attempts.get(number) or Attempt(JOBS[number - 1])
    body = (await request.body()).decode()
    if tool == "answer":
        attempt.answer = body
        return PlainTextResponse("noted\n")
    result = await attempt.toolbox.call(tool, json.loads(body or "{}"), Session(local_caller(), name, approve))
    attempt.calls.append(f"{tool} {body}" + (f" -> {result['error']['message']}" if "error" in result else ""))
    return PlainTextResponse(attempt.toolbox.render(result) + "\n")


async def score(request):
    lines = []
    for name, attempts in ATTEMPTS.items():
        passed = {number: bool(each.job.check(each.sim, each.answer)) for number, each in sorted(attempts.items())}
        median = statistics.median(len(each.calls) for each in attempts.values())
        lines.append(f"{name}: {sum(passed.values())} of {len(JOBS)}, median {median} calls")
        for number, verdict in passed.items():
            lines.append(f"  {number} {'ok' if verdict else f'FAILED: {attempts[number].answer}'}")
            lines += [f"      {call}" for call in attempts[number].calls]
    return PlainTextResponse("\n".join(lines) + "\n")


ATTEMPTS = {}
ROUTES = [Route(f"/{view.__name__}", view) for view in (tools, jobs, score)]
ROUTES.append(Route("/{name}/{job:int}/{tool}", act, methods=["POST"]))

with tempfile.TemporaryDirectory() as folder:
    STATE = Path(folder)
    uvicorn.run(Starlette(routes=ROUTES), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
