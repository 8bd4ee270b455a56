"""Serves one client over standard input and output."""

import logging

from mcp.server.stdio import stdio_server

from pve_steward.server.mcp_server import build_server
from pve_steward.toolkit.toolbox import Toolbox

DRAIN_SECONDS = 30


async def serve_stdio(toolbox: Toolbox) -> None:
    if toolbox.problem:
        logging.getLogger(__name__).warning("%s %s", toolbox.problem.message, toolbox.problem.next)
    server = build_server(toolbox)
    try:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    finally:
        await toolbox.close(DRAIN_SECONDS)
