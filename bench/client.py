"""The one MCP client that every server is measured through: JSON-RPC lines over a child's pipes."""

import asyncio
import itertools
import os
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import psutil

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
_LONGEST_LINE = 2**30


class Failed(Exception):
    """A server refused, broke or answered wrongly."""


@dataclass
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str]
    directory: Path

    def whole_environment(self) -> dict[str, str]:
        """Nothing of the caller's own reaches a server: no credentials, no proxy and no .env file."""
        return {"PATH": os.defpath, "HOME": str(self.directory), "PYTHON_DOTENV_DISABLED": "1", **self.environment}


@dataclass
class Client:
    process: asyncio.subprocess.Process
    tools: list[dict[str, Any]] = field(default_factory=list)
    start_seconds: float = 0.0  # from spawning to the first tool list
    _ids: "itertools.count[int]" = field(default_factory=itertools.count)
    _waiting: dict[int, asyncio.Future[dict[str, Any]]] = field(default_factory=dict)

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        number = next(self._ids)
        self._waiting[number] = answered = asyncio.get_running_loop().create_future()
        self.send({"id": number, "method": method, "params": params})
        answer = await answered
        if "error" in answer:
            raise Failed(answer["error"]["message"])
        return answer["result"]

    def send(self, message: dict[str, Any]) -> None:
        self.process.stdin.write(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")

    async def listen(self) -> None:
        while line := await self.process.stdout.readline():
            # Some peers log to standard output.
            with suppress(msgspec.DecodeError):
                message = msgspec.json.decode(line)
                answered = None if "method" in message else self._waiting.pop(message["id"], None)
                if answered and not answered.done():
                    answered.set_result(message)
        for answered in self._waiting.values():
            if not answered.done():
                answered.set_exception(Failed("the server exited"))

    def cpu_seconds(self) -> float:
        times = psutil.Process(self.process.pid).cpu_times()
        return times.user + times.system

    def peak_mib(self) -> float:
        """The highest resident size so far, child processes included. Linux only."""
        server = psutil.Process(self.process.pid)
        statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in (server, *server.children(True))]
        return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses if "VmHWM:" in status) / 1024


@asynccontextmanager
async def spawned(launch: Launch) -> AsyncIterator[asyncio.subprocess.Process]:
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *launch.command,
            env=launch.whole_environment(),
            cwd=launch.directory,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            limit=_LONGEST_LINE,
        )
        try:
            yield process
        except Failed as failure:
            if process.returncode is None:
                raise
            log.seek(0)
            raise Failed(f"{failure}: {log.read()[-400:].decode(errors='replace')}") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            process.stdin.close()
            await process.wait()


async def run_to_end(launch: Launch) -> bytes:
    async with spawned(launch) as process:
        output = await process.stdout.read()
        if await process.wait():
            raise Failed(f"exit status {process.returncode} {output[:200].decode()}")
        return output


@asynccontextmanager
async def connect(launch: Launch) -> AsyncIterator[Client]:
    began = time.perf_counter()
    async with spawned(launch) as process:
        client = Client(process)
        listener = asyncio.create_task(client.listen())
        try:
            await client.request("initialize", HELLO)
            client.send({"method": "notifications/initialized"})
            client.tools = (await client.request("tools/list", {}))["tools"]
            client.start_seconds = time.perf_counter() - began
            yield client
        finally:
            listener.cancel()
