"""Serving a simulator over HTTPS on loopback."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import h11

from .certificates import write_certificates
from .messages import Request
from .simulator import Simulator
from .wire import MAX_BODY, Dropped, Refused, exchange

IDLE_SECONDS = 5
REQUESTS_PER_CONNECTION = 100


@dataclass
class Served:
    port: int
    fingerprint: str
    ca_file: Path
    connections: int = 0  # how many were accepted

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"


@asynccontextmanager
async def serve(sim: Simulator, port: int = 0, *, directory: Path, node: str | None = None) -> AsyncIterator[Served]:
    """Answers as `node`, by default the first. New certificates are written to `directory`."""
    certificates = write_certificates(directory)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.node_file)
    conversations: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        served.connections += 1
        task = asyncio.create_task(_converse(sim, node, reader, writer))
        conversations.add(task)
        task.add_done_callback(conversations.discard)

    # asyncio sets TCP_NODELAY itself.
    server = await asyncio.start_server(accept, "127.0.0.1", port, ssl=context, backlog=512)
    served = Served(server.sockets[0].getsockname()[1], certificates.fingerprint, certificates.ca_file)
    try:
        yield served
    finally:
        server.close()
        for task in conversations:
            task.cancel()
        await asyncio.gather(*conversations, return_exceptions=True)


async def _converse(
    sim: Simulator, node: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    connection = h11.Connection(h11.SERVER)
    try:
        with suppress(OSError, h11.RemoteProtocolError, Dropped, Refused):
            for count in range(1, REQUESTS_PER_CONNECTION + 1):
                request = await _read_request(connection, reader)
                if not request:
                    return
                response = await exchange(sim, request, node)
                last = (
                    response.status >= 400
                    or count == REQUESTS_PER_CONNECTION
                    or connection.their_state is h11.MUST_CLOSE
                )
                headers, body = response.encode(request)
                headers.append(("Connection", "close" if last else "Keep-Alive"))
                head = h11.Response(status_code=response.status, reason=response.reason.encode(), headers=headers)
                events = (head, h11.Data(b"" if request.method == "HEAD" else body), h11.EndOfMessage())
                writer.write(b"".join(connection.send(event) or b"" for event in events))
                await writer.drain()
                if last:
                    writer.close()
                    async with asyncio.timeout(IDLE_SECONDS):
                        await writer.wait_closed()
                    return
                connection.start_next_cycle()
    finally:
        writer.transport.abort()


async def _read_request(connection: h11.Connection, reader: asyncio.StreamReader) -> Request | None:
    request = None
    while True:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            async with asyncio.timeout(IDLE_SECONDS):
                connection.receive_data(await reader.read(65536))
        elif isinstance(event, h11.Request):
            headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            request = Request(event.method.decode(), event.target.decode(errors="replace"), headers)
        elif request and isinstance(event, h11.Data):
            # Enough is kept to see that it is too large.
            if len(request.body) <= MAX_BODY:
                request.body += event.data
        else:
            return request if isinstance(event, h11.EndOfMessage) else None
