"""A view of a cluster in which every read ends at one deadline, and whatever could not be read is kept."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any, NamedTuple, TypeVar

from pve_steward.errors import ErrorCode, StewardError, shorten, some
from pve_steward.gate.warnings import Warnings
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.view import Cluster, NodeOffline
from pve_steward.units import one_line
from pve_steward.wire.reader import Envelope, Reader

T = TypeVar("T")

SILENCE = ("timeout", "node_unreachable", "connection_lost")
"""The errors which mean that nothing answered."""
MAX_UNCHECKED = 10


class Gap(NamedTuple):
    what: str
    subject: str
    error: StewardError


class _Cause(NamedTuple):
    subjects: str
    code: ErrorCode
    cure: str


class _GapKeeper(Warnings):
    def __init__(self, gaps: list[Gap]) -> None:
        super().__init__()
        self._gaps = gaps

    def unseen(self, what: str, error: StewardError, subject: str = "") -> None:
        self._gaps.append(Gap(what.removeprefix("the "), subject, error))


class _BoundedReader(Reader):
    def __init__(self, api: Reader, seconds: float) -> None:
        self.principal = api.principal
        self.origin = api.origin
        self._api = api
        self.seconds = seconds
        self._started = asyncio.get_running_loop().time()

    async def in_time(self, read: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout_at(self._started + self.seconds):
                return await read
        except TimeoutError:
            message = f"No answer in {self.seconds:.3g} s."
            raise StewardError("timeout", message, "Check the node's load and its storage.", "later") from None

    async def envelope(
        self, path: str, shape: Any, params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Envelope[Any]:
        return await self.in_time(self._api.envelope(path, shape, params, timeout=timeout))

    async def probe_agent(self, guest_path: str, command: str = "ping") -> Any:
        return await self.in_time(self._api.probe_agent(guest_path, command))


class Probe(Cluster):
    """Keeps each failed read as a gap, and drops other warnings. What else was not checked is put in `notes`."""

    def __init__(self, cluster: Cluster, seconds: float) -> None:
        self._bounded = _BoundedReader(cluster.api, seconds)
        super().__init__(cluster.name, cluster.settings, self._bounded, cluster.scope, cluster.access)
        self._cluster = cluster
        self._reading: asyncio.Task[ScopedInventory] | None = None
        self.gaps: list[Gap] = []
        self.warnings = _GapKeeper(self.gaps)
        self.notes: list[str] = []

    async def scoped(self) -> ScopedInventory:
        self._reading = self._reading or asyncio.create_task(self._bounded.in_time(self._cluster.scoped()))
        self._scoped = await self._reading
        return self._scoped

    def extend_deadline(self, factor: float) -> None:
        self._bounded.seconds *= factor

    def unchecked(self) -> list[str]:
        """One sentence for each cause, so that a silent node costs one and not a dozen."""
        sentences = []
        for cause, gaps in self._reads_by_cause().items():
            whose = f" of {cause.subjects}" if cause.subjects else ""
            error = gaps[0].error
            why = "no answer." if cause.code in SILENCE else f"{shorten(error.message).rstrip('.')}. {error.next}"
            sentences.append(f"{', '.join(gap.what for gap in gaps)}{whose}: {why}")
        every = [one_line(sentence) for sentence in (*sentences, *sorted(self.notes))]
        return [*every[:MAX_UNCHECKED], f"{len(every) - MAX_UNCHECKED} more"] if len(every) > MAX_UNCHECKED else every

    def _reads_by_cause(self) -> dict[_Cause, list[Gap]]:
        """For each cause, one gap of each kind of read that it made fail."""
        alike: dict[tuple[str, ErrorCode], list[Gap]] = {}
        for gap in sorted(self.gaps, key=lambda gap: (gap.what, gap.subject)):
            if not isinstance(gap.error, NodeOffline):  # An offline node is already a finding and a warning.
                alike.setdefault((gap.what, gap.error.code), []).append(gap)
        by_cause: dict[_Cause, list[Gap]] = {}
        for gaps in alike.values():
            subjects = some(dict.fromkeys(gap.subject for gap in gaps), 4)
            error = gaps[0].error
            cause = _Cause(subjects, error.code, "" if error.code in SILENCE else error.next)
            by_cause.setdefault(cause, []).append(gaps[0])
        return by_cause
