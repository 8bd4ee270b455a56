"""Plans and jobs as the store holds them."""

import secrets
import sqlite3
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from pve_steward.gate.callers import Caller, Stop
from pve_steward.gate.plan import Fact, Progress, Reviewed, Step
from pve_steward.gate.read_back import decode_read_back
from pve_steward.store import locks
from pve_steward.store.database import Store
from pve_steward.wire.secrets import redact, redact_sent

if TYPE_CHECKING:
    from filelock import BaseFileLock

PlanState = Literal["draft", "pending", "asked", "operator", "approved", "declined", "released", "used", "started"]
"""A `draft` is a dry run that nobody has applied. An `operator` plan had a prompt that was not answered. `released` is
approved and to be run now, by the process that holds its secrets. `started` is used by a yes outside any call."""
PUT_TO_A_PERSON: tuple[PlanState, ...] = ("asked", "operator")
UNDECIDED: tuple[PlanState, ...] = ("draft", "pending", *PUT_TO_A_PERSON)
OPEN_STATES: tuple[PlanState, ...] = (*UNDECIDED, "approved")
JobStatus = Literal["running", "done", "failed", "partial", "unknown"]
REVIEWED = msgspec.json.Decoder(Reviewed, dec_hook=decode_read_back)


def new_id(prefix: str) -> str:
    # Digits cost half the tokens of letters. An ID is no secret: it works only for its own caller.
    return f"{prefix}{secrets.randbelow(10**12):012}"


@dataclass
class PlanRecord:
    id: str
    target: str
    address: str
    caller: str
    client: str
    state: PlanState
    approver: str
    has_secrets: bool
    expires: float
    reviewed: Reviewed
    maker: str = ""
    """The lock that the process which made it holds for as long as it lives, if the plan has secrets."""


@dataclass
class JobRecord:
    id: str
    plan_id: str
    target: str
    address: str
    caller: str
    status: JobStatus
    started: float
    ended: float | None
    reviewed: Reviewed
    progress: list[Progress]

    @property
    def identities(self) -> dict[int, str]:
        return {vmid: guest.identity for vmid, guest in self.reviewed.guests.items()}


def without_secrets(reviewed: Reviewed) -> Reviewed:
    plan = reviewed.plan
    steps = [_masked(step, judged.secret_fields) for step, judged in zip(plan.steps, reviewed.judged, strict=True)]
    # An argument may reach its step under any name, so a call that sends a secret keeps none of its arguments.
    with_secret = {step.call for step, masked in zip(plan.steps, steps, strict=True) if step.params != masked.params}
    calls = [
        replace(call, arguments=None) if number in with_secret or redact(call.arguments) != call.arguments else call
        for number, call in enumerate(plan.calls)
    ]
    return replace(reviewed, plan=replace(plan, steps=steps, calls=calls))


def _masked(step: Step, fields: frozenset[str]) -> Step:
    def masked(facts: list[Fact]) -> list[Fact]:
        return [replace(fact, has=redact(fact.has, fields)) for fact in facts]

    return replace(
        step,
        params=redact_sent(step.params, fields),
        earlier=redact(step.earlier, fields),
        guards=masked(step.guards),
        end=replace(step.end, expect=masked(step.end.expect)),
        undo=[_masked(undo, fields) for undo in step.undo],
    )


class Records:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock_name = new_id("maker-")
        self._lock: BaseFileLock | None = None

    def add_plan(self, plan: PlanRecord) -> None:
        stored = without_secrets(plan.reviewed)
        plan.has_secrets = stored != plan.reviewed
        plan.maker = self._own_lock() if plan.has_secrets else ""
        head = (plan.id, plan.target, plan.address, plan.caller, plan.client, plan.state, plan.approver)
        rest = (plan.has_secrets, plan.expires, stored.plan.summary, stored.risk, msgspec.json.encode(stored))
        with self.store.transaction() as db:
            db.execute("INSERT INTO plans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*head, *rest, plan.maker))

    def plan(self, plan_id: str) -> PlanRecord | None:
        row = self.store.one("SELECT * FROM plans WHERE id = ?", plan_id)
        return _plan_from(row) if row else None

    def plan_state(self, plan_id: str) -> PlanState | None:
        """None once it has expired."""
        row = self.store.one("SELECT state FROM plans WHERE id = ? AND expires > ?", plan_id, time.time())
        return row["state"] if row else None

    def open_plans(self) -> list[PlanRecord]:
        sql = "SELECT * FROM plans WHERE expires > ? AND state IN ('pending', 'asked', 'operator') ORDER BY expires"
        return [_plan_from(row) for row in self.store.query(sql, time.time())]

    def move_plan(self, plan: PlanRecord, state: PlanState, approver: str = "", expires: float = 0) -> bool:
        """False if another call or process moved it first, or it has expired. This is what makes it single-use."""
        approver, expires = approver or plan.approver, expires or plan.expires
        before = _may_be_moved_from(plan.state, state)
        with self.store.transaction() as db:
            moved = db.execute(
                f"""UPDATE plans SET state = ?, approver = ?, expires = ?
                    WHERE id = ? AND expires > ? AND state IN ({", ".join("?" * len(before))})""",
                (state, approver, expires, plan.id, time.time(), *before),
            ).rowcount
        if moved:
            plan.state, plan.approver, plan.expires = state, approver, expires
        return bool(moved)

    def add_job(self, job: JobRecord) -> None:
        head = (job.id, job.plan_id, job.target, job.address, job.caller, job.status, job.started)
        body = msgspec.json.encode(without_secrets(job.reviewed))
        with self.store.transaction() as db:
            db.execute(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, 0, ?, NULL, ?, ?)", (*head, job.reviewed.plan.summary, body)
            )

    def job(self, job_or_plan_id: str) -> JobRecord | None:
        row = self.store.one("SELECT * FROM jobs WHERE id = ?1 OR plan_id = ?1", job_or_plan_id)
        if row is None:
            return None
        reviewed = REVIEWED.decode(row["body"])
        progress = [Progress() for _ in reviewed.plan.steps]
        for number, body in self.store.query("SELECT number, body FROM steps WHERE job_id = ?", row["id"]):
            progress[number] = msgspec.json.decode(body, type=Progress)
        names = ("id", "plan_id", "target", "address", "caller", "status", "started", "ended")
        return JobRecord(**{name: row[name] for name in names}, reviewed=reviewed, progress=progress)

    def jobs(self, caller: Caller, address: str, since: float) -> list[sqlite3.Row]:
        sql = """SELECT id, caller, status, started, ended, summary FROM jobs
                 WHERE address = ? AND (started >= ? OR status = 'running')"""
        return [row for row in self.store.query(sql, address, since) if caller.owns(row["caller"])]

    def job_counts(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self.store.query("SELECT status, count(*) FROM jobs GROUP BY status")}

    def save_step(self, job: JobRecord, number: int) -> None:
        with self.store.transaction() as db:
            db.execute(
                "REPLACE INTO steps VALUES (?, ?, ?)", (job.id, number, msgspec.json.encode(job.progress[number]))
            )

    def save_job(self, job: JobRecord) -> None:
        body = msgspec.json.encode(without_secrets(job.reviewed))
        with self.store.transaction() as db:
            db.execute(
                "UPDATE jobs SET status = ?, ended = ?, body = ? WHERE id = ?", (job.status, job.ended, body, job.id)
            )

    def is_running(self, job_id: str) -> bool:
        return self.store.one("SELECT 1 FROM jobs WHERE id = ? AND status = 'running'", job_id) is not None

    def cancel(self, job_id: str, stop: Stop) -> None:
        """A stop at once is never softened."""
        with self.store.transaction() as db:
            db.execute("UPDATE jobs SET cancelled = ? WHERE id = ? AND cancelled != ?", (stop, job_id, Stop.AT_ONCE))

    def stop_of(self, job_id: str) -> Stop:
        row = self.store.one("SELECT cancelled FROM jobs WHERE id = ?", job_id)
        return Stop(row["cancelled"]) if row else Stop.NOT_WANTED

    def close(self) -> None:
        if self._lock:
            locks.give_up(self._lock)
        self.store.close()

    def _own_lock(self) -> str:
        self._lock = self._lock or locks.take(self.store, self._lock_name)
        return self._lock_name


def _may_be_moved_from(as_read: PlanState, wanted: PlanState) -> tuple[PlanState, ...]:
    """A person's answer is not lost because the plan was asked again, or approved elsewhere, since it was read."""
    if wanted in ("approved", "declined"):
        return OPEN_STATES
    if as_read in PUT_TO_A_PERSON:
        return PUT_TO_A_PERSON if wanted in PUT_TO_A_PERSON else (*PUT_TO_A_PERSON, "approved")
    return (as_read,)


def _plan_from(row: sqlite3.Row) -> PlanRecord:
    names = ("id", "target", "address", "caller", "client", "state", "approver", "expires", "maker")
    columns = {name: row[name] for name in names}
    return PlanRecord(**columns, has_secrets=bool(row["has_secrets"]), reviewed=REVIEWED.decode(row["body"]))
