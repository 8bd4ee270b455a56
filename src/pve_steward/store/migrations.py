"""The statements that take a store from each format to the next. A new store runs them all."""

import sqlite3
from typing import Any

import msgspec

FORMAT_1 = [
    """CREATE TABLE plans (
        id TEXT PRIMARY KEY, target TEXT NOT NULL, address TEXT NOT NULL, caller TEXT NOT NULL, client TEXT NOT NULL,
        state TEXT NOT NULL, approver TEXT NOT NULL, has_secrets INTEGER NOT NULL, expires REAL NOT NULL,
        summary TEXT NOT NULL, risk TEXT NOT NULL, body BLOB NOT NULL)""",
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY, plan_id TEXT NOT NULL UNIQUE, target TEXT NOT NULL, address TEXT NOT NULL,
        caller TEXT NOT NULL, status TEXT NOT NULL, cancelled INTEGER NOT NULL, started REAL NOT NULL, ended REAL,
        summary TEXT NOT NULL, body BLOB NOT NULL)""",
    """CREATE TABLE steps (
        job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE, number INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (job_id, number)) WITHOUT ROWID""",
    "CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL)",
    "CREATE INDEX plans_by_expiry ON plans (expires)",
    "CREATE INDEX jobs_by_start ON jobs (started)",
]
FORMAT_2 = [
    *(f"UPDATE {table} SET body = plan_in_format_2(body)" for table in ("plans", "jobs")),
    "ALTER TABLE plans ADD COLUMN maker TEXT NOT NULL DEFAULT ''",
]
MIGRATIONS = [FORMAT_1, FORMAT_2]
FORMAT = len(MIGRATIONS)


def migrate(db: sqlite3.Connection, found: int) -> None:
    """All or nothing."""
    db.create_function("plan_in_format_2", 1, _plan_in_format_2)
    statements = [statement for migration in MIGRATIONS[found:] for statement in migration]
    db.executescript("; ".join(["BEGIN IMMEDIATE", *statements, f"PRAGMA user_version = {FORMAT}", "COMMIT"]))


def _plan_in_format_2(body: bytes) -> bytes:
    """Format 1 kept only the risk of a whole plan, so each step gets that."""
    reviewed = msgspec.json.decode(body)
    steps = reviewed["plan"].get("steps", [])
    reviewed["judged"] = [{"risk": reviewed["risk"]} for _ in steps]
    for step in steps:
        _step_to_format_2(step)
    return msgspec.json.encode(reviewed)


def _step_to_format_2(step: dict[str, Any]) -> None:
    """What proves a step is now under `end`, and a read-back has a tag and fields instead of a name and notes."""
    step["end"] = {key: step.pop(key) for key in ("expect", "fails_if", "patience", "verify_last") if key in step}
    notes = step.pop("notes", {})
    if tag := step.pop("report", ""):
        kept = {key: notes[key] for key in ("timeout", "static", "why_not") if key in notes}
        step["end"]["read_back"] = {"type": tag, **kept}
    for back in step.get("undo", []):
        _step_to_format_2(back)
