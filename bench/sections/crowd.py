"""Many HTTP clients at once."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any

from ..client import Failed, Launch
from ..cluster import SIZES, simulated
from ..options import Options
from ..report import Report
from ..servers import US, launch_with_config
from ..web import KEY, WebClient, free_port, listening

CLIENTS, SECONDS, FACTOR = 50, 4, 2
RIVAL = "proxmox-mcp-plus"


async def measure(report: Report, options: Options) -> None:
    rival = next((peer for peer in options.peers if peer.name == RIVAL), None)
    results = {}
    with simulated(SIZES["small"]) as cluster:
        port = free_port()
        with launch_with_config(cluster, "serve", "--http", "--port", str(port)) as launch:
            results[US] = await _load(launch, port, "list_guests", {"type": "vm"})
        if rival:
            port = free_port()
            settings = {"MCP_TRANSPORT": "STREAMABLE", "MCP_HOST": "127.0.0.1", "MCP_PORT": str(port)}
            with rival.launch(cluster, **settings, MCP_API_KEY=KEY) as launch:
                results[RIVAL] = await _load(launch, port, "get_vms", {})
    rate, errors = results[US]
    ratio = rate / results[RIVAL][0] if rival else None
    measured = f"{rate:.0f} calls a second, {errors} errors" + (f"; {ratio:.2f} times" if ratio else "")
    goal = f"≥ {FACTOR} times ProxmoxMCP-Plus, no error"
    report.goal(f"{CLIENTS} HTTP clients", goal, measured, ratio and ratio >= FACTOR and not errors)
    report.table(
        f"{CLIENTS} HTTP clients",
        f"Each has its own session, and lists the small cluster's VMs again and again for {SECONDS} s. "
        "We send one request for identical reads that are under way at once, which this load makes the most of.",
        ("Server", "Calls a second", "Errors"),
        [(name, round(rate), errors) for name, (rate, errors) in results.items()],
    )


async def _load(launch: Launch, port: int, tool: str, arguments: dict[str, Any]) -> tuple[float, int]:
    answered = errors = 0

    async def keep_calling(client: WebClient) -> None:
        nonlocal answered, errors
        while time.perf_counter() < began + SECONDS:
            try:
                result = await client.request("tools/call", {"name": tool, "arguments": arguments})
                is_right = not result.get("isError") and "nextcloud" in result["content"][0]["text"]
            except Failed:
                is_right = False
            answered, errors = answered + is_right, errors + (not is_right)

    async with listening(launch, port), AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(WebClient(port)) for _ in range(CLIENTS)]
        await asyncio.gather(*(client.begin_session() for client in clients))
        await clients[0].request("tools/call", {"name": tool, "arguments": arguments})
        began = time.perf_counter()
        await asyncio.gather(*map(keep_calling, clients))
        return answered / (time.perf_counter() - began), errors
