"""A call's side of its job: handing it to a worker, waiting for it, and stopping it if a person says so."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from pve_steward.errors import StewardError
from pve_steward.gate.approval.gate import Gate
from pve_steward.gate.approval.ledger import expired
from pve_steward.gate.approval.verdicts import Approved, Verdict, Waiting
from pve_steward.gate.callers import Caller, Session, Stop
from pve_steward.gate.outcome import Change, of_job, tally
from pve_steward.gate.records import JobRecord, Records
from pve_steward.gate.targets import Targets
from pve_steward.jobs.activity import activity
from pve_steward.jobs.deciding import Decisions
from pve_steward.jobs.messages import Hold, Run
from pve_steward.jobs.worker import Worker
from pve_steward.jobs.worker_process import LOG_FILE, WorkerGone, WorkerProcess
from pve_steward.store import locks
from pve_steward.store.audit import AuditTrail
from pve_steward.units import one_line

log = logging.getLogger(__name__)

T = TypeVar("T")

PROGRESS_SECONDS = 0.25
POLL_SECONDS = 0.01
HEARTBEAT_SECONDS = 5
SETTLE_SECONDS = 3  # News of a crash is told once, and some hosts give up on a call after 5.
QUITTING_SECONDS = 0.5
NO_WORKER = f"No worker process could be started, so this job ends with the server. logs/{LOG_FILE} may say why."


class Jobs:
    def __init__(self, worker: Worker, gate: Gate, targets: Targets, records: Records, audit: AuditTrail) -> None:
        self.worker_process: WorkerProcess | None = None
        """Without one, this process runs its jobs itself."""
        self.decisions = Decisions(gate, records, self._start_whatever_happens)
        self._worker = worker
        self._gate = gate
        self._targets = targets
        self._records = records
        self._audit = audit
        self._background: set[asyncio.Task[Any]] = set()
        self._closing = asyncio.Event()

    async def carry_out(self, verdict: Awaitable[Verdict], session: Session, wait: float) -> Change:
        """Runs the plan if it gets approved. `wait` covers the gate's and the approver's time too."""
        deadline = time.monotonic() + wait
        approved = await self._decision(await verdict, session, wait)
        if isinstance(approved, Change):
            return approved
        starting = self._in_background(self._start(approved, session))
        try:
            job = await asyncio.shield(starting)
            seconds = math.inf if session.command_line else deadline - time.monotonic()
            job = await self.wait(job, seconds, session)
        except asyncio.CancelledError:
            self._in_background(self._stop_if_wanted(starting, session))
            raise
        change = of_job(job)
        if change.status == "running" and self._worker.is_settling(job.id):
            change.warnings.append(_cut_off(job))
        elif change.status == "running" and self.worker_process and self._worker.live(job.id):
            change.warnings.append(NO_WORKER)
        return change

    def expect_a_job(self) -> None:
        if self.worker_process:
            self.worker_process.warm_up()

    def find(self, job_id: str, caller: Caller) -> JobRecord | None:
        """Also by its plan's ID. A job that nobody runs any more begins to be settled."""
        job = self._worker.live(job_id) or self._records.job(job_id)
        if job is None or not caller.owns(job.caller) or not self._targets.include(job, caller):
            return None
        self._forget_reads(job)
        return self._worker.adopt(job, caller)

    def cancel(self, job: JobRecord, session: Session, stop: Stop = Stop.AT_ONCE) -> None:
        """Whichever process runs it looks at this before each step."""
        with self._records.store.transaction():
            self._records.cancel(job.id, stop)
            self._audit.record("cancelled", session.caller.name, client=session.client, target=job.target, job=job.id)

    async def settled(self, job: JobRecord, session: Session) -> JobRecord:
        """A job that was only now taken over needs a moment to look at the cluster."""
        return await self.wait(job, SETTLE_SECONDS if self._worker.is_settling(job.id) else 0, session)

    async def settle_orphans(self, session: Session) -> list[str]:
        """Takes over the caller's jobs whose process died, and has a sentence for each."""
        orphans = []
        with contextlib.suppress(StewardError):
            for job_id in locks.locked_jobs(self._records.store):
                if self._records.is_running(job_id) and not self._worker.live(job_id):
                    orphans += [job] if (job := self._adopted(job_id, session.caller)) else []
        return [_cut_off(job) for job in await asyncio.gather(*(self.settled(job, session) for job in orphans))]

    async def wait(self, job: JobRecord, seconds: float, session: Session) -> JobRecord:
        deadline, told, told_at, beats = min(time.monotonic() + seconds, session.deadline), -1, 0.0, 0
        said = ""
        while (self._worker.live(job.id) or job.status == "running") and (left := deadline - time.monotonic()) > 0:
            job = await self._a_moment_later(job, min(left, PROGRESS_SECONDS), session.caller)
            if not session.progress:
                continue
            ended = sum(step.status not in ("waiting", "sending", "running") for step in job.progress)
            message = activity(job, self._targets.by_name[job.target])
            if ended != told or message != said or time.monotonic() - told_at > HEARTBEAT_SECONDS:
                # Progress must rise with each report, so a long step creeps towards the next one.
                beats, told, said, told_at = beats + 1 if ended == told else 0, ended, message, time.monotonic()
                await session.progress(ended + beats / (beats + 20), len(job.progress), message)
        return job

    async def close(self) -> None:
        """What was approved is still handed over."""
        self._closing.set()
        await self.decisions.close()
        await asyncio.gather(*self._background, return_exceptions=True)
        if self.worker_process:
            self.worker_process.let_go()

    async def _a_moment_later(self, job: JobRecord, seconds: float, caller: Caller) -> JobRecord:
        if task := self._worker.task_of(job.id):
            job = self._worker.live(job.id) or job
            await asyncio.wait([task], timeout=seconds)
            return job
        until = time.monotonic() + seconds
        while self._records.is_running(job.id) and time.monotonic() < until:
            await asyncio.sleep(POLL_SECONDS)
        job = self._records.job(job.id) or job
        self._forget_reads(job)
        return self._worker.adopt(job, caller) if job.status == "running" else job

    async def _decision(self, verdict: Verdict, session: Session, wait: float) -> Change | Approved | JobRecord:
        if isinstance(verdict, Approved):
            return verdict
        plan_id = verdict.record.id if isinstance(verdict, Waiting) else verdict.plan_id
        if plan_id:
            self.decisions.remember_caller(plan_id, session)
            await self._hand_over_secrets(plan_id, session)
        return await self.decisions.wait_for(verdict, session, wait) if isinstance(verdict, Waiting) else verdict

    async def _start_whatever_happens(self, approved: Approved, session: Session) -> JobRecord:
        return await asyncio.shield(self._in_background(self._start(approved, session)))

    async def _start(self, approved: Approved | JobRecord, session: Session) -> JobRecord:
        if isinstance(approved, JobRecord):
            self._forget_reads(approved)
            return self._worker.live(approved.id) or approved
        plan = approved.record
        if self._gate.secrets.are_missing_for(plan):
            return await self._release_to_holder(approved, session)
        if self.worker_process:
            try:
                await self.worker_process.ask(
                    Run(
                        session.caller,
                        session.client,
                        plan,
                        approved.approver,
                        approved.has_waited,
                        approved.is_unattended,
                    )
                )
            except WorkerGone:
                log.error("%s", NO_WORKER)
            if job := self._records.job(plan.id):
                return job
        return self._worker.start(approved, session)

    async def _hand_over_secrets(self, plan_id: str, session: Session) -> None:
        """Some hosts start a server for each call, so this one may be gone when the plan is applied."""
        if self.worker_process and (plan := self._gate.secrets.whole_plan(plan_id)):
            with contextlib.suppress(WorkerGone):
                await self.worker_process.ask(Hold(session.caller, session.client, plan))

    async def _release_to_holder(self, approved: Approved, session: Session) -> JobRecord:
        plan_id = approved.record.id
        self._gate.release(approved, session)
        while locks.is_held(self._records.store, plan_id):
            await asyncio.sleep(POLL_SECONDS)
        job = self._records.job(plan_id)
        if job is None:
            raise expired("held a secret, and the process that knew it has ended")
        return job

    async def _stop_if_wanted(self, starting: "asyncio.Task[JobRecord]", session: Session) -> None:
        """A timeout, a dropped connection and a host that quits all cancel a call too. They stop nothing."""
        stop = Stop.AT_ONCE if session.command_line else await session.stop_wanted()
        if stop is Stop.AFTER_THOSE_BEGUN:
            # A host that quits may cancel its calls just before it closes our input.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), QUITTING_SECONDS)
                return
        with contextlib.suppress(StewardError):
            job = await starting
            if stop is not Stop.NOT_WANTED and self._records.is_running(job.id):
                self.cancel(job, session, stop)

    def _adopted(self, job_id: str, caller: Caller) -> JobRecord | None:
        job = self.find(job_id, caller)
        return job if self._worker.is_settling(job_id) else None

    def _forget_reads(self, job: JobRecord) -> None:
        """Another process may have changed the cluster for it."""
        steps = zip(job.reviewed.plan.steps, job.progress, strict=True)
        self._targets.by_name[job.target].forget_what_changed(step for step, progress in steps if progress.sent_at)

    def _in_background(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


def _cut_off(job: JobRecord) -> str:
    summary = one_line(job.reviewed.plan.summary)
    return f'The job "{summary}" was cut off when its process died: {tally(job)}. get_job("{job.id}") shows each step.'
