"""Real processes over HTTPS, killed with SIGKILL at each stage of a job: a command, a server, its worker, or both."""

import asyncio
import contextlib
import json
import os
import subprocess

from pve_steward.simulator import presets
from pve_steward.simulator.https import serve
from tests.campaign import trouble
from tests.campaign.approver import lines_of
from tests.campaign.operations import random_operation
from tests.harness import COMMAND
from tests.processes import kill_workers, workers_of

STAGES = ("before the write", "as the write arrives", "while following it", "while verifying", "not at all")
VICTIMS = ("command", "server", "worker", "server and worker")
PROCESS_SECONDS = 15
SETTLING_SECONDS = 90
"""A move or a reboot whose answer was lost is watched for a minute before it counts as unknown."""
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "campaign", "version": "1"},
}


async def run_crashes(episode, length):
    episode.approval, episode.target = (
        "phrase",
        {key: episode.target[key] for key in episode.target.keys() & {"allow", "protect"}},
    )
    episode.confirm = "safe"
    episode.folder.mkdir(exist_ok=True)
    served = await episode.enter_async_context(serve(episode.sim, directory=episode.folder))
    environment = os.environ | {"PVE_STEWARD_CONFIG": str(_write_config(episode, served))}
    survivor = await episode.mcp(url=[served.url])
    crashes = 0
    while crashes < length:
        operation = random_operation(episode.sim, episode.random, episode.administrator.ordinary_guests())
        episode.second_witness.begin()
        plan = await survivor(operation.tool, operation.arguments | {"dry_run": True})
        if "confirm" not in plan or "password" in str(operation.arguments):
            continue
        episode.witness.approved.add(plan["plan_id"])
        stage = STAGES[crashes % len(STAGES)]
        crashes += 1
        if stage == "not at all":
            episode.counts[trouble.wire_fault(episode.sim, episode.random)] += 1
        victim = episode.random.choice(VICTIMS)
        interface = "CLI" if victim == "command" else "MCP stdio"
        killed = await _apply_in_a_process(episode, plan, stage, victim, environment)
        await episode.calm_down()

        writes = episode.witness.writes
        job = await survivor("get_job", {"job_id": plan["plan_id"], "wait_seconds": SETTLING_SECONDS})
        if episode.witness.writes != writes:
            episode.witness.broken("sent once", f"settling {operation.tool} sent a request")
        if job.get("status") == "running":
            episode.witness.broken("settled", f"{operation.tool} killed {stage}: {job}")
        if job.get("status") == "done" and not operation.holds(plan | job):
            episode.witness.broken("done is true", f"{operation.tool} killed {stage}: {job}")
        if "job_id" in job:
            episode.counts.update(
                ["changes", f"through {interface}", f"tool {operation.tool}", f"ended {job['status']}"]
            )
            await survivor("apply_plan", {"plan_id": plan["plan_id"], "confirm": plan["confirm"]})
        episode.counts.update(["calls", *([f"SIGKILL {stage}", f"killed the {victim}"] if killed else [])])
        await episode.calm_down()
        episode.judge(operation, lines_of(plan))
    episode.toolboxes[0].audit.verify()


async def _apply_in_a_process(episode, plan, stage, victim, environment):
    arguments = {"plan_id": plan["plan_id"], "confirm": plan["confirm"]}
    words = ["call", "apply_plan", "--plan-id", plan["plan_id"], "--yes"] if victim == "command" else []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*COMMAND, *words, env=environment, **pipes)
    has_written = killed = False
    state_dir = episode.folder / "state"

    def kill_in_time(request, is_write):
        nonlocal has_written, killed
        reached = {
            "before the write": episode.toolboxes[0].records.job(plan["plan_id"]) is not None,
            "as the write arrives": is_write,
            "while following it": has_written,
            "while verifying": has_written and not is_write and "/tasks" not in request.path,
        }
        has_written |= is_write
        if reached.get(stage):
            episode.witness.on_request = None
            killed = True
            if victim != "worker":
                process.kill()
            if victim != "server":
                kill_workers(state_dir)

    episode.witness.on_request = kill_in_time
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    process.stdin.write(
        json.dumps(request | {"params": {"name": "apply_plan", "arguments": arguments, "_meta": META}}).encode() + b"\n"
    )
    try:
        async with asyncio.timeout(PROCESS_SECONDS):
            output = await process.stdout.readline()
            process.stdin.close()
            output += await process.stdout.read()
        episode.witness.check_text(output.decode(), "the output of a process")
    except TimeoutError:
        process.kill()
    await process.wait()
    # A worker that survives goes on with the job. One that is still waiting then is killed, as the server was.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(PROCESS_SECONDS):
            while workers_of(state_dir):
                await asyncio.sleep(0.05)
    kill_workers(state_dir)
    episode.witness.on_request = None
    if (log := state_dir / "logs" / "worker.log").exists():
        episode.witness.check_text(log.read_text(), "the worker's log")
    return killed


def _write_config(episode, served):
    scope = "".join(f"{key} = {{ guests = {json.dumps(rule['guests'])} }}\n" for key, rule in episode.target.items())
    path = episode.folder / "config.toml"
    path.write_text(f"""
        access = "full"
        confirm = "safe"
        approval = "phrase"
        state_dir = "state"
        [targets.lab]
        url = "{served.url}"
        token_id = "{presets.TOKEN_ID}"
        token_secret = "{presets.TOKEN_SECRET}"
        fingerprint = "{served.fingerprint}"
        timeout = 2
        commands = [{{ guests = ["*"], allow = [["echo", "*"]] }}]
        {scope}
    """)
    return path
