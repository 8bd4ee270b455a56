"""What a job is doing at this moment, for someone who watches it."""

from typing import Any

from pve_steward.errors import abridge, some
from pve_steward.gate.kinds import Target
from pve_steward.gate.outcome import tally
from pve_steward.gate.records import JobRecord
from pve_steward.units import one_line

SHOWN_STEPS = 3


def activity(job: JobRecord, target: Target[Any]) -> str:
    """For example "1 done, 1 running: back up web (100) to nas 45%"."""
    running = [number for number, progress in enumerate(job.progress) if progress.status == "running"]
    parts = []
    for number in running[:SHOWN_STEPS]:
        percent = target.percent_of(job.progress[number].upid)
        parts.append(_named(job, number) + ("" if percent is None else f" {percent}%"))
    return f"{tally(job)}: {'; '.join(parts)}" if parts else tally(job)


def _named(job: JobRecord, number: int) -> str:
    """A step's summary may name only a volume or an ID."""
    summary = abridge(job.reviewed.plan.steps[number].summary, 100)
    unnamed = [label for label in job.reviewed.judged[number].guests.values() if label not in summary]
    return one_line(f"{some(unnamed, 2)}, {summary}" if unnamed else summary)
