"""Proxmox's tasks: their IDs, their verdicts, and following them to their end."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from dataclasses import dataclass

from msgspec import Struct

from pve_steward.errors import StewardError, abridge
from pve_steward.pve.client.failures import from_text, without_arguments
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.numbers import Timestamp, whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader, recover_utf8

UPID = re.compile(r"UPID:([\w.-]+):[0-9A-F]{8}:[0-9A-F]{8,9}:([0-9A-F]{8}):([^:/\s]+):([^:/\s]*):([^:/\s]+):", re.ASCII)
POLL_GAP_SECONDS = 0.05
SILENT_NODE_SECONDS = 120
TELLING_LINE = re.compile(r"error|fail|unable|can't|cannot|warn", re.IGNORECASE)


class Upid(Struct, frozen=True):
    text: str
    node: str
    started: int
    type: str
    id: str
    user: str

    def path(self, *segments: str) -> str:
        return api_path("nodes", self.node, "tasks", self.text, *segments)


def parse_upid(value: object) -> Upid | None:
    found = UPID.fullmatch(value) if isinstance(value, str) else None
    return Upid(found[0], found[1], int(found[2], 16), found[3], found[4], found[5]) if found else None


def succeeded(verdict: str) -> bool:
    return verdict == "OK" or re.fullmatch(r"WARNINGS: \d+", verdict) is not None


class Task(Struct):
    """A row of a task list."""

    upid: str
    node: str = ""
    type: str = ""
    id: str | None = None
    user: str = ""
    tokenid: str | None = None
    starttime: Timestamp = 0
    endtime: Timestamp | None = None
    status: str | None = None

    @property
    def verdict(self) -> str | None:
        """None while it runs."""
        return without_arguments(self.status) if self.status and self.status != "RUNNING" else None

    @property
    def failed(self) -> bool:
        return self.verdict is not None and not succeeded(self.verdict)

    @property
    def owner(self) -> str:
        return f"{self.user}!{self.tokenid}" if self.tokenid else self.user

    @property
    def vmid(self) -> int | None:
        return whole((self.id or "").partition("@")[0])


class _Status(Struct):
    status: str
    exitstatus: str | None = None


class LogLine(Struct):
    n: int = 0
    t: str = ""


async def read_verdict(api: Reader, upid: Upid) -> str | None:
    status = await api.get(upid.path("status"), _Status)
    return without_arguments(status.exitstatus or "unexpected status") if status.status == "stopped" else None


async def read_log(api: Reader, upid: Upid) -> list[str]:
    return [recover_utf8(line.t) for line in await api.rows(upid.path("log"), LogLine, {"limit": 0})]


async def telling_lines(api: Reader, upid: Upid) -> list[str]:
    """The last log lines that explain a failure or a warning; the verdict is often just `job errors`."""
    try:
        log = [line for line in await read_log(api, upid) if line.strip() and not line.startswith("TASK ")]
    except StewardError:
        return []
    telling = [line for line in log if TELLING_LINE.search(line)][-4:] or log[-2:]
    return [abridge(without_arguments(line)) for line in telling]


async def task_error(api: Reader, upid: Upid, verdict: str) -> ProxmoxError:
    lines = [line for line in await telling_lines(api, upid) if line not in verdict]
    error = from_text(verdict, "task_failed")
    # A verdict such as `migration aborted` leaves the cause to the log.
    if error.code == "task_failed" and any(from_text(line).code == "no_quorum" for line in lines):
        error = from_text(f"The node has no quorum: {verdict}")
    elif error.code == "task_failed" and lines and (cause := from_text(lines[-1])).code == "busy":
        error.code, error.retry, error.next = cause.code, cause.retry, cause.next
    # A step's detail is cut in the middle, where the end of a long verdict would lie.
    error.message = abridge(error.message, 400) + (f" (log: {' | '.join(lines)})" if lines else "")
    return error


@dataclass
class _Watched:
    upid: Upid
    verdict: "asyncio.Future[str]"
    since: float
    heard: float


class TaskWatcher:
    """Follows tasks with one loop per node, so that the polls a node gets do not grow with its tasks."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._watched: defaultdict[str, list[_Watched]] = defaultdict(list)
        self._arrivals: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._loops: dict[str, asyncio.Task[None]] = {}

    async def verdict(self, upid: Upid) -> str:
        now = time.monotonic()
        watched = _Watched(upid, asyncio.get_running_loop().create_future(), since=now, heard=now)
        self._watched[upid.node].append(watched)
        self._arrivals[upid.node].set()
        if upid.node not in self._loops or self._loops[upid.node].done():
            self._loops[upid.node] = asyncio.create_task(self._watch(upid.node))
        try:
            return await watched.verdict
        finally:
            self._watched[upid.node].remove(watched)

    def close(self) -> None:
        for loop in self._loops.values():
            loop.cancel()

    async def _watch(self, node: str) -> None:
        while open_tasks := [task for task in self._watched[node] if not task.verdict.done()]:
            self._arrivals[node].clear()
            await self._poll(node, open_tasks)
            await asyncio.sleep(POLL_GAP_SECONDS)
            youngest = time.monotonic() - max(task.since for task in open_tasks)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(youngest * 0.05, 5)):
                    await self._arrivals[node].wait()

    async def _poll(self, node: str, tasks: list[_Watched]) -> None:
        listed: dict[str, Task] = {}
        if len(tasks) > 1:
            params = {"source": "all", "since": min(task.upid.started for task in tasks), "limit": 4 * len(tasks) + 20}
            with contextlib.suppress(StewardError):
                listed = {row.upid: row for row in await self._api.rows(api_path("nodes", node, "tasks"), Task, params)}
        await asyncio.gather(*(self._update(task, listed.get(task.upid.text)) for task in tasks))

    async def _update(self, task: _Watched, row: Task | None) -> None:
        try:
            verdict = row.verdict if row else await read_verdict(self._api, task.upid)
        except StewardError as error:
            hopeless = error.retry != "later" or time.monotonic() - task.heard > SILENT_NODE_SECONDS
            if hopeless and not task.verdict.done():
                task.verdict.set_exception(error)
            return
        task.heard = time.monotonic()
        if verdict is not None and not task.verdict.done():
            task.verdict.set_result(verdict)
