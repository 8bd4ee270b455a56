"""Keeps jobs running beyond the calls that started them, and takes over those whose process died."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pve_steward.errors import StewardError
from pve_steward.gate.approval import Approved, Gate
from pve_steward.gate.callers import Caller, Session
from pve_steward.gate.drafts import Drafter
from pve_steward.gate.kinds import Review, View
from pve_steward.gate.outcome import Change, of_job, tally
from pve_steward.gate.plan import Progress
from pve_steward.gate.records import JobRecord, Records, new_id
from pve_steward.gate.replanning import Replanner
from pve_steward.gate.runner import Runner
from pve_steward.gate.targets import Targets
from pve_steward.store.audit import AuditTrail

if TYPE_CHECKING:
    from filelock import BaseFileLock

PROGRESS_SECONDS = 0.25
HEARTBEAT_SECONDS = 5
SETTLE_SECONDS = 5


class Worker:
    def __init__(self, gate: Gate, targets: Targets, records: Records, audit: AuditTrail, draft: Drafter) -> None:
        self._gate = gate
        self._targets = targets
        self._records = records
        self._audit = audit
        self._draft = draft
        self._running: dict[str, tuple[Runner, asyncio.Task[None]]] = {}

    async def carry_out(self, decision: Awaitable[Change | Approved], session: Session, wait: float) -> Change:
        """Runs the plan if the gate approves it. `wait` covers the gate's own time too."""
        deadline = time.monotonic() + wait
        approved = await decision
        if isinstance(approved, Change):
            return approved
        job = self._start(approved, session)
        try:
            seconds = math.inf if session.command_line else deadline - time.monotonic()
            return of_job(await self.wait(job, seconds, session))
        except asyncio.CancelledError:
            # The caller pressed stop. What has left is followed to its end; nothing more is sent.
            self._halt(job.id)
            raise

    def find(self, job_id: str, caller: Caller) -> JobRecord | None:
        """Also by its plan's ID. A job that nobody runs any more begins to be settled."""
        job = self.live(job_id) or self._records.job(job_id)
        if job is None or job.caller != caller.name or not self._targets.include(job, caller):
            return None
        return self._adopt(job, caller)

    def cancel(self, job: JobRecord, session: Session) -> None:
        """No further step of it is sent, by whichever process runs it."""
        self._halt(job.id)
        with self._records.store.transaction():
            self._records.cancel(job.id)
            self._audit.record("cancelled", session.caller.name, client=session.client, target=job.target, job=job.id)

    def _own(self, job_id: str) -> "BaseFileLock | None":
        """A process holds this lock while it runs the job. The system frees it however the process ends."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._records.store.private_folder("locks") / job_id, blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        except OSError as error:
            raise StewardError("store_unavailable", f"Cannot lock a job: {error}.", "Check the state folder.") from None
        return lock

    def _disown(self, lock: "BaseFileLock") -> None:
        """The job has its final record, or none, so whoever takes the lock next only reads."""
        lock.release()
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()

    def _start(self, approved: Approved, session: Session) -> JobRecord:
        plan = approved.record
        job = JobRecord(
            id=new_id("j"),
            plan_id=plan.id,
            target=plan.target,
            address=plan.address,
            caller=plan.caller,
            status="running",
            started=time.time(),
            ended=None,
            reviewed=plan.reviewed,
            progress=[Progress() for _ in plan.reviewed.plan.steps],
        )
        lock = self._own(job.id)
        assert lock, "nobody else knows this ID yet"
        try:
            self._gate.spend(approved, job, session)
        except StewardError:
            self._disown(lock)
            raise
        new_view = partial(self._targets.view, job.target, session.caller)
        replanner = Replanner(job.reviewed, self._targets.by_name[job.target], new_view, self._draft, session)
        runner = self._runner(job, *(approved.just_admitted or self._new_review(job, session.caller)))
        running = runner.run(replanner, has_waited=approved.just_admitted is None)
        self._keep(runner, asyncio.create_task(running, name="run"), lock)
        return job

    def _new_review(self, job: JobRecord, caller: Caller) -> tuple[View, Review]:
        view = self._targets.view(job.target, caller)
        return view, self._targets.by_name[job.target].review(view)

    def _runner(self, job: JobRecord, view: View, review: Review) -> Runner:
        return Runner(job, self._targets.by_name[job.target], view, review, self._records, self._audit)

    def _keep(self, runner: Runner, task: asyncio.Task[None], lock: "BaseFileLock") -> None:
        job = runner.job
        self._running[job.id] = runner, task

        def release(_: object) -> None:
            del self._running[job.id]
            self._disown(lock)

        task.add_done_callback(release)

    def live(self, job_id: str) -> JobRecord | None:
        return self._running[job_id][0].job if job_id in self._running else None

    def _adopt(self, job: JobRecord, caller: Caller) -> JobRecord:
        """Settles a job that nobody runs any more, or looks again at an unknown outcome. Nothing is replayed."""
        if job.status in ("running", "unknown") and job.id not in self._running and (lock := self._own(job.id)):
            job = self._records.job(job.id) or job
            runner = self._runner(job, *self._new_review(job, caller))
            self._keep(runner, asyncio.create_task(runner.settle(), name="settle"), lock)
        return self.live(job.id) or job

    async def settled(self, job: JobRecord, session: Session) -> JobRecord:
        """A job that was only now taken over needs a moment to look at the cluster."""
        is_settling = job.id in self._running and self._running[job.id][1].get_name() == "settle"
        return await self.wait(job, SETTLE_SECONDS if is_settling else 0, session)

    def _halt(self, job_id: str) -> None:
        if job_id in self._running:
            self._running[job_id][0].halted = True

    async def wait(self, job: JobRecord, seconds: float, session: Session) -> JobRecord:
        deadline, told, told_at, beats = time.monotonic() + seconds, -1, 0.0, 0
        while (job.id in self._running or job.status == "running") and (left := deadline - time.monotonic()) > 0:
            if job.id in self._running:
                await asyncio.wait([self._running[job.id][1]], timeout=min(left, PROGRESS_SECONDS))
            else:
                await asyncio.sleep(min(left, PROGRESS_SECONDS))
                job = self._records.job(job.id) or job
            ended = sum(step.status not in ("waiting", "sending", "running") for step in job.progress)
            if session.progress and (ended != told or time.monotonic() - told_at > HEARTBEAT_SECONDS):
                # Progress must rise with each report, so a long step creeps towards the next one.
                beats, told, told_at = beats + 1 if ended == told else 0, ended, time.monotonic()
                await session.progress(ended + beats / (beats + 20), len(job.progress), tally(job))
        return job

    async def drain(self, seconds: float | None) -> None:
        """Lets jobs finish. What is still running afterwards is left for the next process to settle."""
        tasks = [task for _, task in self._running.values()]
        if tasks:
            try:
                await asyncio.wait(tasks, timeout=seconds)
            finally:
                for task in tasks:
                    task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.gather(*tasks, return_exceptions=True)
