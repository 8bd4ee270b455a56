"""The store and the audit trail."""

import sqlite3
import stat
from contextlib import closing

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.simulator import Fault
from tests.harness import writes

SECRET = "correct-horse-battery"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "state" / "steward.db"


def execute(store, script):
    with closing(sqlite3.connect(store)) as db:
        db.executescript(script)


def audit(store, *arguments):
    return CliRunner().invoke(main, ["audit", *arguments], env={"PVE_STEWARD_STATE_DIR": str(store.parent)})


async def test_the_trail_says_who_did_what_and_how_it_ended(assistant, sim, store):
    job = await assistant.change("power_guests", guests=["web"], action="stop")
    planned, started, sending, outcome, finished = assistant.toolbox.gate.audit.latest(10)
    assert (planned["event"], planned["client"], planned["risk"]) == ("planned", "mcp", "disruptive")
    assert (started["approver"], started["job"]) == ("phrase", job["job_id"])
    assert (sending["request"], sending["earlier"]) == (writes(sim)[0], {"state": "running"})
    assert outcome["upid"] in sim.tasks
    assert finished["status"] == "done"
    assert "hard-stop web (100)" in audit(store).output


async def test_the_store_is_private(assistant, store):
    await assistant.change("power_guests", guests=["build"], action="start")
    assert {stat.S_IMODE(file.stat().st_mode) for file in store.parent.glob("steward.db*")} == {0o600}
    assert stat.S_IMODE(store.parent.stat().st_mode) == 0o700


async def test_reading_needs_no_store(assistant, store):
    await assistant.call("list_guests")
    await assistant.call("list_jobs")
    assert not store.parent.exists()


@pytest.mark.parametrize("event", ["planned", "started", "sending"])
async def test_nothing_is_sent_if_the_trail_cannot_be_written(assistant, sim, store, event):
    await assistant.call("power_guests", guests=["web"], action="stop")
    refuse = "SELECT RAISE(ABORT, 'disk is full')"
    execute(
        store, f"CREATE TRIGGER no BEFORE INSERT ON audit WHEN NEW.entry ->> 'event' = '{event}' BEGIN {refuse}; END"
    )
    error = await assistant.error("power_guests", guests=["build"], action="start")
    assert (error["code"], writes(sim)) == ("store_unavailable", [])


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE audit SET entry = replace(entry, 'stop', 'start') WHERE number = 3",
        "DELETE FROM audit WHERE number = 3",
        "DELETE FROM audit WHERE number = 1",
        "DELETE FROM audit WHERE number = 3; UPDATE audit SET number = number - 1 WHERE number > 3",
        "UPDATE audit SET number = 0 WHERE number = 2; UPDATE audit SET number = 2 WHERE number = 3;"
        "UPDATE audit SET number = 3 WHERE number = 0",
    ],
)
async def test_an_edited_removed_or_reordered_entry_fails_verification(assistant, store, tampering):
    await assistant.change("power_guests", guests=["web"], action="stop")
    assert audit(store, "verify").exit_code == 0
    execute(store, tampering)
    verdict = audit(store, "verify")
    assert (verdict.exit_code, "audit_broken" in verdict.output) == (1, True)


async def test_a_cut_end_shows_against_an_earlier_head(assistant, store):
    await assistant.change("power_guests", guests=["web"], action="stop")
    head = audit(store, "verify").output.split()[-1]
    await assistant.change("power_guests", guests=["web"], action="start")
    assert audit(store, "verify", "--head", head).exit_code == 0
    execute(store, "DELETE FROM audit WHERE number > 3")
    assert (audit(store, "verify").exit_code, audit(store, "verify", "--head", head).exit_code) == (0, 1)


async def test_old_plans_and_jobs_are_cleared_but_the_trail_stays(connect, sim, store):
    first = await connect(sim)
    old = await first.change("power_guests", guests=["web"], action="stop")
    execute(store, "UPDATE plans SET expires = expires - 91 * 86400; UPDATE jobs SET started = started - 91 * 86400")
    later = await connect(sim)
    await later.change("power_guests", guests=["web"], action="start")
    assert (await later.error("get_job", job_id=old["job_id"]))["code"] == "not_found"
    with closing(sqlite3.connect(store)) as db:
        sizes = [
            db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("plans", "jobs", "steps", "audit")
        ]
    assert sizes == [1, 1, 1, 10]
    assert len(list((store.parent / "locks").glob("j*"))) == 0


async def test_a_newer_format_is_refused_and_left_alone(assistant, sim, store):
    store.parent.mkdir()
    execute(store, "PRAGMA user_version = 2")
    before = store.read_bytes()
    error = await assistant.error("power_guests", guests=["build"], action="start")
    assert (error["code"], writes(sim), store.read_bytes()) == ("store_too_new", [], before)


async def test_a_secret_stays_in_memory(connect, sim, store):
    first = await connect(sim)
    request = {"method": "PUT", "path": "/nodes/pve1/qemu/102/config", "params": {"cipassword": SECRET}}
    plan = await first.call("write_api", **request)
    restarted = await connect(sim)
    error = await restarted.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (error["code"], writes(sim)) == ("plan_expired", [])

    sim.faults.append(Fault(method="PUT", status=500, message=f"cannot set {SECRET}", times=1))
    failed = await first.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (failed["status"], SECRET in first.text) == ("failed", False)
    assert (await first.error("control_job", job_id=failed["job_id"], action="retry"))["code"] == "plan_expired"

    await first.change("write_api", **request)
    assert sim.requests and any(request.params.get("cipassword") == SECRET for request in sim.requests)
    assert not any(SECRET.encode() in file.read_bytes() for file in store.parent.rglob("*") if file.is_file())


async def test_a_masked_value_is_never_written_back(assistant, sim):
    params = {"cipassword": "**********"}
    error = await assistant.error("write_api", method="PUT", path="/nodes/pve1/qemu/102/config", params=params)
    assert (error["code"], writes(sim)) == ("invalid_argument", [])


async def test_a_secret_that_json_escapes_stays_out_of_the_trail(connect, sim):
    secret = 'pa"ss\\word'
    sim.add_token("odd@pve!t", secret)
    assistant = await connect(sim, target={"token_id": "odd@pve!t", "token_secret": secret})
    await assistant.error("power_guests", guests=[secret], action="stop")
    [entry] = assistant.toolbox.gate.audit.latest(5)
    assert secret not in entry["detail"]
