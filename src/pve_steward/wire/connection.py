"""The HTTPS connection to one cluster. It can write, so only the gate is given it."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlencode

import httpx2

from pve_steward import __version__
from pve_steward.config.settings import Target
from pve_steward.wire import failures
from pve_steward.wire.dialect import Dialect, Params
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.fetching import Fetcher
from pve_steward.wire.load.deadlines import Progress, current_turn, note_awaited
from pve_steward.wire.load.places import Places
from pve_steward.wire.load.recent import RecentAnswers
from pve_steward.wire.load.workers import VERDICT_SECONDS, Claim, Workers
from pve_steward.wire.login import Login
from pve_steward.wire.paths import escape, node_of

API = "/api2/json"
REQUESTS_PER_NODE = 12
REQUESTS_PER_CLUSTER = 32
MAX_LOCATION = 32_768
CONNECT_SECONDS = 4
QUORUM_SEARCH_GAP_SECONDS = 10


def encode(params: Params) -> str:
    """Booleans as 1 and 0, a list as a repeated key, and everything percent-encoded."""
    pairs = [
        (name, int(item) if isinstance(item, bool) else item)
        for name, value in params.items()
        if value is not None
        for item in (value if isinstance(value, list) else [value])
    ]
    return urlencode(pairs, quote_via=quote)


@dataclass
class _Request:
    method: str
    path: str
    form: str
    timeout: float
    progress: Progress
    claim: Claim | None = None
    """Of a privileged call."""
    answered_by: str = ""


class Connection:
    def __init__(
        self,
        target: Target,
        dialect: Dialect,
        transport: httpx2.AsyncBaseTransport | None = None,
        stuck_work_file: Path | None = None,
        places_folder: Path | None = None,
    ) -> None:
        self.target = target
        self.dialect = dialect
        self.principal = target.token_id or target.user or ""
        self.request_counts: Counter[tuple[str, str]] = Counter()
        self._fetcher = Fetcher(target, transport)
        self.listeners = self._fetcher.listeners
        self._address = target.url[0]
        self._cluster_slots = asyncio.Semaphore(REQUESTS_PER_CLUSTER)
        self._node_slots: defaultdict[str | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(REQUESTS_PER_NODE)
        )
        self._workload = dialect.workload(stuck_work_file)
        self._workers = Workers(self._workload, Places(places_folder), self._find_entry_node)
        self._has_sought_entry_node = False
        self._quorum_lock = asyncio.Lock()
        self._next_quorum_search = 0.0
        self._reads: dict[tuple[str, str, float | None], _SharedRead] = {}
        self._recent = RecentAnswers()
        self._login = Login(target, dialect, self._post_without_login)

    async def read(self, path: str, params: Params, timeout: float | None = None) -> bytes:
        """Identical reads in flight share one request, unless their deadlines differ."""
        key = (path, encode(params), timeout)
        shared = self._reads.get(key)
        if shared is None or shared.task.done():
            request = self._prepare("GET", path, params, timeout or self.target.timeout)
            shared = self._reads[key] = _SharedRead(request, asyncio.create_task(self._read_with_quorum(request)))
        self._line_up(shared.request)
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
        # Longer than Proxmox's own 30 seconds between nodes, so that its verdict arrives.
        request = self._prepare(method, path, params, self.target.timeout * 2)
        self._line_up(request)
        try:
            return await self._in_turn(request)
        finally:
            self.forget_reads()

    def forget_reads(self) -> None:
        """The cluster has changed: no later read may share a request that left before now."""
        self._reads.clear()
        self._recent = RecentAnswers()

    async def download(self, path: str) -> bytes:
        """Without a login, and from any path that the node serves."""
        return (await self._exchange(self._prepare("GET", path, {}, self.target.timeout), {}, prefix="")).content

    async def close(self) -> None:
        await self._workers.close()
        await self._fetcher.close()

    def _prepare(self, method: str, path: str, params: Params, timeout: float) -> _Request:
        progress, work = Progress(), self._workload.work_of(method, path, params)
        return _Request(method, path, encode(params), timeout, progress, Claim(work, progress) if work else None)

    def _line_up(self, request: _Request) -> None:
        """Each survey has a turn of its own in a node's queue, and so has each kind of call outside a survey."""
        note_awaited(request.progress)
        if request.claim:
            self._workers.join(request.claim, current_turn() or (request.method, request.path.rpartition("/")[2]))

    async def _read_with_quorum(self, request: _Request) -> bytes:
        """A node without quorum takes the others for dead, so another address is asked if one has quorum."""
        body = await self._in_turn(request)
        if len(self.target.url) > 1 and self.dialect.casts_doubt_on_quorum(request.path, body):
            asked = request.answered_by
            await self._move_to_quorum(asked)
            if self._address != asked:
                again = Claim(request.claim.work, request.progress) if request.claim else None
                request = replace(request, claim=again)
                self._line_up(request)
                body = await self._in_turn(request)
        self._workload.learn_from(request.path, body)
        self._workers.grant()
        return body

    async def _move_to_quorum(self, doubted: str) -> None:
        async def has_quorum(address: str) -> bool:
            async def read(path: str) -> bytes:
                request = _Request("GET", path, "", min(CONNECT_SECONDS, self.target.timeout), Progress())
                return (await self._exchange(request, await self._login.credentials(), only_to=address)).content

            try:
                return await self.dialect.has_quorum(read)
            except ProxmoxError:
                return False

        async with self._quorum_lock:
            if self._address != doubted or time.monotonic() < self._next_quorum_search:
                return
            candidates = [doubted, *(address for address in self.target.url if address != doubted)]
            verdicts = [asyncio.create_task(has_quorum(address)) for address in candidates]
            try:
                for address, verdict in zip(candidates, verdicts, strict=True):
                    if await verdict:
                        self._move_to(address)
                        break
            finally:
                for verdict in verdicts:
                    verdict.cancel()
            if self._address == doubted:
                self._next_quorum_search = time.monotonic() + QUORUM_SEARCH_GAP_SECONDS
            else:
                self._recent = RecentAnswers()

    def _move_to(self, address: str) -> None:
        if address != self._address:
            self._address = address
            self._workload.entry_node, self._has_sought_entry_node = None, False

    async def _find_entry_node(self) -> None:
        if not self._has_sought_entry_node:
            self._has_sought_entry_node = True
            with suppress(ProxmoxError):
                await self.read(self.dialect.names_entry_node, {})

    async def _in_turn(self, request: _Request) -> bytes:
        try:
            if request.claim:
                async with self._workers.holding(request.claim, request.timeout):
                    body = await self._with_login(request)
            else:
                async with self._node_slots[node_of(request.path)], self._cluster_slots:
                    body = await self._with_login(request)
        except ProxmoxError:
            request.progress.has_ended = True
            raise
        request.progress.has_ended = True
        return body

    async def _with_login(self, request: _Request) -> bytes:
        request.progress.left_at = time.monotonic()
        credentials = await self._login.credentials()
        try:
            return (await self._exchange(request, credentials)).content
        except ProxmoxError as error:
            # A refused ticket means that nothing was done, and Proxmox may close a kept connection at any time.
            expired = error.code == "auth_failed" and not self.target.token_id
            is_passing = error.code == "connection_lost" or isinstance(error, failures.LostRace)
            if not expired and not (is_passing and request.method == "GET"):
                raise
        credentials = await self._login.credentials(refused=credentials if expired else None)
        return (await self._exchange(request, credentials)).content

    async def _post_without_login(self, path: str, params: Params) -> httpx2.Response:
        return await self._exchange(_Request("POST", path, encode(params), self.target.timeout, Progress()), {})

    async def _exchange(
        self, request: _Request, credentials: dict[str, str], prefix: str = API, only_to: str | None = None
    ) -> httpx2.Response:
        """Tries the next address only where the request provably never left; else the next request starts there."""
        method, path, form = request.method, request.path, request.form
        headers = {"User-Agent": f"pve-steward/{__version__}", "Accept-Encoding": "gzip", **credentials}
        in_body = method in ("POST", "PUT")
        if in_body:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        location = prefix + escape(path) + (f"?{form}" if form and not in_body else "")
        if len(location) > MAX_LOCATION:
            raise ProxmoxError("too_large", f"A path and its query take at most {MAX_LOCATION} bytes.", "Shorten them.")
        errors = []
        first = self.target.url.index(self._address)
        addresses = [only_to] if only_to else self.target.url[first:] + self.target.url[:first]
        for address, following in zip(addresses, [*addresses[1:], addresses[0]], strict=True):
            sent = httpx2.Request(
                method,
                address + location,
                headers=headers,
                content=form.encode() if in_body else None,
                extensions={"timeout": {"connect": min(CONNECT_SECONDS, request.timeout / 2)}},
            )
            try:
                response = await self._send(sent, request.timeout, request.claim)
            except (httpx2.HTTPError, OSError, ProxmoxError) as cause:
                error = cause if isinstance(cause, ProxmoxError) else failures.from_transport(cause, address, path)
                self.request_counts[method, error.code] += 1
                if error.may_have_acted:
                    # A call for one node that hangs says nothing of the node that forwards it.
                    if not only_to and (error.code == "connection_lost" or not node_of(path)):
                        self._move_to(following)
                    raise error from None
                errors.append(error)
                continue
            if errors:
                self._move_to(address)
            request.answered_by = address
            self.request_counts[method, str(response.status_code)] += 1
            if response.status_code != 200:
                raise self.dialect.error_in(response, path, self.principal)
            return response
        raise failures.from_every_address(errors)

    async def _send(self, request: httpx2.Request, timeout: float, claim: Claim | None) -> httpx2.Response:
        if claim is None:
            return await self._fetcher.fetch(request, timeout)
        claim.exchange = asyncio.create_task(self._fetcher.fetch(request, max(timeout, VERDICT_SECONDS)))
        if not (await asyncio.wait([claim.exchange], timeout=timeout))[0]:
            raise TimeoutError
        return claim.exchange.result()


class _SharedRead:
    def __init__(self, request: _Request, task: "asyncio.Task[bytes]") -> None:
        self.request = request
        self.task = task
        self.waiting = 0
