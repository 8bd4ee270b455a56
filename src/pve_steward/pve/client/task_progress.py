"""How far a task has got, which Proxmox tells only in its log."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from dataclasses import dataclass

from pve_steward.errors import StewardError
from pve_steward.pve.client.tasks import LogLine, Upid
from pve_steward.units import UNITS
from pve_steward.wire.reader import Reader

# Each read holds one of the node's three workers.
FIRST_READ_SECONDS = 2
READ_GAP_SECONDS = 5
FORGET_SECONDS = 600
COPYING_TASKS = ("vzdump", "qmrestore", "qmclone", "qmcreate", "qmmove", "qmigrate", "download")
PERCENTAGES = (
    re.compile(r"^INFO: +(\d{1,3})% \("),  # A backup.
    re.compile(r"^progress (\d{1,3})% \("),  # A restore.
    re.compile(r"transferred [\d.]+ \w+ of [\d.]+ \w+ \((\d{1,3})\.\d+%\)"),  # A disk that is copied or mirrored.
    re.compile(r"^ *\d+K[ .,]+(\d{1,3})% "),  # A download.
)
SIZE = r"(\d{1,9}(?:\.\d+)?) ([KMGT]?)i?B"
MEMORY_SENT = re.compile(rf"migration active, transferred {SIZE} of {SIZE} VM-state")


def percent_in(line: str) -> int | None:
    if found := MEMORY_SENT.search(line):
        sent, whole = float(found[1]) * UNITS[found[2]], float(found[3]) * UNITS[found[4]]
        # Memory that the guest changes meanwhile is sent again, so more than the whole may have left.
        return min(int(100 * sent / whole), 99) if whole else None
    return next((int(found[1]) for pattern in PERCENTAGES if (found := pattern.search(line))), None)


@dataclass
class _Log:
    due: float
    lines_read: int = 0
    percent: int | None = None
    reading: "asyncio.Task[None] | None" = None


class TaskProgress:
    """Reads a log only while someone keeps asking, only its new lines, and one at a time on a node."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._logs: dict[str, _Log] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def percent(self, upid: Upid) -> int | None:
        """The last one seen. It never waits for the node."""
        if upid.type not in COPYING_TASKS:
            return None
        now = time.monotonic()
        self._logs = {text: log for text, log in self._logs.items() if log.reading or now < log.due + FORGET_SECONDS}
        log = self._logs.setdefault(upid.text, _Log(due=now + FIRST_READ_SECONDS))
        if now >= log.due and not log.reading:
            log.reading = asyncio.create_task(self._read(upid, log))
        return log.percent

    def close(self) -> None:
        for log in self._logs.values():
            if log.reading:
                log.reading.cancel()

    async def _read(self, upid: Upid, log: _Log) -> None:
        # A job does not depend on its percentage, so a log that cannot be read only goes without one.
        with contextlib.suppress(StewardError):
            async with self._turns[upid.node]:
                lines = await self._api.rows(upid.path("log"), LogLine, {"start": log.lines_read, "limit": 0})
            # For an empty log, Proxmox makes up a line.
            log.lines_read += sum(line.t != "no content" for line in lines)
            newest_first = (percent_in(line.t) for line in reversed(lines))
            log.percent = next((percent for percent in newest_first if percent is not None), log.percent)
        log.due, log.reading = time.monotonic() + READ_GAP_SECONDS, None
