"""Some calls read all backups, volumes or logs of a cluster. They take turns, or their memory would add up."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

from pve_steward.toolkit.registry import Tool

WIDE_CALLS_AT_ONCE = 2


class Turns:
    """Each caller has its own queue for each cluster, so it waits for no other caller and no other cluster."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], asyncio.Semaphore] = {}
        self._open_calls: Counter[tuple[str, str]] = Counter()

    def for_tool(
        self, tool: Tool, arguments: Mapping[str, Any], caller: str, cluster: str
    ) -> AbstractAsyncContextManager[None]:
        is_wide = tool.wide(arguments) if callable(tool.wide) else tool.wide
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
