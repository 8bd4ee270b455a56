"""Keeps jobs running beyond the calls that started them, and takes over those whose process died."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pve_steward.errors import StewardError
from pve_steward.gate.callers import Session
from pve_steward.gate.outcome import tally
from pve_steward.gate.records import JobRecord, Records
from pve_steward.gate.replanning import Replanner
from pve_steward.gate.runner import Runner
from pve_steward.pve.review.review import Review
from pve_steward.pve.target import Link
from pve_steward.store.audit import AuditTrail

if TYPE_CHECKING:
    from filelock import BaseFileLock

PROGRESS_SECONDS = 0.25
HEARTBEAT_SECONDS = 5
SETTLE_SECONDS = 5


class Jobs:
    def __init__(self, records: Records, audit: AuditTrail, links: dict[str, Link]) -> None:
        self._records = records
        self._audit = audit
        self._links = links
        self._running: dict[str, tuple[Runner, asyncio.Task[None]]] = {}
        self._claimed_ids: dict[str, set[int]] = {name: set() for name in links}

    def own(self, job_id: str) -> "BaseFileLock | None":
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

    def disown(self, lock: "BaseFileLock") -> None:
        """The job has its final record, or none, so whoever takes the lock next only reads."""
        lock.release()
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()

    def start(
        self, job: JobRecord, review: Review, lock: "BaseFileLock", replanner: Replanner, *, has_waited: bool
    ) -> None:
        runner = self._runner(job, review)
        self._keep(runner, asyncio.create_task(runner.run(replanner, has_waited=has_waited), name="run"), lock)

    def _runner(self, job: JobRecord, review: Review) -> Runner:
        return Runner(job, review, self._links[job.target], self._records, self._audit, self._claimed_ids[job.target])

    def _keep(self, runner: Runner, task: asyncio.Task[None], lock: "BaseFileLock") -> None:
        job = runner.job
        self._running[job.id] = runner, task

        def release(_: object) -> None:
            del self._running[job.id]
            self.disown(lock)

        task.add_done_callback(release)

    def live(self, job_id: str) -> JobRecord | None:
        return self._running[job_id][0].job if job_id in self._running else None

    def adopt(self, job: JobRecord, review: Review) -> JobRecord:
        """Settles a job that nobody runs any more, or looks again at an unknown outcome. Nothing is replayed."""
        if job.status in ("running", "unknown") and job.id not in self._running and (lock := self.own(job.id)):
            job = self._records.job(job.id) or job
            runner = self._runner(job, review)
            self._keep(runner, asyncio.create_task(runner.settle(), name="settle"), lock)
        return self.live(job.id) or job

    async def settled(self, job: JobRecord, session: Session) -> JobRecord:
        """A job that was only now taken over needs a moment to look at the cluster."""
        is_settling = job.id in self._running and self._running[job.id][1].get_name() == "settle"
        return await self.wait(job, SETTLE_SECONDS if is_settling else 0, session)

    def halt(self, job_id: str) -> None:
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
