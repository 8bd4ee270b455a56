"""The API through SSH, for a node whose port 8006 cannot be reached. TLS is still checked, end to end."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

import httpx2

from pve_steward.config.settings import Ssh
from pve_steward.errors import ErrorCode, StewardError
from pve_steward.wire import ssh
from pve_steward.wire.failures import ProxmoxError

if TYPE_CHECKING:
    import asyncssh

LOOPBACK = "127.0.0.1"

Place = tuple[str, int]


class Tunnel(httpx2.AsyncBaseTransport):
    """Logs in to the host that a request names, and reaches the API on that host's own loopback."""

    def __init__(self, settings: Ssh, inner: httpx2.AsyncBaseTransport) -> None:
        self._settings = settings
        self._inner = inner
        self._forwards: dict[Place, tuple[asyncssh.SSHClientConnection, int]] = {}
        self._locks: defaultdict[Place, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.host
        try:
            async with asyncio.timeout(request.extensions["timeout"]["connect"]):
                local_port = await self._local_port((host, request.url.port or 443))
        except TimeoutError:
            raise httpx2.ConnectTimeout("its SSH server gave no answer in time") from None
        except StewardError as error:
            code: ErrorCode = "ssh_refused" if error.code == "auth_failed" else error.code
            raise ProxmoxError(code, error.message, error.next, error.retry) from None
        request.url = request.url.copy_with(host=LOOPBACK, port=local_port)
        request.extensions = {**request.extensions, "sni_hostname": host}
        try:
            return await self._inner.handle_async_request(request)
        except httpx2.ConnectError as error:
            reason = "SSH works, but the API does not answer behind it (pveproxy, or sshd's AllowTcpForwarding)"
            raise httpx2.ConnectError(reason) from error

    async def aclose(self) -> None:
        await self._inner.aclose()
        for connection, _ in self._forwards.values():
            connection.abort()
            await connection.wait_closed()

    async def _local_port(self, place: Place) -> int:
        async with self._locks[place]:
            if place not in self._forwards or self._forwards[place][0].is_closed():
                host, port = place
                connection = await ssh.connect(self._settings, self._settings.hosts.get(host, host))
                try:
                    listener = await connection.forward_local_port(LOOPBACK, 0, LOOPBACK, port)
                except BaseException:
                    connection.abort()
                    raise
                self._forwards[place] = connection, listener.get_port()
            return self._forwards[place][1]
