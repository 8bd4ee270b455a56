"""What a run was asked to measure."""

from dataclasses import dataclass
from pathlib import Path

from .jobs import Job
from .servers import Server


@dataclass
class Options:
    peers: list[Server]
    sizes: list[str]
    jobs: list[Job]
    transcripts: Path | None

    @property
    def questions(self) -> list[Job]:
        return [job for job in self.jobs if not job.changes]
