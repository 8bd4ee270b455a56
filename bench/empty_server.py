"""A server with no tools on the SDK that we use: the yardstick for start-up."""

import asyncio

from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import ListToolsResult


async def list_tools(context: object, params: object) -> ListToolsResult:
    return ListToolsResult(tools=[])


async def main() -> None:
    server = Server("empty", on_list_tools=list_tools)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
