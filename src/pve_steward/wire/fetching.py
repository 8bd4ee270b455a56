"""One HTTPS request and its whole answer, directly or through the SSH tunnel."""

import asyncio
import time
from collections.abc import Callable
from functools import cached_property

import httpx2

from pve_steward.config.settings import Target
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.tls import tls_context
from pve_steward.wire.tunnel import Tunnel

MAX_ANSWER_MIB = 128
IDLE_SECONDS = 4  # Proxmox drops a connection after five.


class Fetcher:
    def __init__(self, target: Target, transport: httpx2.AsyncBaseTransport | None) -> None:
        self._target = target
        self._transport = transport
        self.listeners: list[Callable[[httpx2.Request, httpx2.Response | BaseException, float], None]] = []
        """Each is told every request, its answer or failure, and the seconds that it took."""

    @cached_property
    def _http(self) -> httpx2.AsyncBaseTransport:
        # A bare transport: no proxy from the environment, no redirect and no cookie can take our credentials elsewhere.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=IDLE_SECONDS)
        direct = self._transport or httpx2.AsyncHTTPTransport(verify=tls_context(self._target), limits=limits)
        return Tunnel(self._target.ssh, direct) if self._target.ssh and self._target.ssh.tunnel else direct

    async def close(self) -> None:
        if "_http" in self.__dict__:
            await self._http.aclose()

    async def fetch(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
        started = time.monotonic()
        try:
            response = await self._fetch_whole(request, timeout)
        except BaseException as error:
            self._tell_listeners(request, error, started)
            raise
        self._tell_listeners(request, response, started)
        return response

    def _tell_listeners(
        self, request: httpx2.Request, outcome: httpx2.Response | BaseException, started: float
    ) -> None:
        for listener in self.listeners:
            listener(request, outcome, time.monotonic() - started)

    async def _fetch_whole(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
        async with asyncio.timeout(timeout):
            response = await self._http.handle_async_request(request)
            try:
                body = await _read_within_limit(response)
            finally:
                await response.aclose()
        # The body is unpacked by now, so the headers that tell of its packing are left behind.
        headers = {"Content-Type": response.headers.get("content-type", "")}
        return httpx2.Response(response.status_code, headers=headers, content=body, extensions=response.extensions)


async def _read_within_limit(response: httpx2.Response) -> bytes:
    """A caller chooses how much of a log or a list Proxmox sends, and all of it would be held in memory."""
    chunks, size = [], 0
    async for chunk in response.aiter_bytes():
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_ANSWER_MIB << 20:
            message = f"Proxmox's answer is larger than {MAX_ANSWER_MIB} MiB."
            error = ProxmoxError("too_large", message, "Ask for less: fewer lines, a shorter time, or one guest.")
            error.may_have_acted = True
            raise error
    return b"".join(chunks)
