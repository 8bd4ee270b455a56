"""The calls that one server is sent for one job, and what they cost."""

import asyncio
from dataclasses import dataclass
from typing import Any

from pve_steward.simulator import Simulator

from . import tokens
from .client import Client, Failed
from .cluster import Cluster

CALLS_AT_ONCE = 16


@dataclass
class Call:
    tool: str
    arguments: dict[str, Any]
    answer: str

    def __str__(self) -> str:
        return f"{self.tool}{tokens.minified(self.arguments)}\n{self.answer}"


class Conversation:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self.calls: list[Call] = []
        self._client = client
        self.cluster = cluster
        self._slots = asyncio.Semaphore(CALLS_AT_ONCE)

    async def call(self, tool: str, /, **arguments: Any) -> str:
        """The result's text. Structured content repeats it, and a host shows the model only one of the two."""
        async with self._slots:
            result = await self._client.request("tools/call", {"name": tool, "arguments": arguments})
        text = "\n".join(block["text"] for block in result["content"])
        self.calls.append(Call(tool, arguments, text))
        if result.get("isError"):
            raise Failed(f"{tool}: {text}")
        return text

    async def tasks_ended(self) -> None:
        """Waits at no cost, so that a server without a tool for waiting never has to ask twice."""
        while self.cluster.ask(_is_busy):
            await asyncio.sleep(0.02)

    def tokens(self) -> int:
        return sum(tokens.count(str(call)) for call in self.calls)


def _is_busy(sim: Simulator) -> bool:
    return bool(sim.tasks.running())
