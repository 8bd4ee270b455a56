"""A job rechecks, follows, verifies and never sends anything twice."""

import math

import pytest

from pve_steward.config.settings import Grant
from pve_steward.gate.callers import Caller, Session
from pve_steward.simulator import Fault, presets
from tests.clock import until
from tests.harness import writes

STOP = {"guests": ["web"], "action": "stop"}
START = {"guests": ["build"], "action": "start"}


def edit(sim):
    sim.guests[100].config["cores"] = 7


def reuse_the_id(sim):
    del sim.guests[100]
    sim.add_guest(100, "web")


def migrate(sim):
    sim.guests[100].node = "pve3"


def stop(sim):
    sim.guests[100].status = "stopped"


@pytest.mark.parametrize("meddle", [edit, reuse_the_id, migrate, stop])
async def test_a_stale_plan_is_not_sent(assistant, sim, meddle):
    plan = await assistant.call("power_guests", **STOP)
    meddle(sim)
    answer = await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (answer["status"], answer["error"]["code"], writes(sim)) == ("failed", "plan_stale", [])


async def test_a_plan_does_not_grow_after_it_was_shown(assistant, sim):
    plan = await assistant.call("power_guests", guests=["tag:lab"], action="stop")
    sim.add_guest(300, "late", tags="lab")
    await assistant.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert sim.guests[300].status == "running"


LOST = [{"drop": "after"}, {"status": 596, "after_acting": True}, {"html": True, "after_acting": True}]


@pytest.mark.parametrize("fault", LOST)
async def test_a_lost_answer_is_settled_from_the_state(assistant, sim, fault):
    sim.faults.append(Fault(method="POST", **fault))
    answer = await assistant.change("power_guests", **START)
    assert "answer was lost" in answer["steps"][0]
    assert len(writes(sim)) == 1


async def test_a_request_that_may_have_left_is_unknown_and_never_repeated(assistant, sim):
    sim.faults.append(Fault(method="POST", drop="before", times=1))
    answer = await assistant.raw("power_guests", **START)
    assert (answer["status"], answer["error"]["retry"]) == ("unknown", "no")
    assert (await assistant.error("control_job", job_id=answer["job_id"], action="retry"))["code"] == "outcome_unknown"
    assert sim.guests[102].status == "stopped"
    sim.guests[102].status = "running"
    assert (await assistant.call("get_job", job_id=answer["job_id"]))["status"] == "done"


async def test_a_state_that_held_before_does_not_prove_a_lost_request(assistant, sim):
    sim.faults.append(Fault(method="POST", drop="before"))
    assert (await assistant.attempt("power_guests", guests=["web"], action="reset"))["status"] == "unknown"


async def test_a_request_that_never_reached_its_node_has_failed(assistant, sim):
    sim.faults.append(Fault(method="POST", status=595, message="No route to host"))
    answer = await assistant.raw("power_guests", **START)
    assert (answer["status"], answer["error"]["code"]) == ("failed", "node_unreachable")


async def test_an_accepted_request_without_its_effect_is_not_done(assistant, sim):
    sim.faults.append(Fault(method="POST", body=b'{"data":null}'))
    answer = await assistant.raw("power_guests", **START)
    assert (answer["status"], answer["error"]["code"]) == ("failed", "not_as_planned")


async def test_a_job_outlives_its_call(assistant, sim):
    sim.faults.append(Fault(method="POST", task_seconds=1000))
    answer = await assistant.call("power_guests", **START, wait_seconds=0.1)
    assert answer["status"] == "running"
    assert answer["job_id"] in [row["job_id"] for row in await assistant.rows("list_jobs", status="running")]
    await until(lambda: writes(sim))
    sim.advance(10_000)
    assert (await assistant.call("get_job", job_id=answer["job_id"], wait_seconds=20))["status"] == "done"


async def test_after_a_restart_a_job_is_settled_and_nothing_is_replayed(connect, sim):
    first = await connect(sim, target={"parallel": 1})
    sim.faults.append(Fault(method="POST", task_seconds=1000))
    answer = await first.call("create_snapshot", guests=["web", "build"], name="s1", wait_seconds=0)
    await until(lambda: writes(sim))
    second = await connect(sim)
    assert (await second.call("get_job", job_id=answer["job_id"]))["status"] == "running"
    await first.toolbox.close()
    sim.advance(10_000)
    assert (answer["job_id"], "partial") in [(row["job_id"], row["status"]) for row in await second.rows("list_jobs")]
    job = await second.read("get_job", job_id=answer["job_id"])
    assert (job["status"], [row["status"] for row in job["rows"]]) == ("partial", ["done", "skipped"])
    assert len(writes(sim)) == 1
    sim.faults.clear()
    await second.change("control_job", job_id=answer["job_id"], action="retry")
    assert "s1" in sim.guests[102].snapshots
    assert len(writes(sim)) == 2


async def test_cancel_aborts_the_task_and_holds_back_the_rest_from_another_server(connect, sim):
    first, second = await connect(sim, target={"parallel": 1}), await connect(sim)
    sim.faults.append(Fault(method="POST", task_seconds=math.inf))
    job_id = (await first.call("create_snapshot", guests=["web", "build"], name="s1", wait_seconds=0))["job_id"]
    await until(lambda: first.toolbox.worker.live(job_id).progress[0].upid)
    await second.change("control_job", job_id=job_id, action="cancel")
    assert (await second.call("get_job", job_id=job_id, wait_seconds=20))["tally"] == "1 failed, 1 skipped"
    assert not sim.guests[102].snapshots


async def test_progress_is_reported(connect):
    assistant, seen = await connect(presets.build("demo", task_seconds=0.05)), []

    async def note(done, total, message):
        seen.append((done, total))

    await assistant.client.call_tool(
        "create_snapshot", {"guests": ["web", "dns"], "name": "s1"}, progress_callback=note
    )
    await until(lambda: (2, 2) in seen)


async def test_retry_does_not_reach_a_guest_that_took_over_the_id(assistant, sim):
    sim.faults.append(Fault(method="POST", task_error="boom", times=1))
    failed = await assistant.attempt("power_guests", **STOP)
    reuse_the_id(sim)
    assert (await assistant.error("control_job", job_id=failed["job_id"], action="retry"))["code"] == "plan_stale"
    assert sim.guests[100].status == "running"


async def test_retry_asks_again(assistant, sim):
    sim.faults.append(Fault(method="POST", task_error="boom", times=1))
    failed = await assistant.attempt("power_guests", **STOP)
    assert (await assistant.call("control_job", job_id=failed["job_id"], action="retry"))[
        "status"
    ] == "needs_confirmation"
    assert len(writes(sim)) == 1


async def test_undo_restores_the_power_state_unless_someone_changed_it_since(assistant, sim):
    job = await assistant.change("power_guests", guests=["web", "dns"], action="stop")
    sim.guests[200].status = "running"
    assert (await assistant.error("control_job", job_id=job["job_id"], action="undo"))["code"] == "plan_stale"
    sim.guests[200].status = "stopped"
    await assistant.change("control_job", job_id=job["job_id"], action="undo")
    assert (sim.guests[100].status, sim.guests[200].status) == ("running", "running")


async def test_a_change_without_an_undo_says_so(assistant):
    job = await assistant.change("power_guests", guests=["web"], action="reset")
    assert (await assistant.error("control_job", job_id=job["job_id"], action="undo"))["code"] == "no_undo"


async def test_a_list_that_is_gone_does_not_prove_a_deletion(assistant, sim):
    sim.add_snapshot(102, "kept")
    sim.faults.append(Fault(method="DELETE", drop="before"))
    answer = await assistant.attempt("delete_snapshots", guests=["build"], name="kept")
    sim.guests[102].node = "pve3"
    assert (await assistant.call("get_job", job_id=answer["job_id"]))["status"] == "unknown"


async def test_what_ha_has_not_done_yet_has_not_failed(assistant, sim):
    sim.task_seconds = 10_000
    sim.faults.append(Fault(method="POST", task_seconds=0))
    answer = await assistant.attempt("migrate_guests", guests=["db"], node="pve3")
    await assistant.toolbox.worker.drain(None)
    assert (await assistant.call("get_job", job_id=answer["job_id"]))["status"] == "unknown"
    for _ in range(10):
        sim.advance(20_000)
    assert (await assistant.call("get_job", job_id=answer["job_id"]))["status"] == "done"


async def test_raw_requests_are_done_only_once_the_guest_or_node_is_there(connect):
    sim = presets.build("demo", task_seconds=0.02)
    assistant, db, booted = await connect(sim), sim.guests[101], sim.nodes["pve3"].booted
    for path, params, is_there in [
        ("/nodes/pve2/qemu/101/status/stop", {}, lambda: not db.running),
        ("/nodes/pve2/qemu/101/status/start", {}, lambda: db.running),
        ("/nodes/pve2/qemu/101/status/start", {}, lambda: db.running),
        ("/cluster/ha/resources/vm:101/migrate", {"node": "pve1"}, lambda: db.node == "pve1"),
        ("/nodes/pve3/status", {"command": "reboot"}, lambda: sim.nodes["pve3"].booted > booted),
    ]:
        await assistant.change("write_api", method="POST", path=path, params=params)
        assert is_there(), path


async def test_a_job_is_found_though_the_account_had_another_name_then(assistant, sim):
    earlier = Session(Caller("local:before-su", Grant(access="full")), "test")
    job_id = (await assistant.toolbox.call("power_guests", START, earlier))["job_id"]
    assert job_id in [row["job_id"] for row in await assistant.rows("list_jobs")]
    await assistant.change("control_job", job_id=job_id, action="undo")
    assert not sim.guests[102].running
    stranger = Session(Caller("key:local:before-su", Grant(access="full")), "test")
    assert (await assistant.toolbox.call("get_job", {"job_id": job_id}, stranger))["error"]["code"] == "not_found"
