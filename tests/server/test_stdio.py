"""The server on standard input and output."""

import asyncio
import json
import os

from tests.harness import COMMAND


async def test_standard_output_holds_only_the_protocol_even_when_the_settings_are_wrong():
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "list_guests"}},
    ]
    pipe = asyncio.subprocess.PIPE
    env = os.environ | {"PROXMOX_URL": "not an address"}
    process = await asyncio.create_subprocess_exec(*COMMAND, env=env, stdin=pipe, stdout=pipe, stderr=pipe)
    process.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages).encode())
    greeting, answer = [json.loads(await process.stdout.readline())["result"] for _ in range(2)]
    rest, log = await process.communicate(b"")
    assert (answer["isError"], rest, bool(log)) == (True, b"", True)
    assert "logging" not in greeting["capabilities"]
