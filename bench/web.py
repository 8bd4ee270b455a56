"""A lean HTTP client for servers on loopback. A full one would cost more than the servers that it measures."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import h11
import msgspec

from .client import HELLO, Failed, Launch, spawned

KEY = "a-key-for-this-benchmark-only"
_START_SECONDS = 30


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def listening(launch: Launch, port: int) -> AsyncIterator[None]:
    async with spawned(launch) as process:
        # An access log would fill the pipe.
        drain = asyncio.create_task(process.stdout.read())
        async with asyncio.timeout(_START_SECONDS):
            while not await _accepts(port):
                if process.returncode is not None:
                    raise Failed("the server exited")
                await asyncio.sleep(0.05)
        try:
            yield
        finally:
            drain.cancel()


async def _accepts(port: int) -> bool:
    try:
        async with WebClient(port):
            return True
    except OSError:
        return False


class WebClient:
    """One connection, kept open."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._http = h11.Connection(h11.CLIENT)
        self._headers = {
            "Host": f"127.0.0.1:{port}",
            "Authorization": f"Bearer {KEY}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        self._requests = 0

    async def __aenter__(self) -> Self:
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.close()

    async def post(self, path: str, document: object) -> bytes:
        sent = msgspec.json.encode(document)
        head = h11.Request(
            method="POST", target=path, headers=[*self._headers.items(), ("Content-Length", str(len(sent)))]
        )
        self._writer.write(b"".join(map(self._http.send, (head, h11.Data(sent), h11.EndOfMessage()))))
        status, body = 0, b""
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(65536))
            elif isinstance(event, h11.Response):
                status = event.status_code
                if session := dict(event.headers).get(b"mcp-session-id"):
                    self._headers["Mcp-Session-Id"] = session.decode()
            else:
                body += event.data
        self._http.start_next_cycle()
        if status >= 400:
            raise Failed(f"{status} {body.decode()}")
        return body

    async def begin_session(self) -> None:
        await self.request("initialize", HELLO)
        self._headers["Mcp-Protocol-Version"] = HELLO["protocolVersion"]
        await self.post("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        self._requests += 1
        body = await self.post("/mcp", {"jsonrpc": "2.0", "id": self._requests, "method": method, "params": params})
        # Plain JSON, or the last event of a stream.
        answer = msgspec.json.decode(body if body.startswith(b"{") else body.rpartition(b"\ndata:")[2])
        if "error" in answer:
            raise Failed(answer["error"]["message"])
        return answer["result"]
