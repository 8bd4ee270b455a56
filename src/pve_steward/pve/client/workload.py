"""Storages that hold one of our requests, and the sign that they answer again.

A request to a hung mount gets 596 after 30 seconds, but its worker stays blocked, and nobody tells us of its end. The
node's statistics daemon blocks on the same mount, so fresh statistics are the sign.
"""

import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec
from msgspec import Struct

from pve_steward.pve.client.membership import entry_node_in
from pve_steward.pve.client.privileged import EVERY_STORAGE, holds_worker, storage_touched, working_node
from pve_steward.wire.dialect import Params, Work
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.load.workers import PROXY_SECONDS
from pve_steward.wire.numbers import Amount
from pve_steward.wire.reader import decode

TWO_ROUNDS_SECONDS = 20
"""The statistics daemon may begin one more round before it blocks."""
SAMPLE_LIFETIME_SECONDS = 300
RELAPSE_SECONDS = 3600


class StorageHangs(ProxmoxError):
    """It is not merely slow: the node's statistics have stood still since our request."""


class _Row(Struct, gc=False):
    type: str = ""
    node: str = ""
    status: str = ""
    uptime: Amount | None = None
    storage: str = ""
    plugintype: str = ""
    shared: bool = False


class _Statistics:
    """An answer from /cluster/resources, decoded only if a storage is asked or has hung."""

    def __init__(self, body: bytes = b'{"data":[]}') -> None:
        self.time = time.time()
        self._body = body

    @cached_property
    def _rows(self) -> list[_Row]:
        try:
            rows: list[_Row] = decode(self._body, list[_Row], "").data
        except ProxmoxError:
            return []
        return [row for row in rows if row.type in ("node", "storage")]

    @cached_property
    def nodes(self) -> dict[str, _Row]:
        return {row.node: row for row in self._rows if row.type == "node"}

    @cached_property
    def storages(self) -> dict[tuple[str | None, str], _Row]:
        return {(row.node, row.storage): row for row in self._rows if row.type == "storage"}


class _Hang(Struct):
    node: str
    storage: str
    since: float
    uptimes: dict[str, float]
    """Each node's, as last seen. Empty for a token that may not see them."""
    seen_at: float
    not_before: float = 0

    def is_over_on(self, node: str, now: _Statistics) -> bool:
        """That node has rebooted, or has measured the storage since our request left."""
        row, storage = now.nodes.get(node), now.storages.get((node, self.storage))
        if row and row.status == "online" and row.uptime is not None and row.uptime < self.uptimes.get(node, 0):
            return True
        if now.time < self.not_before or (storage and storage.status != "available"):
            return False
        return self.has_reported_since(node, now)

    def has_reported_since(self, node: str, now: _Statistics) -> bool:
        """Then its statistics daemon is not blocked on any storage."""
        row, before = now.nodes.get(node), self.uptimes.get(node)
        if row is None or row.status != "online":
            return False
        if abs(now.time - self.since) > SAMPLE_LIFETIME_SECONDS + TWO_ROUNDS_SECONDS:
            return True  # Older samples have expired.
        if before is None or row.uptime is None:
            return False
        return row.uptime > before + max(self.since - self.seen_at, 0) + TWO_ROUNDS_SECONDS


class NodeWorkload:
    """See `wire.dialect.Workload`. The hangs are kept in `file`, since each command is a new process."""

    def __init__(self, file: Path | None) -> None:
        self.entry_node: str | None = None
        self._file = file
        self._statistics = _Statistics()
        self._hangs: list[_Hang] = []
        self._hung_last_time: set[Work] = set()
        self._load()

    def work_of(self, method: str, path: str, params: Params) -> Work | None:
        if not holds_worker(method, path):
            return None
        node = working_node(path)
        if node is None or not (storage := storage_touched(path, params)):
            return Work(node)
        row = self._statistics.storages.get((node, storage))
        return Work(node, storage, is_shared=row is not None and row.shared)

    def learn_from(self, path: str, body: bytes) -> None:
        self.entry_node = self.entry_node or entry_node_in(path, body)
        if path == "/cluster/resources" and b'"storage"' in body and b'"node/' in body:
            self._statistics = _Statistics(body)
            self._load()
            self._keep([hang for hang in self._hangs if not hang.is_over_on(hang.node, self._statistics)])

    def check(self, work: Work) -> None:
        self._load()
        for hang in self._hangs:
            if hang.node == work.node:
                would_hang = work.storage in (hang.storage, EVERY_STORAGE)
            else:
                is_same = work.is_shared and work.storage == hang.storage
                would_hang = is_same and not hang.is_over_on(work.node or "", self._statistics)
            if would_hang:
                name = "A storage" if hang.storage == EVERY_STORAGE else f"Storage {hang.storage}"
                message = f"{name} gave no answer on {hang.node}, and is not asked again until that node measures it."
                is_overdue = self._statistics.time - hang.since > 2 * TWO_ROUNDS_SECONDS
                is_proven = is_overdue and not hang.has_reported_since(hang.node, self._statistics)
                kind = StorageHangs if is_proven else ProxmoxError
                raise kind("timeout", message, f"Check it with `pvesm status` on {hang.node}.", "later")

    def stuck(self) -> list[Work]:
        """Once a node reports again, nothing will ever tell whether a dead or slow storage still holds a worker.

        Such hangs count as one, or two shares of one dead NAS would keep us from that node for good.
        """
        self._load()
        certain, doubtful = [], {}
        for hang in self._hangs:
            if hang.has_reported_since(hang.node, self._statistics):
                doubtful[hang.node] = Work(hang.node, hang.storage)
            else:
                certain.append(Work(hang.node, hang.storage))
        return [*certain, *doubtful.values()]

    def note_stuck(self, work: Work, seconds: float) -> None:
        seen, now = self._statistics, time.time()
        uptimes = {name: row.uptime for name, row in seen.nodes.items() if row.uptime is not None}
        hang = _Hang(work.node or "", work.storage, now - seconds, uptimes, seen.time)
        row = seen.storages.get((work.node, work.storage))
        # A mount may report its size and still hang when it is listed. A backup server's client ends by itself.
        if seconds >= PROXY_SECONDS - 1 and not (row and row.plugintype == "pbs"):
            if work in self._hung_last_time:
                hang.not_before = now + RELAPSE_SECONDS
            self._hung_last_time.add(work)
        self._load()
        self._keep([*self._hangs, hang])

    def note_answered(self, work: Work) -> None:
        self._hung_last_time.discard(work)

    def _load(self) -> None:
        if self._file:
            with suppress(OSError, msgspec.DecodeError):
                self._hangs = msgspec.json.decode(self._file.read_bytes(), type=list[_Hang])

    def _keep(self, hangs: list[_Hang]) -> None:
        if hangs == self._hangs:
            return
        self._hangs = hangs
        if self._file:
            try:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with NamedTemporaryFile(dir=self._file.parent, delete=False) as draft:
                    draft.write(msgspec.json.encode(hangs))
                Path(draft.name).replace(self._file)
            except OSError:
                self._file = None  # Reads work without a state folder, so this process remembers alone.
