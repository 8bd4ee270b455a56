"""Runs approved jobs in this process, and settles those whose process died."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from pve_steward.errors import StewardError
from pve_steward.gate.approval.gate import Gate
from pve_steward.gate.approval.verdicts import Approved
from pve_steward.gate.callers import Caller, Session
from pve_steward.gate.drafts import Drafter
from pve_steward.gate.kinds import Review, View
from pve_steward.gate.plan import Progress
from pve_steward.gate.records import OPEN_STATES, JobRecord, PlanRecord, Records, new_id
from pve_steward.gate.replanning import Replanner
from pve_steward.gate.runner import Runner
from pve_steward.gate.targets import Targets
from pve_steward.store import locks
from pve_steward.store.audit import AuditTrail

if TYPE_CHECKING:
    from filelock import BaseFileLock

log = logging.getLogger(__name__)

HOLDING_POLL_SECONDS = 0.2
UNSETTLED = ("running", "unknown")


class Worker:
    def __init__(self, gate: Gate, targets: Targets, records: Records, audit: AuditTrail, draft: Drafter) -> None:
        self._gate = gate
        self._targets = targets
        self._records = records
        self._audit = audit
        self._draft = draft
        self._jobs: dict[str, JobRecord] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        """By the ID of the job that it runs or settles, or of the plan that it holds."""

    def start(self, approved: Approved, session: Session) -> JobRecord:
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
        lock = locks.take(self._records.store, job.id)
        assert lock, "nobody else knows this ID yet"
        try:
            self._gate.spend(approved, job, session)
        except StewardError:
            locks.give_up(lock)
            raise
        new_view = partial(self._targets.view, job.target, session.caller)
        replanner = Replanner(job.reviewed, self._targets.by_name[job.target], new_view, self._draft, session)
        runner = self._runner(job, *(approved.just_admitted or self._new_review(job, session.caller)))
        self._jobs[job.id] = job
        self._keep(job.id, runner.run(replanner, has_waited=approved.has_waited), "run", lock)
        return job

    def adopt(self, job: JobRecord, caller: Caller) -> JobRecord:
        """Settles a job that nobody runs any more, or looks again at an unknown outcome. Nothing is replayed."""
        if job.status in UNSETTLED and (lock := locks.take(self._records.store, job.id)):
            # Its own process may have ended it, and freed the lock, since it was read.
            job = self._records.job(job.id) or job
            if job.status in UNSETTLED:
                self._jobs[job.id] = job
                self._keep(job.id, self._runner(job, *self._new_review(job, caller)).settle(), "settle", lock)
            else:
                locks.give_up(lock)
        return self.live(job.id) or job

    def hold(self, plan: PlanRecord, session: Session) -> None:
        """Keeps a plan's secrets while it is open, and runs it if another process gets it approved."""
        if lock := locks.take(self._records.store, plan.id):
            self._keep(plan.id, self._run_once_released(plan, session), "hold", lock)

    def live(self, job_id: str) -> JobRecord | None:
        return self._jobs.get(job_id)

    def task_of(self, job_id: str) -> "asyncio.Task[None] | None":
        return self._tasks.get(job_id)

    def is_settling(self, job_id: str) -> bool:
        return job_id in self._tasks and self._tasks[job_id].get_name() == "settle"

    async def drain(self, seconds: float | None) -> None:
        """Lets jobs finish. What is still running afterwards is left for the next process to settle."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._tasks:
                        await asyncio.wait(self._tasks.values())
        finally:
            unfinished = list(self._tasks.values())
            for task in unfinished:
                task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def _run_once_released(self, plan: PlanRecord, session: Session) -> None:
        try:
            while (state := self._records.plan_state(plan.id)) in OPEN_STATES:
                await asyncio.sleep(HOLDING_POLL_SECONDS)
            if state == "released":
                self.start(self._gate.released(plan), session)
        except StewardError as error:
            log.error("Plan %s: %s", plan.id, error.message)

    def _new_review(self, job: JobRecord, caller: Caller) -> tuple[View, Review]:
        view = self._targets.view(job.target, caller)
        return view, self._targets.by_name[job.target].review(view)

    def _runner(self, job: JobRecord, view: View, review: Review) -> Runner:
        return Runner(job, self._targets.by_name[job.target], view, review, self._records, self._audit)

    def _keep(self, record_id: str, work: Coroutine[Any, Any, None], name: str, lock: "BaseFileLock") -> None:
        def release(_: object) -> None:
            del self._tasks[record_id]
            job = self._jobs.pop(record_id, None)
            if job and job.status == "running":
                locks.abandon(lock)
            else:
                locks.give_up(lock)

        self._tasks[record_id] = asyncio.create_task(work, name=name)
        self._tasks[record_id].add_done_callback(release)
