"""An approved job belongs to the cluster's owner, whatever becomes of the host. These tests run real processes."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from pve_steward.gate.callers import Session, local_caller
from pve_steward.jobs.worker_process import WorkerProcess
from pve_steward.simulator import Fault
from tests.clock import until
from tests.harness import COMMAND, writes
from tests.processes import (
    ENDINGS,
    STOP_TEN,
    add_ten_slow_guests,
    each_was_stopped_once,
    kill_workers,
    let_the_job_end,
    workers_of,
)

pytestmark = pytest.mark.linux


@pytest.fixture
async def host(https, sim, tmp_path):
    """`async with host() as client` starts a server as a desktop host does. Its process ID is in `server.pid`."""
    environment = os.environ | (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "full"}
    noting_its_id = ["-c", 'echo $$ > server.pid; exec "$@"', "sh", *COMMAND]
    server = StdioServerParameters(command="sh", args=noting_its_id, env=environment, cwd=tmp_path)
    yield lambda: Client(server)
    kill_workers(tmp_path / "state")


async def call(client, tool, seconds=None, **arguments):
    return json.loads((await client.call_tool(tool, arguments, read_timeout_seconds=seconds)).content[0].text)


def children_of(pid):
    """Zombies too. A host that ends a process tree would reach these."""
    return [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]


async def apply_ten_steps(client, sim, seconds=None):
    """Returns the open call, once the first steps have left."""
    add_ten_slow_guests(sim)
    plan = await call(client, "power_guests", **STOP_TEN)
    applying = asyncio.create_task(
        call(client, "apply_plan", seconds, plan_id=plan["plan_id"], confirm=plan["confirm"])
    )
    await until(lambda: len(writes(sim)) == 4)
    return applying


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_job_of_ten_steps_is_done_however_its_host_ends(host, sim, tmp_path, ending):
    async with host() as client:
        applying = await apply_ten_steps(client, sim, 1 if ending == "timeout" else None)
        await until(lambda: not children_of((tmp_path / "server.pid").read_text().strip()))
        if ending == "closed input":
            applying.cancel()
        elif ending != "timeout":
            os.killpg(int((tmp_path / "server.pid").read_text()), getattr(signal, ending))
        with pytest.raises((MCPError, asyncio.CancelledError)):
            await applying
    assert len(writes(sim)) == 4
    assert await let_the_job_end(sim, tmp_path / "state") == "done"
    assert each_was_stopped_once(sim)


async def test_if_the_worker_dies_too_the_next_answer_names_the_job(host, connect, sim, tmp_path):
    async with host() as client:
        applying = await apply_ten_steps(client, sim)
        os.kill(int((tmp_path / "server.pid").read_text()), signal.SIGKILL)
        kill_workers(tmp_path / "state")
        with contextlib.suppress(MCPError):
            await applying
    sim.advance(2000)
    async with host() as client:
        [news] = (await call(client, "list_guests", guests=["web"]))["warnings"]
        assert "was cut off" in news and "4 done, 6 skipped" in news and 'get_job("j' in news
        assert "warnings" not in await call(client, "list_guests", guests=["web"])
    assert len(writes(sim)) == 4


async def test_a_plan_with_a_secret_is_applied_by_another_server_and_touches_no_disk(host, sim, tmp_path):
    password = "made-up-password"
    async with host() as client:
        plan = await call(
            client, "create_guest", name="new", image="debian-13-standard", password=password, dry_run=True
        )
    [worker] = workers_of(tmp_path / "state")
    assert password not in Path(f"/proc/{worker}/cmdline").read_text()
    async with host() as client:
        assert (await call(client, "apply_plan", plan_id=plan["plan_id"]))["status"] == "done"
    assert next(request.params["password"] for request in sim.requests if request.method == "POST") == password
    await until(lambda: not workers_of(tmp_path / "state"))
    kept = [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert kept and not [content for content in kept if password.encode() in content]


async def test_without_a_worker_the_server_runs_the_job_and_says_so(assistant, sim):
    toolbox = assistant.toolbox
    toolbox.jobs.worker_process = WorkerProcess(["false"], toolbox.settings, toolbox.store)
    sim.faults.append(Fault(method="POST", task_seconds=1000))
    answer = await assistant.call("power_guests", guests=["build"], action="start", wait_seconds=0)
    assert "ends with the server" in answer["warnings"][-1]
    await until(lambda: writes(sim))
    sim.advance(2000)
    assert (await assistant.call("get_job", job_id=answer["job_id"], wait_seconds=20))["status"] == "done"


@pytest.mark.parametrize(
    ("target", "settings"),
    [({"protect": {"guests": ["9000"]}}, {}), ({"allow": {"guests": ["web"]}}, {}), ({}, {"tools": ["backups"]})],
)
async def test_a_server_does_not_release_a_plan_that_is_held_under_other_limits(connect, sim, target, settings):
    lax, strict = await connect(sim), await connect(sim, target=target, **settings)
    plan = await lax.call("configure_guest", guest="9000", password="made-up-password")
    lax.toolbox.worker.hold(lax.toolbox.gate.secrets.whole_plan(plan["plan_id"]), Session(local_caller(), "test"))
    error = await strict.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert error["code"] == "plan_expired" and "other limits" in error["message"]
    assert not writes(sim)
    same = await connect(sim)
    assert (await same.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))["status"] == "done"


async def test_a_job_that_ends_as_it_is_looked_at_was_not_cut_off(assistant):
    job_id = (await assistant.change("power_guests", guests=["build"], action="start"))["job_id"]
    worker, read_just_before = assistant.toolbox.worker, assistant.toolbox.records.job(job_id)
    read_just_before.status = "running"
    assert worker.adopt(read_just_before, local_caller()).status == "done"
    assert not worker.is_settling(job_id)


def test_the_worker_leaves_the_process_tree_before_it_loads_the_product():
    code = "import sys, pve_steward.server.worker_main; print('asyncio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


async def test_news_of_a_crash_reaches_a_host_that_waits_five_seconds(connect, sim):
    crashing, next_server = await connect(sim), await connect(sim)
    sim.faults.append(Fault(method="POST", task_seconds=1000))
    await crashing.call("power_guests", guests=["build"], action="start", wait_seconds=0)
    await until(lambda: writes(sim))
    await crashing.toolbox.close()
    next_server.seconds_between_calls = 0
    async with asyncio.timeout(4):
        [news] = (await next_server.call("list_guests", guests=["web"]))["warnings"]
    assert "was cut off" in news and "1 running" in news


async def test_a_call_whose_worker_dies_says_so(connect, sim):
    server, worker = await connect(sim), await connect(sim)
    server.toolbox.jobs.worker_process = WorkerProcess(["false"], server.toolbox.settings, server.toolbox.store)
    sim.faults.append(Fault(method="POST", task_seconds=1000))
    plan = await server.call("power_guests", guests=["build"], action="start", dry_run=True)
    session = Session(local_caller(), "test")
    approved = await worker.toolbox.gate.apply(plan["plan_id"], None, session)
    worker.toolbox.worker.start(approved._replace(is_unattended=True), session)
    waiting = asyncio.create_task(server.call("apply_plan", plan_id=plan["plan_id"]))
    await until(lambda: writes(sim))
    await worker.toolbox.close()
    [warning] = (await waiting)["warnings"]
    assert "was cut off" in warning


async def test_an_agent_is_asked_again_after_another_process_changed_its_vm(connect, sim):
    server, worker = await connect(sim), await connect(sim)
    sim.guests[100].agent_silent = True
    assert (await server.rows("list_guests", guests=["100-101"], addresses=True))[0]["addresses"] is None
    sim.guests[100].agent_silent = False
    job = await worker.change("configure_guest", guest="web", notes="agent installed")
    await server.call("get_job", job_id=job["job_id"])
    assert (await server.rows("list_guests", guests=["100-101"], addresses=True))[0]["addresses"]


async def test_a_worker_does_not_give_a_guest_the_id_of_a_later_one(assistant, sim):
    code = "await clone_guest(guest='9000', name='one')\nawait clone_guest(guest='9000', name='two', cores=7)"
    plan = (await assistant.call("run_script", code=code))["plan"]
    sim.add_guest(116, node="pve1")
    toolbox, session = assistant.toolbox, Session(local_caller(), "test")
    approved = await toolbox.gate.apply(plan["plan_id"], None, session)
    # As a worker gets a retry that needs no approval: not planned again, and without the review that admitted it.
    job = toolbox.worker.start(approved._replace(has_waited=False), session)
    assert (await assistant.call("get_job", job_id=job.id, wait_seconds=45))["status"] == "done"
    assert (sim.guests[117].config["name"], sim.guests[118].config["name"]) == ("two", "one")
