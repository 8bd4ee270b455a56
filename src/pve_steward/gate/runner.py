"""Runs a job: for each step recheck, record, send, follow, verify, record. Nothing that may have left is sent again."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from pve_steward.errors import StewardError, abridge, some
from pve_steward.gate.callers import Stop
from pve_steward.gate.facts import Observation
from pve_steward.gate.kinds import EndedTask, Review, Target, View
from pve_steward.gate.plan import Progress, Step, StepStatus
from pve_steward.gate.records import JobRecord, JobStatus, Records
from pve_steward.gate.replanning import Difference, Replanner
from pve_steward.gate.settling import Sent, Unknown, verify
from pve_steward.gate.stopping import steps_to_finish
from pve_steward.store.audit import AuditTrail
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.paths import node_of
from pve_steward.wire.secrets import redact, redact_sent, redact_text, scrub, secret_values

log = logging.getLogger(__name__)

IN_FLIGHT: tuple[StepStatus, ...] = ("sending", "running")


def status_of(progress: list[Progress]) -> JobStatus:
    statuses = {step.status for step in progress}
    if "unknown" in statuses:
        return "unknown"
    return "done" if statuses == {"done"} else "partial" if "done" in statuses else "failed"


class Runner:
    def __init__(
        self, job: JobRecord, target: Target[Any], view: View, review: Review, records: Records, audit: AuditTrail
    ) -> None:
        self.job = job
        self._target = target
        self._view = view
        self._review = review
        self._records = records
        self._audit = audit
        self._steps = job.reviewed.plan.steps
        parallel = min(self._view.target.parallel, job.reviewed.plan.parallel or self._view.target.parallel)
        self._slots: defaultdict[str | None, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(parallel))
        self._is_stale = False
        self._stop = Stop.NOT_WANTED
        self._still_sent: set[int] = set()
        self._unverified: dict[int, Sent] = {}

    async def run(self, replanner: Replanner, *, has_waited: bool) -> None:
        """A plan that `has_waited` for its approval is made again first. A script's later calls always are."""
        if has_waited:
            await self._concluding(0, self._plan_again(replanner.whole_plan(self._view, self._review), 0))
        call = 0
        for _, stage in groupby(range(len(self._steps)), key=lambda number: self._steps[number].stage):
            numbers = list(stage)
            if all(map(self._is_held_back, numbers)):
                continue
            if self._steps[numbers[0]].call != call:
                call = self._steps[numbers[0]].call
                await self._concluding(numbers[0], self._plan_again(replanner.later_call(call), call))
            if not self._is_stale:
                await self._run_stage(numbers)
            if any(self.job.progress[n].status != "done" and not self._is_held_back(n) for n in numbers):
                break
        self._finish("cancelled" if self._stop else "another step did not succeed")

    def _is_held_back(self, number: int) -> bool:
        return bool(self._stop) and number not in self._still_sent and self.job.progress[number].status == "waiting"

    def _notice_cancellation(self) -> None:
        """Any process may cancel the job, through the store."""
        stop = self._records.stop_of(self.job.id)
        if stop != self._stop:
            self._stop, self._still_sent = stop, steps_to_finish(self.job, stop, self._chain_of)

    def _chain_of(self, step: Step) -> str:
        return step.chain or self._target.subject_of(step)

    async def _plan_again(self, comparison: Awaitable[Difference], call: int) -> None:
        """What differs in the calls after `call` is judged when their turn comes."""
        self._is_stale = True
        difference = await comparison
        self._is_stale = False
        for number, error in difference.dropped.items():
            if self._steps[number].call == call:
                self._update(number, "failed", detail=error.message, code=error.code, next=error.next)
        for number in difference.needless:
            if self._steps[number].call == call:
                self._steps[number].undo = []
                self._update(number, "done", detail="it was so already, and nothing was sent")
        if unapproved := [step.summary for step in difference.unapproved if step.call == call]:
            plan = self.job.reviewed.plan
            plan.warnings = [*plan.warnings, f"Not done, as the plan did not show it: {some(unapproved, 5)}."]

    async def _run_stage(self, numbers: list[int]) -> None:
        chains: defaultdict[str, list[int]] = defaultdict(list)
        for number in numbers:
            if self.job.progress[number].status != "done":
                chains[self._chain_of(self._steps[number])].append(number)
        whole = (chain for chain in chains.values() if all(self.job.progress[n].status == "waiting" for n in chain))
        await asyncio.gather(*map(self._run_chain, whole))
        await self._verify_together()

    async def settle(self) -> None:
        """For a job whose process died, or whose outcome was unknown. It only reads."""
        open_steps = [n for n, progress in enumerate(self.job.progress) if progress.status in (*IN_FLIGHT, "unknown")]
        seen = Observation(self._view.api)

        async def settle_step(number: int) -> None:
            progress = self.job.progress[number]
            patience = max(0.0, progress.sent_at + self._steps[number].end.patience - time.time())
            patience = 0 if progress.status == "unknown" else patience
            sent = Sent(task=await self._follow(progress))
            await self._verify(number, sent, Observation(self._view.api) if progress.upid else seen, patience)

        await asyncio.gather(*(self._concluding(number, settle_step(number)) for number in open_steps))
        self._finish("its process stopped first")

    async def _run_chain(self, numbers: list[int]) -> None:
        for number in numbers:
            async with self._slots[node_of(self._steps[number].path)]:
                if not self._is_held_back(number):
                    await self._concluding(number, self._run_step(number, is_last=number == numbers[-1]))
            if self.job.progress[number].status != "done":
                return

    async def _run_step(self, number: int, is_last: bool) -> None:
        sent = await self._send_until_taken(number)
        step = self._steps[number]
        if self.job.progress[number].status == "waiting":
            return
        if step.end.verify_last and is_last:
            self._unverified[number] = sent
            return
        await self._verify(number, sent, Observation(self._view.api), step.end.patience)
        await self._review.note_done(number, self.job.reviewed)

    async def _send_until_taken(self, number: int) -> Sent:
        """A step is sent again only if it was refused without effect, and the review has mended the cause."""
        while True:
            try:
                return await self._send(number)
            except StewardError as refusal:
                if not await self._review.mend(number, self.job.reviewed, refusal):
                    raise
                self._update(number, "waiting", upid="", answered=False, detail=refusal.message)
                self._records.save_job(self.job)

    async def _send(self, number: int) -> Sent:
        await self._review.wait_until_ready(number, self.job.reviewed)
        step, seen = self._steps[number], Observation(self._view.api)
        async with contextlib.AsyncExitStack() as held:
            params, held_before = await asyncio.gather(
                held.enter_async_context(self._review.rechecked(number, self.job.reviewed, seen)),
                self._already_holds(step, seen),
            )
            self._notice_cancellation()
            if self._is_held_back(number):
                return Sent()
            self._record_sending(number, params, held_before)
            try:
                answer = await self._target.send(step, params)
            except ProxmoxError as error:
                if error.may_have_acted:
                    return Sent(lost_because=error.message)
                raise
            self._update(number, "running", answered=True, upid=self._target.task_in(step, answer))
            task = await self._follow(self.job.progress[number])
            return Sent(answer, task, await self._review.handover(number, self.job.reviewed))

    async def _follow(self, progress: Progress) -> EndedTask | None:
        task = await self._target.follow(progress.upid) if progress.upid else None
        progress.detail = task.warnings if task else ""
        return task

    async def _already_holds(self, step: Step, seen: Observation) -> bool:
        if step.end.verify_last:
            return False  # Not worth a listing for each step; its guards show that there is something to do.
        try:
            return not await seen.unmet(step.end.expect)
        except StewardError:
            return True

    def _record_sending(self, number: int, params: dict[str, Any], held_before: bool) -> None:
        step, progress = self._steps[number], self.job.progress[number]
        secret_fields = self.job.reviewed.judged[number].secret_fields
        progress.status, progress.sent_at, progress.held_before = "sending", time.time(), held_before
        try:
            with self._records.store.transaction():
                self._records.save_step(self.job, number)
                self._record(
                    "sending",
                    step=number + 1,
                    summary=step.summary,
                    request=f"{step.method} {step.path}",
                    params=redact_sent(params, secret_fields),
                    earlier=redact(step.earlier, secret_fields),
                )
        except StewardError:
            progress.status, progress.sent_at = "waiting", 0
            raise

    async def _verify_together(self) -> None:
        unverified, self._unverified = self._unverified, {}
        self._target.connection.forget_reads()
        seen = Observation(self._view.api)
        await asyncio.gather(*(self._concluding(n, self._verify(n, sent, seen, 0)) for n, sent in unverified.items()))

    async def _verify(self, number: int, sent: Sent, seen: Observation, patience: float) -> None:
        step, progress = self._steps[number], self.job.progress[number]
        report = await verify(self._view, step, progress, sent, seen, patience)
        lost = "" if progress.answered else "its answer was lost, but the cluster shows the result"
        detail = "; ".join(part for part in (progress.detail, lost, report.detail) if part)
        self._update(number, "done", detail=detail, code=None, next="", result=report.result)

    async def _concluding(self, number: int, work: Awaitable[None]) -> None:
        """Whatever goes wrong becomes this step's outcome, and leaves the other steps alone."""
        try:
            await work
        except StewardError as error:
            status: StepStatus = "unknown" if isinstance(error, Unknown) else "failed"
            self.job.progress[number].is_temporary = error.retry == "later"
            self._update(number, status, detail=error.message, code=error.code, next=error.next)
        except Exception as error:
            log.exception("Step %d of job %s broke", number + 1, self.job.id)
            status = "failed" if self.job.progress[number].status == "waiting" else "unknown"
            detail = f"pve-steward failed here with {type(error).__name__}."
            self._update(number, status, detail=detail, code="internal_error", next="Please report this.")

    def _update(self, number: int, status: StepStatus, **changes: Any) -> None:
        step, progress = self._steps[number], self.job.progress[number]
        repeated = progress.status == status
        for name, value in changes.items():
            setattr(progress, name, value)
        secrets = [
            *secret_values(step.params, self.job.reviewed.judged[number].secret_fields),
            *self._view.settings.secrets(),
        ]
        progress.status, progress.detail = status, abridge(redact_text(scrub(progress.detail, secrets)), 1000)
        with self._best_effort():
            self._records.save_step(self.job, number)
            if status != "running" and not repeated:
                outcome = "refused" if status == "waiting" else status
                # Every process learns from these IDs whose samples may lag. See `RecentChanges`.
                guests = list(self.job.reviewed.judged[number].guests) if progress.sent_at else []
                self._record(
                    "outcome",
                    step=number + 1,
                    status=outcome,
                    guests=guests,
                    upid=progress.upid,
                    detail=progress.detail,
                )

    def _finish(self, reason: str) -> None:
        self._target.connection.forget_reads()  # HA acts after its task has ended.
        before = self.job.status
        for number, progress in enumerate(self.job.progress):
            if progress.status == "waiting":
                self.job.progress[number] = replace(progress, status="skipped", detail=reason)
        self.job.status, self.job.ended = status_of(self.job.progress), self.job.ended or time.time()
        with self._best_effort():
            for number, progress in enumerate(self.job.progress):
                if progress.status == "skipped":
                    self._records.save_step(self.job, number)
            self._records.save_job(self.job)
            if self.job.status != before:
                self._record("finished", status=self.job.status, summary=self.job.reviewed.plan.summary)

    @contextlib.contextmanager
    def _best_effort(self) -> Iterator[None]:
        """The request has left, so its outcome is still reported. Its `sending` record settles it later."""
        try:
            with self._records.store.transaction():
                yield
        except StewardError as error:
            log.error("Job %s: %s", self.job.id, error.message)

    def _record(self, event: str, **details: Any) -> None:
        self._audit.record(
            event, self.job.caller, target=self.job.target, plan=self.job.plan_id, job=self.job.id, **details
        )
