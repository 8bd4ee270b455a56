"""A view of a cluster in which every read ends at one deadline, and whatever could not be read is kept."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any, NamedTuple, TypeVar

from pve_steward.errors import StewardError, shorten, some
from pve_steward.gate.warnings import Warnings
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.view import Cluster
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


class _GapKeeper(Warnings):
    def __init__(self, gaps: list[Gap]) -> None:
        super().__init__()
        self._gaps = gaps

    def unseen(self, what: str, error: StewardError, subject: str = "") -> None:
        self._gaps.append(Gap(what.removeprefix("the "), subject, error))


class _BoundedReader(Reader):
    def __init__(self, api: Reader, seconds: float) -> None:
        self.principal = api.principal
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
    """The warnings of shared readers are dropped, since most are no gap in a check. Those that are become `notes`."""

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
        down = {f"Node {node} is offline." for node in self._scoped.whole.down_nodes} if self._scoped else set()
        by_what: dict[tuple[str, str], list[Gap]] = {}
        for gap in sorted(self.gaps, key=lambda gap: gap[:2]):
            if gap.error.message not in down:  # That is a finding and a warning already.
                by_what.setdefault((gap.what, gap.error.code), []).append(gap)
        by_cause: dict[tuple[str, str, str], tuple[StewardError, list[str]]] = {}
        for (what, code), gaps in by_what.items():
            subjects, error = some(dict.fromkeys(gap.subject for gap in gaps), 4), gaps[0].error
            by_cause.setdefault((subjects, code, "" if code in SILENCE else error.next), (error, []))[1].append(what)
        sentences = [
            f"{', '.join(whats)}{' of ' + subjects if subjects else ''}: "
            + ("no answer." if code in SILENCE else f"{shorten(error.message).rstrip('.')}. {error.next}")
            for (subjects, code, _), (error, whats) in by_cause.items()
        ]
        every = [one_line(sentence) for sentence in (*sentences, *sorted(self.notes))]
        return [*every[:MAX_UNCHECKED], f"{len(every) - MAX_UNCHECKED} more"] if len(every) > MAX_UNCHECKED else every
