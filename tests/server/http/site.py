"""A running HTTP server, as its callers reach it."""

import asyncio
import json
import os
import re
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness import COMMAND, Assistant


def key_of(name):
    return f"made-up-key-for-the-tests-{name}"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Site(AsyncExitStack):
    def __init__(self, url, toolbox=None):
        super().__init__()
        self.url = url
        self.toolbox = toolbox
        self.http = self._client()

    def _client(self, **options):
        # These servers speak plain HTTP, and loading the system's certificates is slow.
        client = httpx2.AsyncClient(base_url=self.url, trust_env=False, verify=False, timeout=30, **options)
        self.push_async_callback(client.aclose)
        return client

    async def get(self, caller, path):
        return await self.http.get(path, headers=bearer(key_of(caller)))

    async def post(self, caller, path, /, **body):
        return await self.http.post(path, json=body, headers=bearer(key_of(caller)))

    def transport(self, token):
        return streamable_http_client(f"{self.url}/mcp", http_client=self._client(headers=bearer(token)))

    async def mcp(self, caller, era="auto", person=None, token=None):
        transport = self.transport(token or key_of(caller))
        client = Client(transport, mode=era, elicitation_callback=person, validate_tool_results=False)
        await self.enter_async_context(client)
        return Assistant(client, (await client.list_tools()).tools)

    def audit(self):
        return [json.loads(row["entry"]) for row in self.toolbox.store.query("SELECT entry FROM audit")]


@asynccontextmanager
async def process(*arguments, environment=None, command=COMMAND):
    """`pve-steward serve --http` on a free port. The process has the `url` that it announced."""
    started = await asyncio.create_subprocess_exec(
        *command,
        *("serve", "--http", "--port", "0", *arguments),
        env={**os.environ, **(environment or {})},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    line = (await started.stderr.readline()).decode()
    # Read on, or a full pipe would stop the server.
    started.log = asyncio.create_task(started.stderr.read())
    try:
        announced = re.search(r"Serving (\S+)/mcp", line)
        assert announced, line
        started.url = announced[1]
        yield started
    finally:
        if started.returncode is None:
            started.kill()
        await started.wait()
        await started.log
