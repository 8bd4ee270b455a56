"""The tasks extension, with the TypeScript SDK's client and the protocol's conformance scenarios."""

import asyncio
import json
import os
import signal

import pytest

from pve_steward.server.assembly import build_toolbox
from pve_steward.server.http.serving import HttpServer
from pve_steward.simulator import Fault
from tests.clients.node import BIN, FOLDER, run
from tests.clock import until
from tests.harness import COMMAND, settings_for, writes
from tests.processes import STOP_TEN, add_ten_slow_guests, let_the_job_end

pytestmark = pytest.mark.external

SCENARIOS = [
    "lifecycle",
    "capability-negotiation",
    "wire-fields",
    "request-state-removal",
    "request-headers",
    "dispatch-and-envelope",
]
CHECKS_THAT_DO_NOT_APPLY = {
    "sep-2663-tasks-get-status-failed": "no job ends in a protocol error",
    "tasks-result-type-complete-on-non-task-responses": "no task asks for input",
    "tasks-headers-tolerate-mcp-method-on-tools-call": "it expects the sample tool's own words",
}


@pytest.mark.parametrize(("ending", "status", "sent"), [("wait", "completed", 10), ("cancel", "cancelled", 4)])
async def test_a_typescript_host_follows_a_task_through_its_next_server(https, sim, tmp_path, ending, status, sent):
    add_ten_slow_guests(sim)
    environment = os.environ | (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "operate"}
    words = [BIN / "node", FOLDER / "tasks.js", ending, json.dumps(STOP_TEN), *COMMAND]
    host = await asyncio.create_subprocess_exec(*words, env=environment, stdout=asyncio.subprocess.PIPE)
    assert await host.stdout.readline() == b"working\n"
    await until(lambda: len(writes(sim)) == 4)
    await let_the_job_end(sim, tmp_path / "state")
    task = json.loads((await host.communicate())[0])
    assert (task["status"], len(writes(sim))) == (status, sent)
    assert task["statusMessage"].startswith(f"{sent} done")


class Samples(dict):
    def __missing__(self, name):
        return self["get_guest" if name == "greet" else "power_guests"]


@pytest.fixture
async def with_sample_tools(sim, tmp_path):
    """The address of a server on which the suite's sample tools stand for calls of ours."""
    toolbox = build_toolbox(settings_for(tmp_path / "state", {"lab": {}}), {"lab": sim.transport()})
    call = toolbox.call_with_news

    async def call_sample(name, arguments, session):
        if name == "greet":
            return await call("get_guest", {"guest": "web"}, session)
        vmid = sim.add_guest(status="stopped").vmid
        error = "no luck" if name == "failing_job" else None
        # The suite cancels a long task and soon expects its end, but a request that has left is followed to its own.
        seconds = min(arguments.get("seconds", 1), 2)
        sim.faults.append(Fault(method="POST", path=f"*/{vmid}/*", task_seconds=seconds, task_error=error))
        return await call("power_guests", {"guests": [vmid], "action": "start", "wait_seconds": 0}, session)

    toolbox.call_with_news = call_sample
    # The server looks a tool up to tell a change from a read.
    toolbox.catalogue = Samples(toolbox.catalogue)
    server = HttpServer(toolbox, "127.0.0.1", 0, demo=True)
    serving = asyncio.create_task(server.serve_and_drain())
    yield f"{server.url}/mcp"
    sim.advance(2000)
    server.handle_exit(signal.SIGTERM, None)
    await serving


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_a_conformance_scenario_for_tasks_passes(with_sample_tools, tmp_path, scenario):
    options = ["--url", with_sample_tools, "--scenario", f"tasks-{scenario}", "--output-dir", tmp_path]
    await run("conformance", "server", *options, cwd=tmp_path, check=False)
    [file] = tmp_path.glob("*/checks.json")
    checks = [check for check in json.loads(file.read_text()) if check["id"] not in CHECKS_THAT_DO_NOT_APPLY]
    assert [(c["id"], c.get("errorMessage")) for c in checks if c["status"] in ("FAILURE", "WARNING")] == []
    assert any(check["status"] == "SUCCESS" for check in checks)
