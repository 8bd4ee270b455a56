"""The HTTPS connection to one cluster. It can write, so only the gate is given it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import httpx2
import msgspec

from pve_steward import __version__
from pve_steward.config.settings import Target
from pve_steward.wire import failures
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.paths import escape, node_of
from pve_steward.wire.recent import RecentAnswers
from pve_steward.wire.tls import tls_context
from pve_steward.wire.tunnel import Tunnel

Params = Mapping[str, Any]

API = "/api2/json"
REQUESTS_PER_NODE = 12
REQUESTS_PER_CLUSTER = 32
MAX_LOCATION = 32_768
MAX_ANSWER_MIB = 128
CONNECT_SECONDS = 4
TICKET_RENEWAL_SECONDS = 3600  # A ticket lasts two hours.
IDLE_SECONDS = 4  # Proxmox drops a connection after five.


class Dialect(NamedTuple):
    """How one product takes a login, and words its errors."""

    token_header: str
    """With {id} and {secret} in their places."""
    ticket_cookie: str
    api_viewer: str
    """The path of the script in which it publishes its API schema."""
    error_in: Callable[[httpx2.Response, str, str], ProxmoxError]
    """From a response other than 200, the path that was asked for, and who asked."""


class _Ticket(msgspec.Struct):
    ticket: str
    CSRFPreventionToken: str = ""
    NeedTFA: int = 0


class _Login(msgspec.Struct):
    data: _Ticket


def encode(params: Params) -> str:
    """Booleans as 1 and 0, a list as a repeated key, and everything percent-encoded."""
    pairs = [
        (name, int(item) if isinstance(item, bool) else item)
        for name, value in params.items()
        if value is not None
        for item in (value if isinstance(value, list) else [value])
    ]
    return urlencode(pairs, quote_via=quote)


class Connection:
    def __init__(self, target: Target, dialect: Dialect, transport: httpx2.AsyncBaseTransport | None = None) -> None:
        self.target = target
        self.dialect = dialect
        self.principal = target.token_id or target.user or ""
        self.request_counts: Counter[tuple[str, str]] = Counter()
        self._transport = transport
        self._address = target.url[0]
        self._cluster_slots = asyncio.Semaphore(REQUESTS_PER_CLUSTER)
        self._node_slots: defaultdict[str | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(REQUESTS_PER_NODE)
        )
        self._reads: dict[tuple[str, str, float | None], _SharedRead] = {}
        self._recent = RecentAnswers()
        self._login_lock = asyncio.Lock()
        self._ticket_headers: dict[str, str] = {}
        self._ticket_time = 0.0
        self._login_failure: ProxmoxError | None = None

    @cached_property
    def _http(self) -> httpx2.AsyncBaseTransport:
        # A bare transport: no proxy from the environment, no redirect and no cookie can take our credentials elsewhere.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=IDLE_SECONDS)
        direct = self._transport or httpx2.AsyncHTTPTransport(verify=tls_context(self.target), limits=limits)
        return Tunnel(self.target.ssh, direct) if self.target.ssh and self.target.ssh.tunnel else direct

    async def read(self, path: str, params: Params, timeout: float | None = None) -> bytes:
        """Identical reads in flight share one request, unless their deadlines differ."""
        key = (path, encode(params), timeout)
        shared = self._reads.get(key)
        if shared is None or shared.task.done():
            shared = self._reads[key] = _SharedRead(asyncio.create_task(self._request("GET", path, params, timeout)))
        shared.waiting += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                shared.task.cancel()
                if self._reads.get(key) is shared:
                    del self._reads[key]
            # An error's traceback holds this frame, and the task holds the error: the whole call would linger.
            del shared

    async def read_recent(self, path: str, params: Params, seconds: float) -> bytes:
        """The same, or the answer to a request that left at most `seconds` ago and after our last change."""
        key, recent = (path, encode(params)), self._recent
        if (body := recent.get(key)) is None:
            until = asyncio.get_running_loop().time() + seconds
            body = await self.read(path, params)
            recent.keep(key, body, until)
        return body

    async def write(self, method: str, path: str, params: Params) -> bytes:
        try:
            # Longer than Proxmox's own 30 seconds between nodes, so that its verdict arrives.
            return await self._request(method, path, params, self.target.timeout * 2)
        finally:
            self.forget_reads()

    def forget_reads(self) -> None:
        """The cluster has changed: no later read may share a request that left before now."""
        self._reads.clear()
        self._recent = RecentAnswers()

    async def download(self, path: str) -> bytes:
        """Without a login, and from any path that the node serves."""
        return (await self._exchange("GET", path, "", {}, self.target.timeout, prefix="")).content

    async def close(self) -> None:
        if "_http" in self.__dict__:
            await self._http.aclose()

    async def _request(self, method: str, path: str, params: Params, timeout: float | None) -> bytes:
        timeout = timeout or self.target.timeout
        async with self._node_slots[node_of(path)], self._cluster_slots:
            credentials = await self._credentials()
            try:
                return (await self._exchange(method, path, encode(params), credentials, timeout)).content
            except ProxmoxError as error:
                # A refused ticket means that nothing was done, and Proxmox may close a kept connection at any time.
                expired = error.code == "auth_failed" and not self.target.token_id
                if not expired and not (error.code == "connection_lost" and method == "GET"):
                    raise
            credentials = await self._credentials(refused=credentials if expired else None)
            return (await self._exchange(method, path, encode(params), credentials, timeout)).content

    async def _credentials(self, refused: dict[str, str] | None = None) -> dict[str, str]:
        if self.target.token_id:
            header = self.dialect.token_header.format(id=self.target.token_id, secret=self.target.token_secret)
            return {"Authorization": header}
        earlier_failure = self._login_failure
        async with self._login_lock:
            if self._login_failure and self._login_failure is not earlier_failure:
                # Those who waited share the verdict: each refusal takes three seconds, and counts towards a ban.
                raise self._login_failure
            if refused is self._ticket_headers or time.time() - self._ticket_time > TICKET_RENEWAL_SECONDS:
                try:
                    self._ticket_headers, self._ticket_time = await self._log_in(), time.time()
                except ProxmoxError as error:
                    error.may_have_acted = False  # The request that needed the ticket never left.
                    self._login_failure = error
                    raise
            return self._ticket_headers

    async def _log_in(self) -> dict[str, str]:
        form = encode({"username": self.target.user, "password": self.target.password})
        response = await self._exchange("POST", "/access/ticket", form, {}, self.target.timeout)
        try:
            login = msgspec.json.decode(response.content, type=_Login, strict=False).data
        except msgspec.DecodeError:
            raise failures.not_proxmox("a login without a ticket") from None
        if login.NeedTFA:
            raise ProxmoxError("auth_failed", f"{self.principal} needs a second factor.", "Use an API token instead.")
        cookie = quote(login.ticket, safe=":@+/=!")
        return {"Cookie": f"{self.dialect.ticket_cookie}={cookie}", "CSRFPreventionToken": login.CSRFPreventionToken}

    async def _exchange(
        self, method: str, path: str, form: str, credentials: dict[str, str], timeout: float, prefix: str = API
    ) -> httpx2.Response:
        """Tries the next address only where the request provably never left; else the next request starts there."""
        headers = {"User-Agent": f"pve-steward/{__version__}", "Accept-Encoding": "gzip", **credentials}
        in_body = method in ("POST", "PUT")
        if in_body:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        location = prefix + escape(path) + (f"?{form}" if form and not in_body else "")
        if len(location) > MAX_LOCATION:
            raise ProxmoxError("too_large", f"A path and its query take at most {MAX_LOCATION} bytes.", "Shorten them.")
        errors = []
        first = self.target.url.index(self._address)
        addresses = self.target.url[first:] + self.target.url[:first]
        for address, following in zip(addresses, [*addresses[1:], addresses[0]], strict=True):
            request = httpx2.Request(
                method,
                address + location,
                headers=headers,
                content=form.encode() if in_body else None,
                extensions={"timeout": {"connect": min(CONNECT_SECONDS, timeout / 2)}},
            )
            try:
                response = await self._send(request, timeout)
            except (httpx2.HTTPError, OSError, ProxmoxError) as cause:
                error = cause if isinstance(cause, ProxmoxError) else failures.from_transport(cause, address, path)
                self.request_counts[method, error.code] += 1
                if error.may_have_acted:
                    # A call for one node that hangs says nothing of the node that forwards it.
                    if error.code == "connection_lost" or not node_of(path):
                        self._address = following
                    raise error from None
                errors.append(error)
                continue
            self._address = address
            self.request_counts[method, str(response.status_code)] += 1
            if response.status_code != 200:
                raise self.dialect.error_in(response, path, self.principal)
            return response
        raise failures.from_every_address(errors)

    async def _send(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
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


class _SharedRead:
    def __init__(self, task: "asyncio.Task[bytes]") -> None:
        self.task = task
        self.waiting = 0
