"""A view of a cluster in which every read ends at one deadline, and whatever could not be read is kept."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any, NamedTuple, TypeVar

from pve_steward.errors import ErrorCode, StewardError, abridge, some
from pve_steward.gate.warnings import Warnings
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.view import Cluster, NodeOffline
from pve_steward.units import one_line
from pve_steward.wire.load.deadlines import Deadline
from pve_steward.wire.reader import Envelope, Reader

T = TypeVar("T")

SILENCE = ("timeout", "node_unreachable", "connection_lost")
"""The errors which mean that nothing answered."""
MAX_SENTENCES = 10
AUDITING = {
    "/nodes": "Sys.Audit",
    "/access": "Sys.Audit",
    "/vms": "VM.Audit",
    "/storage": "Datastore.Audit",
    "/sdn": "SDN.Audit",
}
"""What a read-only token needs, on each path and all below it."""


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
        self.deadline = Deadline(seconds)

    async def in_time(self, read: Awaitable[T]) -> T:
        async with self.deadline.applied():
            return await read

    async def envelope(
        self, path: str, shape: Any, params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Envelope[Any]:
        return await self.in_time(self._api.envelope(path, shape, params, timeout=timeout))

    async def probe_agent(self, guest_path: str, command: str = "ping") -> Any:
        return await self.in_time(self._api.probe_agent(guest_path, command))


class Probe(Cluster):
    """Keeps each failed read as a gap, and drops other warnings."""

    def __init__(self, cluster: Cluster, seconds: float) -> None:
        self._bounded = _BoundedReader(cluster.api, seconds)
        super().__init__(
            cluster.name, cluster.settings, self._bounded, cluster.scope, cluster.access, cluster.own_changes
        )
        self._cluster = cluster
        self._reading: asyncio.Task[ScopedInventory] | None = None
        self.gaps: list[Gap] = []
        self.warnings = _GapKeeper(self.gaps)
        self.notes: list[str] = []
        """What else should have been checked, and was not."""
        self.needs_write_rights: list[str] = []
        """What else Proxmox shows only to a token that may change things."""
        self._is_auditor = False

    async def scoped(self) -> ScopedInventory:
        self._reading = self._reading or asyncio.create_task(self._bounded.in_time(self._cluster.scoped()))
        self._scoped = await self._reading
        return self._scoped

    def extend_deadline(self, factor: float) -> None:
        self._bounded.deadline.seconds *= factor

    async def rights(self) -> Rights:
        rights = await super().rights()
        self._is_auditor = rights.has("/", "Sys.Audit") and all(
            rights.has_everywhere(path, privilege) for path, privilege in AUDITING.items()
        )
        return rights

    def is_beyond_reading(self, gap: Gap) -> bool:
        """What is refused to a token that has every right to read takes a right to write."""
        return self._is_auditor and gap.error.code == "permission_denied"

    def unchecked(self) -> list[str]:
        """The checks that should have run, and did not."""
        return _sentences([gap for gap in self.gaps if not self.is_beyond_reading(gap)], self.notes)

    def not_visible(self) -> list[str]:
        """The checks that no read-only token can make."""
        return _sentences([gap for gap in self.gaps if self.is_beyond_reading(gap)], self.needs_write_rights)


def _sentences(gaps: list[Gap], notes: list[str]) -> list[str]:
    """One sentence for each cause, so that a silent node costs one and not a dozen."""
    sentences = []
    for cause, alike in _reads_by_cause(gaps).items():
        whose = f" of {cause.subjects}" if cause.subjects else ""
        error = alike[0].error
        why = "no answer." if cause.code in SILENCE else f"{abridge(error.message).rstrip('.')}. {error.next}"
        sentences.append(f"{', '.join(gap.what for gap in alike)}{whose}: {why}")
    every = [one_line(sentence) for sentence in (*sentences, *sorted(set(notes)))]
    return [*every[:MAX_SENTENCES], f"{len(every) - MAX_SENTENCES} more"] if len(every) > MAX_SENTENCES else every


def _reads_by_cause(gaps: list[Gap]) -> dict[_Cause, list[Gap]]:
    """For each cause, one gap of each kind of read that it made fail."""
    by_read: dict[tuple[str, ErrorCode], list[Gap]] = {}
    for gap in sorted(gaps, key=lambda gap: (gap.what, gap.subject)):
        if not isinstance(gap.error, NodeOffline):  # An offline node is already a finding and a warning.
            by_read.setdefault((gap.what, gap.error.code), []).append(gap)
    by_cause: dict[_Cause, list[Gap]] = {}
    not_reached = [gap for gap in gaps if gap.error.code == "busy"]
    for alike in by_read.values():
        error = alike[0].error
        affected = not_reached if error.code == "busy" else alike  # Our own queue is one cause, whoever waited in it.
        subjects = some(sorted({gap.subject for gap in affected}), 4)
        cause = _Cause(subjects, error.code, "" if error.code in SILENCE else error.next)
        by_cause.setdefault(cause, []).append(alike[0])
    return by_cause
