"""The evidence for one report, while it is being collected."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from pve_steward.pve.access.reads import Rights
from pve_steward.pve.health.evidence import Evidence
from pve_steward.pve.health.reads.probe import Probe
from pve_steward.pve.health.settings import HealthSettings
from pve_steward.pve.inventory.reads import Guest, Resource

R = TypeVar("R", bound=Resource)


class Reading:
    """A read is not sent if all the findings that need it are ignored."""

    def __init__(self, probe: Probe, settings: HealthSettings, only: Guest | None = None) -> None:
        self.probe = probe
        self.api = probe.api
        self.settings = settings
        self.only = only
        """The guest that the report is about, if it is not about the whole cluster."""
        self.found: dict[str, Any] = {"pruned_by_us": set(probe.target.retention)}
        """By field of `Evidence`."""

    async def collect(self, reads: Iterable[Awaitable[object]]) -> Evidence:
        """Raises if the inventory cannot be read, since then nothing can."""
        for outcome in await asyncio.gather(self.probe.scoped(), self.rights(), *reads, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        return Evidence(time.time(), self.settings.limits, await self.probe.scoped(), self.probe.gaps, **self.found)

    async def rights(self) -> Rights | None:
        return await self.probe.warnings.attempt("the token's rights", self.probe.rights())

    async def guests(self) -> list[Guest]:
        """Those that the report is about."""
        return [self.only] if self.only else (await self.probe.inventory()).guests

    async def one(self, field: str, what: str, read: Callable[[], Awaitable[object]], *codes: str) -> None:
        is_wanted = not codes or self.settings.wants(*codes)
        if is_wanted and (answer := await self.probe.warnings.attempt(what, read())) is not None:
            self.found[field] = answer

    async def each(
        self, field: str, what: str, subjects: Sequence[R], read: Callable[[R], Awaitable[object]], *codes: str
    ) -> None:
        await self.one(field, what, lambda: self.probe.survey(what, subjects, read), *codes)
