"""Some calls read all backups, volumes or logs of a cluster. They take turns, or their memory would add up."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

WIDE_CALLS_AT_ONCE = 2
WIDE_TOOLS = frozenset(
    [
        "analyze_backups",
        "check_health",
        "delete_guests",
        "delete_snapshots",
        "delete_volumes",
        "list_backups",
        "list_snapshots",
        "list_volumes",
        "prune_backups",
        "read_logs",
    ]
)
WIDE_PATH = re.compile(r"/(content|prunebackups|resources|tasks|log|syslog|journal|report)\b")


class Turns:
    """Each caller has its own queue for each cluster, so it waits for no other caller and no other cluster."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], asyncio.Semaphore] = {}
        self._open_calls: Counter[tuple[str, str]] = Counter()

    def for_tool(self, tool: str, path: str, caller: str, cluster: str) -> AbstractAsyncContextManager[None]:
        is_wide = tool in WIDE_TOOLS or (tool == "read_api" and WIDE_PATH.search(path))
        return self.take(caller, cluster) if is_wide else nullcontext()

    @asynccontextmanager
    async def take(self, caller: str, cluster: str) -> AsyncIterator[None]:
        key = (caller, cluster)
        queue = self._queues.setdefault(key, asyncio.Semaphore(WIDE_CALLS_AT_ONCE))
        self._open_calls[key] += 1
        try:
            async with queue:
                yield
        finally:
            self._open_calls[key] -= 1
            if not self._open_calls[key]:
                del self._open_calls[key], self._queues[key]
