"""Which guests were changed in the last minutes, by any process that shares the store."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pve_steward.errors import StewardError
from pve_steward.store.database import Store


class _Entry(msgspec.Struct):
    """Of the audit trail. Only the outcome of a step names guests."""

    time: float
    target: str = ""
    guests: list[int] = []


@dataclass
class Change:
    matters_until: float

    def matters_at_most(self, seconds: float) -> None:
        self.matters_until = min(self.matters_until, time.time() + seconds)


class RecentChanges:
    """Follows the end of the audit trail, for one target. It neither makes a store nor needs one."""

    def __init__(self, folder: Path, target: str, seconds: float) -> None:
        self._store = Store(folder, read_only=True)
        self._target = target
        self._seconds = seconds
        self._last_read = 0
        self._by_guest: dict[int, Change] = {}

    def by_guest(self) -> dict[int, Change]:
        """The last change of each guest, for as long as it matters."""
        # Reading must work without a store. The next change reports what is wrong with it.
        with contextlib.suppress(StewardError, msgspec.DecodeError):
            self._catch_up()
        now = time.time()
        self._by_guest = {vmid: change for vmid, change in self._by_guest.items() if change.matters_until > now}
        return dict(self._by_guest)

    def close(self) -> None:
        self._store.close()

    def _catch_up(self) -> None:
        now, newest_first = time.time(), []
        sql = "SELECT number, entry FROM audit WHERE number > ? ORDER BY number DESC"
        for number, text in self._store.query(sql, self._last_read):
            self._last_read = max(self._last_read, number)
            entry = msgspec.json.decode(text, type=_Entry)
            if abs(now - entry.time) > self._seconds:
                break
            newest_first.append(entry)
        for entry in reversed(newest_first):
            if entry.target == self._target:
                self._by_guest |= {vmid: Change(entry.time + self._seconds) for vmid in entry.guests}
