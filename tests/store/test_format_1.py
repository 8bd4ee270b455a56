"""What the first release stored opens whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.config.settings import Grant
from pve_steward.gate.callers import Caller, Session
from tests.harness import writes

HEAD = "c83cc01f17b392fb966f1d67b83f8891cbba374248814cbd8c047fdd1163805b"
OWNER = Session(Caller("key:ops", Grant(access="full")), "test")


@pytest.fixture
def stored(tmp_path):
    """Its rows as format 1 had them."""
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state" / "steward.db")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
        return {table: db.execute(f"SELECT id, body FROM {table}").fetchall() for table in ("plans", "jobs")}


def holds(now, then):
    if isinstance(then, dict):
        if "method" in then:  # Format 2 keeps what proves a step under `end`, and a read-back under its tag.
            end = now.get("end", {})
            now = now | end | {"report": end.get("read_back", {}).get("type")}
            then = {key: value for key, value in then.items() if key != "notes"}
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


async def test_every_plan_job_and_audit_entry_is_read(stored, assistant):
    toolbox = assistant.toolbox
    assert toolbox.audit.verify(HEAD) == (38, HEAD)
    assert (len(stored["plans"]), len(stored["jobs"])) == (7, 6)
    for table, read in (("plans", toolbox.records.plan), ("jobs", toolbox.records.job)):
        for id, body in stored[table]:
            assert holds(json.loads(msgspec.json.encode(read(id).reviewed)), json.loads(body))
    statuses = sorted(toolbox.records.job(id).status for id, _ in stored["jobs"])
    assert statuses == ["done", "done", "done", "partial", "running", "unknown"]


async def test_its_jobs_are_shown_settled_and_undone(stored, assistant, sim):
    call = assistant.toolbox.call
    assert (await call("get_job", {"job_id": "j463712591637"}, OWNER))["tally"] == "1 done, 1 failed"
    assert (await call("get_job", {"job_id": "j507136733730"}, OWNER))["status"] == "unknown"
    sim.guests[102].config["cores"] = 6
    undo = await call("control_job", {"job_id": "j777770821951", "action": "undo"}, OWNER)
    assert (undo.get("summary"), writes(sim)) == ("undo: change cores of build (102)", [])
    assert assistant.toolbox.audit.verify(HEAD)[0] > 38


def format_and_rows(path):
    with closing(sqlite3.connect(path)) as db:
        rows = [db.execute(f"SELECT * FROM {table}").fetchall() for table in ("plans", "jobs", "steps", "audit")]
        # The first test compares the JSON of plans and jobs. What follows that column is new.
        rows[:2] = [row[:11] for row in rows[0]], [row[:10] for row in rows[1]]
        return db.execute("PRAGMA user_version").fetchone()[0], rows


async def test_a_server_raises_the_format_and_keeps_every_row(stored, assistant):
    """The first release refuses any format above 1."""
    toolbox = assistant.toolbox
    _, before = format_and_rows(toolbox.store.path)
    await assistant.call("list_jobs")
    assert format_and_rows(toolbox.store.path) == (2, before)


def test_verifying_it_leaves_its_format_alone(stored, tmp_path):
    state = tmp_path / "state"
    result = CliRunner().invoke(main, ["audit", "verify"], env={"PVE_STEWARD_STATE_DIR": str(state)})
    assert (HEAD in result.output, format_and_rows(state / "steward.db")[0]) == (True, 1)
