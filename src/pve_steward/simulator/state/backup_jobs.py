"""Scheduled backups."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class BackupJob:
    id: str
    options: dict[str, Any] = field(default_factory=dict)  # as the API names them; `vmid` and `exclude` are "100,101"

    def forget(self, vmid: int) -> bool:
        """Takes a purged guest out. Returns whether the job still has a selection."""
        for key in ("vmid", "exclude"):
            if key in self.options:
                self.options[key] = ",".join(id for id in str(self.options[key]).split(",") if id != str(vmid))
        return self.options.get("vmid") != ""
