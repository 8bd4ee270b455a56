"""HA answers no request: it takes one up in a later round, or drops it."""

import time

import pytest

from pve_steward.simulator import ha_manager
from pve_steward.simulator.faults import Fault
from tests.clock import skip
from tests.harness import writes

pytestmark = pytest.mark.anyio


@pytest.fixture
def db(sim):
    """The demo's HA guest, under a manager that works in rounds of ten seconds as the real one does."""
    sim.task_seconds = 5
    return sim.guests[101]


@pytest.fixture
def elsewhere(sim, db):
    return next(node for node in sim.nodes if node != db.node)


def crm_state(sim):
    return ha_manager.crm_state(sim, sim.ha.resources["vm:101"])


def raw(db, call, **params):
    return {"method": "POST", "path": f"/nodes/{db.node}/qemu/101/{call}", "params": params}


async def pass_time(sim, condition):
    for _ in range(100):
        sim.settle()
        if condition():
            return
        await skip(1)
    raise AssertionError("it never came to that")


async def disarm(assistant, sim, mode):
    await assistant.change(
        "write_api", method="POST", path="/cluster/ha/status/disarm-ha", params={"resource-mode": mode}
    )
    await pass_time(sim, lambda: sim.ha.disarmed)


async def test_a_migration_is_done_only_when_ha_takes_the_shutdown_that_follows(assistant, sim, db, elsewhere):
    await assistant.change("migrate_guests", guests=["db"], node=elsewhere)
    assert (db.node, crm_state(sim)) == (elsewhere, "started")
    await assistant.change("power_guests", guests=["db"], action="shutdown")
    assert (db.running, crm_state(sim)) == (False, "stopped")


@pytest.mark.parametrize("way", ["tool", "raw", "delete"])
async def test_a_stop_waits_for_ha_to_conclude_another_persons_migration(assistant, sim, db, elsewhere, way):
    ha_manager.request_move(sim, sim.ha.resources["vm:101"], elsewhere)
    await pass_time(sim, lambda: db.node == elsewhere and "lock" not in db.config)
    assert crm_state(sim) == "migrate"
    db.config.pop("protection", None)
    calls = {
        "tool": ("power_guests", {"guests": ["db"], "action": "stop"}),
        "raw": ("write_api", raw(db, "status/stop")),
        "delete": ("delete_guests", {"guests": ["db"], "stop": True}),
    }
    tool, arguments = calls[way]
    await assistant.change(tool, **arguments)
    assert not db.running


async def test_a_scripts_migration_waits_for_ha_to_conclude_its_stop(assistant, sim, db, elsewhere):
    code = f'await power_guests(guests=["db"], action="stop")\nawait migrate_guests(guests=["db"], node="{elsewhere}")'
    plan = (await assistant.call("run_script", code=code))["plan"]
    job = await assistant.apply_to_its_end(plan)
    assert (job["status"], db.running, db.node, crm_state(sim)) == ("done", False, elsewhere, "stopped")


async def test_a_requested_state_is_done_when_ha_has_reached_it(assistant, sim, db):
    await assistant.change("write_api", method="PUT", path="/cluster/ha/resources/vm:101", params={"state": "stopped"})
    assert (db.running, crm_state(sim)) == (False, "stopped")


@pytest.mark.parametrize("way", ["shutdown", "migrate", "resource"])
async def test_a_dropped_request_fails_within_half_a_minute_and_can_be_retried(
    assistant, sim, db, elsewhere, monkeypatch, way
):
    calls = {
        "shutdown": ("power_guests", {"guests": ["db"], "action": "shutdown"}),
        "migrate": ("migrate_guests", {"guests": ["db"], "node": elsewhere}),
        "resource": (
            "write_api",
            {"method": "POST", "path": "/cluster/ha/resources/vm:101/migrate", "params": {"node": elsewhere}},
        ),
    }
    tool, arguments = calls[way]
    before, began = (db.node, db.running), time.monotonic()
    with monkeypatch.context() as patch:
        patch.setattr(ha_manager, "request_stop", lambda *request: None)
        patch.setattr(ha_manager, "request_move", lambda *request: None)
        job = await assistant.attempt(tool, **arguments)
    assert (job["status"], job["error"]["retry"], (db.node, db.running)) == ("failed", "later", before)
    assert "HA has dropped the request" in job["error"]["message"]
    assert time.monotonic() - began < 30
    await assistant.change("control_job", job_id=job["job_id"], action="retry")
    assert (db.node, db.running) != before


async def test_a_request_is_not_called_dropped_while_the_manager_is_away(assistant, sim, db):
    sim.task_seconds = 30
    plan = await assistant.call("power_guests", guests=["db"], action="stop")
    job = await assistant.apply_to_its_end(plan)
    assert (job["status"], db.running) == ("done", False)


async def test_a_frozen_ha_is_sent_no_request(assistant, sim, db, elsewhere):
    await assistant.change("create_snapshot", guests=["db"], name="before")
    await disarm(assistant, sim, "freeze")
    sent = writes(sim)
    for tool, arguments in [
        ("power_guests", {"guests": ["db"], "action": "shutdown"}),
        ("migrate_guests", {"guests": ["db"], "node": elsewhere}),
        ("rollback_snapshot", {"guest": "db", "name": "before"}),
        ("write_api", raw(db, "status/stop")),
    ]:
        error = await assistant.error(tool, **arguments)
        assert ("frozen by HA" in error["message"], error["retry"]) == (True, "later"), tool
    assert writes(sim) == sent


async def test_a_stop_that_arming_will_undo_says_so(assistant, sim, db):
    await disarm(assistant, sim, "ignore")
    job = await assistant.change("power_guests", guests=["db"], action="stop")
    assert not db.running
    assert any("Once it is armed, it puts db (101) back" in warning for warning in job["warnings"])
    await assistant.change("write_api", method="POST", path="/cluster/ha/status/arm-ha")
    await pass_time(sim, lambda: db.running)


async def test_a_stop_in_the_error_state_is_refused(assistant, sim, db):
    sim.ha.resources["vm:101"].error = True
    for tool, arguments in [
        ("power_guests", {"guests": ["db"], "action": "stop"}),
        ("write_api", raw(db, "status/stop")),
    ]:
        assert "HA's error state" in (await assistant.error(tool, **arguments))["message"]


async def test_an_overwrite_waits_for_ha_before_and_after(assistant, sim, db):
    db.config.pop("protection", None)
    plan = await assistant.call("restore_backup", guest="db", overwrite=True, start=True)
    job = await assistant.apply_to_its_end(plan)
    assert (job["status"], sim.guests[101].running, crm_state(sim)) == ("done", True, "started")


async def test_a_token_that_cannot_see_the_manager_is_told_soon_that_nothing_happens(assistant, sim, db, monkeypatch):
    sim.faults.append(Fault(path="/cluster/ha/*", status=403, message="Permission check failed (/, Sys.Audit)"))
    monkeypatch.setattr(ha_manager, "request_stop", lambda *request: None)
    plan, began = await assistant.call("power_guests", guests=["db"], action="stop"), time.monotonic()
    job = await assistant.apply_to_its_end(plan)
    assert (job["status"], "probably dropped" in assistant.text) == ("unknown", True)
    assert time.monotonic() - began < 60
