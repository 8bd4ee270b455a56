import math

import pytest

from pve_steward.simulator import Fault, presets
from tests.clock import until
from tests.harness import writes


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("guest", ["web", "dns", "db"])
async def test_a_guest_is_shut_down_started_rebooted_and_stopped(connect, version, guest):
    sim = presets.build("demo", version=version, task_seconds=0.002)
    assistant = await connect(sim)
    vmid = {"web": 100, "db": 101, "dns": 200}[guest]
    for action, status in [("shutdown", "stopped"), ("start", "running"), ("reboot", "running"), ("stop", "stopped")]:
        await assistant.change("power_guests", guests=[guest], action=action)
        assert sim.guests[vmid].status == status


async def test_a_vm_is_paused_hibernated_and_woken(assistant):
    for action, state in [
        ("pause", "paused"),
        ("resume", "running"),
        ("hibernate", "hibernated"),
        ("start", "running"),
        ("reset", "running"),
    ]:
        await assistant.change("power_guests", guests="web", action=action)
        assert (await assistant.call("get_guest", guest="web"))["status"] == state


async def test_a_guest_already_in_that_state_is_unchanged(assistant, sim):
    answer = await assistant.call("power_guests", guests=["web"], action="start")
    assert (answer["status"], answer["summary"]) == ("unchanged", "web (100): already running.")
    assert not writes(sim)


async def test_the_plan_goes_by_the_live_state_not_the_lagging_sample(connect):
    sim = presets.build("demo", stats_lag=10)
    assistant = await connect(sim)
    await assistant.change("power_guests", guests=["web"], action="stop")
    await assistant.change("power_guests", guests=["web"], action="start")
    assert sim.guests[100].status == "running"


async def test_the_plan_says_that_ha_turns_a_shutdown_into_a_hard_stop(assistant):
    plan = await assistant.call("power_guests", guests=["db"], action="shutdown", dry_run=True)
    assert "hard stop after 60 s" in plan["warnings"][0]


async def test_an_ha_start_is_done_only_when_the_guest_runs(connect):
    sim = presets.build("demo", task_seconds=0.02)
    assistant = await connect(sim)
    await assistant.change("power_guests", guests=["db"], action="stop")
    await assistant.change("power_guests", guests=["db"], action="start")
    assert sim.guests[101].status == "running"


async def test_a_vm_that_ignores_the_shutdown_is_left_running(assistant, sim):
    sim.guests[100].ignores_shutdown = True
    answer = await assistant.attempt("power_guests", guests=["web"], action="shutdown", timeout=1)
    assert answer["status"] == "failed"
    assert "still running" in answer["error"]["next"]
    assert sim.guests[100].status == "running"
    assert writes(sim) == ["POST /nodes/pve1/qemu/100/status/shutdown"]


async def test_a_failed_task_is_an_error_with_its_cause_from_the_log(assistant, sim):
    log = ["preparing", "kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory"]
    sim.faults.append(Fault(path="*/status/start", task_error="start failed: QEMU exited with code 1", task_log=log))
    answer = await assistant.attempt("power_guests", guests=["build"], action="start")
    assert (answer["status"], answer["error"]["code"]) == ("failed", "task_failed")
    assert "Cannot allocate memory" in answer["error"]["message"]


async def test_a_task_with_warnings_is_done_and_shows_them(assistant, sim):
    sim.faults.append(Fault(path="*/status/start", task_warnings=["no efidisk configured"]))
    answer = await assistant.change("power_guests", guests=["build"], action="start")
    assert "no efidisk configured" in answer["steps"][0]


async def test_one_failure_among_several_is_partial(assistant, sim):
    sim.faults.append(Fault(path="*/100/status/stop", task_error="boom"))
    answer = await assistant.attempt("power_guests", guests=["web", "dns"], action="stop")
    assert answer["status"] == "partial"
    assert answer["steps"] == ["failed: hard-stop web (100): boom", "done: hard-stop dns (200)"]


async def test_guests_on_a_dead_node_are_skipped_and_named(assistant, sim):
    sim.nodes["pve2"].online = False
    answer = await assistant.change("power_guests", guests=["dns", "wiki"], action="stop")
    assert any("Skipped wiki (201)" in warning for warning in answer["warnings"])
    assert (await assistant.error("power_guests", guests=["wiki"], action="stop"))["code"] == "node_unreachable"


@pytest.mark.parametrize(
    ("guest", "action", "code"),
    [("dns", "pause", "unsupported"), ("db", "hibernate", "unsupported"), ("build", "reboot", "wrong_state")],
)
async def test_what_proxmox_cannot_do_is_refused_in_the_plan(assistant, sim, guest, action, code):
    assert (await assistant.error("power_guests", guests=[guest], action=action))["code"] == code
    assert not writes(sim)


async def test_a_stop_aborts_a_shutdown_that_hangs(assistant, sim):
    sim.guests[100].ignores_shutdown = True
    sim.faults.append(Fault(path="*/status/shutdown", task_seconds=math.inf))
    plan = await assistant.call("power_guests", guests=["web"], action="shutdown")
    await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"], wait_seconds=0)
    await until(sim.tasks.running)
    answer = await assistant.change("power_guests", guests=["web"], action="stop")
    assert (sim.guests[100].status, answer["steps"]) == (
        "stopped",
        ["done: hard-stop web (100), aborting its shutdown"],
    )
