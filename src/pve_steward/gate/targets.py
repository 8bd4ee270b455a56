"""The configured targets, and which of them each caller may use."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from pve_steward.config.settings import Settings, lowest_access
from pve_steward.errors import not_found
from pve_steward.gate.callers import Caller
from pve_steward.gate.kinds import Target, View
from pve_steward.gate.records import JobRecord, PlanRecord


class Targets:
    def __init__(self, settings: Settings, by_name: Mapping[str, Target[Any]]) -> None:
        self._settings = settings
        self.by_name = by_name

    def names_for(self, caller: Caller) -> list[str]:
        granted = caller.grant.targets
        return [name for name in self.by_name if granted is None or name in granted]

    def view(self, name: str, caller: Caller) -> View:
        """A new one, which has read nothing yet."""
        names = self.names_for(caller)
        if name not in names:
            raise not_found("target", name, names, f"Use one of {', '.join(names)}.")
        access = lowest_access(self._settings.access, self._settings.targets[name].access, caller.grant.access)
        view: View = self.by_name[name].view(caller.grant, access)
        return view

    def address(self, name: str) -> str:
        """Servers that share a store may give different clusters the same name, so records keep this too."""
        return f"{self.by_name[name].connection.principal} at {min(self._settings.targets[name].url)}"

    def limits(self, name: str, caller: Caller) -> str:
        """A fingerprint of all that narrows this caller's changes there, apart from the access levels."""
        target = self._settings.targets[name]
        limits = (self._settings.tools, target.allow, target.protect, target.commands, target.retention, caller.grant)
        return hashlib.blake2b(msgspec.json.encode(limits), digest_size=8).hexdigest()

    def include(self, record: PlanRecord | JobRecord, caller: Caller) -> bool:
        """Whether the record is about one of the caller's targets."""
        return record.target in self.names_for(caller) and record.address == self.address(record.target)

    async def close(self) -> None:
        for target in self.by_name.values():
            await target.close()
