"""Storage replication."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ReplicationJob:
    id: str  # <vmid>-<number>
    target: str
    options: dict[str, Any] = field(default_factory=dict)  # schedule, rate, comment, disable
    last_sync: int = 0
    duration: float = 4.2
    fail_count: int = 0
    error: str | None = None

    @property
    def vmid(self) -> int:
        return int(self.id.partition("-")[0])
