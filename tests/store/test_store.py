"""The store and the audit trail."""

import asyncio
import shutil
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.simulator import Fault
from pve_steward.store.migrations import FORMAT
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
    planned, started, sending, outcome, finished = assistant.toolbox.audit.latest(10)
    assert (planned["event"], planned["client"], planned["risk"]) == ("planned", "mcp", "disruptive")
    assert (started["approver"], started["job"]) == ("phrase", job["job_id"])
    assert (sending["request"], sending["earlier"]) == (writes(sim)[0], {"state": "running"})
    assert outcome["upid"] in sim.tasks
    assert finished["status"] == "done"
    assert "hard-stop web (100)" in audit(store).output


@pytest.mark.posix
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
        "DELETE FROM audit",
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
    execute(store, "DELETE FROM audit WHERE number > 3; DELETE FROM plans")
    assert (audit(store, "verify").exit_code, audit(store, "verify", "--head", head).exit_code) == (0, 1)


def count(store, table):
    with closing(sqlite3.connect(store)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def add_daily_jobs(store, days):
    """Copies of the first job, one for each of the last days."""
    copy = """INSERT INTO jobs SELECT 'j{0}', 'p{0}', target, address, caller, status, 0, started - {0} * 86400, ended,
              summary, body FROM jobs ORDER BY rowid LIMIT 1;"""
    execute(store, "".join(copy.format(age) for age in range(days, 0, -1)))


async def test_old_plans_and_jobs_are_cleared_but_the_trail_stays(connect, sim, store):
    first = await connect(sim)
    old = await first.change("power_guests", guests=["web"], action="stop")
    add_daily_jobs(store, 120)
    execute(store, f"UPDATE jobs SET started = started - 200 * 86400 WHERE id = '{old['job_id']}'")
    for _ in range(3):
        execute(store, "UPDATE plans SET expires = expires - 2 * 86400")
        await first.call("power_guests", guests=["dns"], action="stop")
    later = await connect(sim)
    await later.change("power_guests", guests=["web"], action="start")
    assert (await later.error("get_job", job_id=old["job_id"]))["code"] == "not_found"
    assert [count(store, table) for table in ("plans", "jobs", "steps", "audit")] == [3, 92, 1, 13]
    assert len(list((store.parent / "locks").glob("j*"))) == 0


@pytest.mark.parametrize("years", [1, -1])
async def test_a_clock_jump_clears_no_history(connect, sim, store, clock, years):
    async def change(guest):
        return (await (await connect(sim)).change("power_guests", guests=[guest], action="stop"))["job_id"]

    before, today = await change("web"), time.time()
    add_daily_jobs(store, 80)
    clock.set_date(today + years * 365 * 86400)
    during = await change("dns")
    clock.set_date(today + 60)
    await change("gitlab")
    assert count(store, "jobs") == 83
    assistant = await connect(sim)
    assert [(await assistant.call("get_job", job_id=job))["status"] for job in (before, during)] == ["done", "done"]


def replace_with_copy(store):
    shutil.move(store.parent, store.parent.with_name("aside"))
    shutil.copytree(store.parent.with_name("aside"), store.parent)


LOSSES = {
    "folder": lambda store: shutil.rmtree(store.parent),
    "file": lambda store: store.unlink(),
    "journal": lambda store: store.with_name("steward.db-wal").unlink(),
    "locks": lambda store: shutil.rmtree(store.with_name("locks")),
    "emptied": lambda store: store.write_bytes(b""),
    "copy": replace_with_copy,
    "rolled back": lambda store: execute(store, "DELETE FROM audit WHERE number > 1"),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.posix
async def test_nothing_is_sent_once_the_store_is_removed_or_replaced(assistant, sim, store, loss):
    await assistant.change("power_guests", guests=["web"], action="stop")
    plan = await assistant.call("power_guests", guests=["dns"], action="stop")
    sim.requests.clear()
    LOSSES[loss](store)
    applied = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    fresh = await assistant.error("power_guests", guests=["build"], action="start")
    assert (applied["code"], fresh["code"], writes(sim)) == ("store_unavailable", "store_unavailable", [])
    assert await assistant.rows("list_guests")


@pytest.mark.parametrize("is_met_by_a_call", [True, False])
@pytest.mark.posix
async def test_a_lost_history_fails_verification_until_its_loss_is_accepted(connect, sim, store, is_met_by_a_call):
    first = await connect(sim)
    await first.change("power_guests", guests=["web"], action="stop")
    shutil.rmtree(store.parent)
    if is_met_by_a_call:
        await first.error("power_guests", guests=["web"], action="start")
    else:
        await first.toolbox.close()
    assert (audit(store).exit_code, audit(store, "verify").exit_code, store.exists()) == (1, 1, False)

    restarted = await connect(sim)
    await restarted.change("power_guests", guests=["web"], action="start")
    verdict = audit(store, "verify")
    assert (verdict.exit_code, "lost-heads" in verdict.output) == (1, True)
    store.with_name("lost-heads").unlink()
    assert audit(store, "verify").exit_code == 0


@pytest.mark.posix
async def test_a_store_that_is_put_back_serves_and_verifies_again(assistant, store):
    await assistant.change("power_guests", guests=["web"], action="stop")
    aside = store.rename(store.with_name("aside"))
    await assistant.error("power_guests", guests=["web"], action="start")
    aside.rename(store)
    await assistant.change("power_guests", guests=["web"], action="start")
    assert audit(store, "verify").exit_code == 0


async def test_an_empty_trail_does_not_pass_verification(assistant, store):
    await assistant.error("get_job", job_id="j1")
    assert (store.exists(), audit(store, "verify").exit_code) == (True, 1)


def overwrite_a_page(store):
    with store.open("r+b") as file:
        file.seek(2 * 4096)
        file.write(b"\xff" * 4096)


DAMAGE = {
    "not a database": lambda store: store.write_bytes(b"not a database" * 1000),
    "a page": overwrite_a_page,
    "emptied": LOSSES["emptied"],
    "a table": lambda store: execute(store, "DROP TABLE steps"),
    "the trail": lambda store: execute(store, "DELETE FROM audit WHERE number = 2"),
    "too new": lambda store: execute(store, f"PRAGMA user_version = {FORMAT + 1}"),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_doctor_finds_a_damaged_store(assistant, sim, https, store, damage):
    async def state_level():
        result = await asyncio.to_thread(CliRunner().invoke, main, ["doctor"], env=served.environment)
        return next(line.split()[0] for line in result.output.splitlines() if line.split()[1:2] == ["state"])

    served = await https(sim)
    await assistant.change("power_guests", guests=["web"], action="stop")
    await assistant.toolbox.close()
    assert await state_level() == "ok"
    DAMAGE[damage](store)
    assert await state_level() == "FAIL"


async def test_a_newer_format_is_refused_and_left_alone(assistant, sim, store):
    store.parent.mkdir()
    execute(store, f"PRAGMA user_version = {FORMAT + 1}")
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
    [entry] = assistant.toolbox.audit.latest(5)
    assert secret not in entry["detail"]
