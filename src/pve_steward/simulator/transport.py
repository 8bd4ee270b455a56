"""Reaching a simulator in process."""

import asyncio

import httpx2

from .messages import Request
from .server import Server
from .wire import Dropped, Refused, exchange


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, sim: Server, node: str | None) -> None:
        self._sim = sim
        self._node = node

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        sent = Request(request.method, request.url.raw_path.decode(), dict(request.headers), await request.aread())
        try:
            async with asyncio.timeout(request.extensions.get("timeout", {}).get("read")):
                response = await exchange(self._sim, sent, self._node)
        except TimeoutError:
            raise httpx2.ReadTimeout("", request=request) from None
        except Refused:
            raise httpx2.ConnectError("All connection attempts failed", request=request) from None
        except Dropped:
            raise httpx2.RemoteProtocolError(
                "Server disconnected without sending a response.", request=request
            ) from None
        headers, body = response.encode(sent)
        return httpx2.Response(
            response.status,
            headers=headers,
            stream=httpx2.ByteStream(body),
            extensions={"reason_phrase": response.reason.encode(), "http_version": b"HTTP/1.1"},
        )
