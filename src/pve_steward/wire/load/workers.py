"""A node has three workers for privileged calls, and its administrator needs one. We share the other two."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import ExitStack, asynccontextmanager, suppress

import httpx2

from pve_steward.errors import some
from pve_steward.wire.dialect import Work, Workload
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.load.deadlines import SILENT_AFTER_SECONDS, Progress
from pve_steward.wire.load.places import Places

WORKERS_PER_NODE = 2
PROXY_SECONDS = 30
"""Then a node's web server answers 596, while the worker goes on."""
VERDICT_SECONDS = PROXY_SECONDS + 5
OVERRUN_SECONDS = 60
"""How long a worker counts as held after a 596, where nothing will tell us of its end."""
FIND_ENTRY_SECONDS = 1


class Claim:
    """One request's claim on a worker."""

    def __init__(self, work: Work, progress: Progress) -> None:
        self.work = work
        self.progress = progress
        self.node = work.node
        self.turns: list[Hashable] = []
        """One for each party that waits for the answer."""
        self.granted: asyncio.Future[None] | None = None
        self.exchange: asyncio.Task[httpx2.Response] | None = None
        """It stays open after the caller has given up, since the worker stays held too."""
        self.places = ExitStack()
        """Those by which our other processes know of it."""

    @property
    def storage_key(self) -> tuple[str | None, str]:
        return None if self.work.is_shared else self.work.node, self.work.storage


class _Queue:
    """Parties take turns, so that one with thousands of requests delays another's by only one."""

    def __init__(self) -> None:
        self.by_turn: dict[Hashable, deque[Claim]] = {}

    def add(self, turn: Hashable, claim: Claim) -> None:
        self.by_turn.setdefault(turn, deque()).append(claim)

    def first(self) -> Claim | None:
        while self.by_turn:
            turn, claims = next(iter(self.by_turn.items()))
            while claims and claims[0].granted and claims[0].granted.done():
                claims.popleft()
            if claims:
                return claims[0]
            del self.by_turn[turn]
        return None

    def pass_turn(self) -> None:
        turn = next(iter(self.by_turn))
        self.by_turn[turn] = self.by_turn.pop(turn)


class Workers:
    """Until the node that we talk to is known by name, its work is filed under None, and counts against every node."""

    def __init__(self, workload: Workload, places: Places, find_entry_node: Callable[[], Awaitable[None]]) -> None:
        self._workload = workload
        self._places = places
        self._find_entry_node = find_entry_node
        self._queues: defaultdict[str | None, _Queue] = defaultdict(_Queue)
        self._holding: set[Claim] = set()
        self._grants: Counter[str | None] = Counter()
        self._at_storage: dict[Hashable, tuple[Claim, asyncio.Event]] = {}

    def join(self, claim: Claim, turn: Hashable) -> None:
        claim.turns.append(turn)
        if claim.granted and not claim.granted.done():
            self._queues[claim.node].add(turn, claim)

    @asynccontextmanager
    async def holding(self, claim: Claim, patience: float) -> AsyncIterator[None]:
        """Waits as long as the queue moves, and gives up when it has stood still for `patience` seconds."""
        try:
            if claim.work.storage:
                await self._await_storage(claim, patience)
            await self._await_worker(claim, patience)
            await self._await_other_processes(claim, patience)
            yield
        finally:
            if claim.exchange and not claim.exchange.done():
                claim.exchange.add_done_callback(lambda _: self._end(claim))
            else:
                self._end(claim)

    async def close(self) -> None:
        exchanges = [claim.exchange for claim in self._holding if claim.exchange]
        for exchange in exchanges:
            exchange.cancel()
        await asyncio.gather(*exchanges, return_exceptions=True)
        for claim in self._holding:
            claim.places.close()

    async def _await_storage(self, claim: Claim, patience: float) -> None:
        """A storage gets one request at a time, so that it holds only one worker if it hangs."""
        while claim.storage_key in self._at_storage:
            earlier, ended = self._at_storage[claim.storage_key]
            claim.progress.behind = earlier.progress
            if claim.progress.silent_seconds >= patience:
                raise _still_asked(claim.work.storage)
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), patience - claim.progress.silent_seconds)
        self._at_storage[claim.storage_key] = claim, asyncio.Event()
        claim.progress.behind = Progress(left_at=time.monotonic())
        node, storage = claim.storage_key
        try:
            async with asyncio.timeout(patience):
                await self._places.take(f"storage {storage} {node or 'shared'}", lambda: 1, claim.places)
        except TimeoutError:
            raise _still_asked(storage) from None
        claim.progress.behind = None
        self._workload.check(claim.work)

    async def _await_worker(self, claim: Claim, patience: float) -> None:
        claim.node = claim.work.node or self._workload.entry_node
        claim.granted = asyncio.get_running_loop().create_future()
        for turn in claim.turns:
            self._queues[claim.node].add(turn, claim)
        self.grant()
        if claim.node is None and not claim.granted.done():
            await asyncio.wait([claim.granted], timeout=FIND_ENTRY_SECONDS)
            if not claim.granted.done():
                await self._find_entry_node()
        while not claim.granted.done():
            grants = self._grants[claim.node]
            await asyncio.wait([claim.granted], timeout=patience)
            if not claim.granted.done() and grants == self._grants[claim.node]:
                raise self._all_held(claim.node)
        claim.granted.result()

    async def _await_other_processes(self, claim: Claim, patience: float) -> None:
        def not_stuck() -> int:
            return WORKERS_PER_NODE - sum(work.node == claim.node for work in self._workload.stuck())

        try:
            async with asyncio.timeout(patience):
                await self._places.take(f"node {claim.node or ''}", not_stuck, claim.places)
        except TimeoutError:
            raise self._all_held(claim.node) from None

    def grant(self) -> None:
        """Hands out the workers that are free."""
        if (entry := self._workload.entry_node) and None in self._queues:
            for turn, claims in self._queues.pop(None).by_turn.items():
                for claim in claims:
                    claim.node = entry
                    self._queues[entry].add(turn, claim)
        stuck = Counter(work.node for work in self._workload.stuck())
        held = stuck + Counter(claim.node for claim in self._holding)
        waiting = [node for node, queue in self._queues.items() if queue.first()]
        for node in waiting:
            queue = self._queues[node]
            while (first := queue.first()) and first.granted:
                if stuck[node] >= WORKERS_PER_NODE:
                    first.granted.set_exception(self._all_held(node))
                    continue
                if held[node] + _held_unseen(node, held, waiting) >= WORKERS_PER_NODE:
                    break
                held[node] += 1
                self._grants[node] += 1
                self._holding.add(first)
                first.granted.set_result(None)
                queue.pass_turn()

    def _end(self, claim: Claim) -> None:
        exchange, seconds = claim.exchange, claim.progress.silent_seconds
        overruns = exchange is not None and _may_go_on(exchange, seconds)
        if claim.granted:
            claim.granted.cancel()
        if self._at_storage.get(claim.storage_key, (None,))[0] is claim:
            if overruns:
                self._workload.note_stuck(claim.work, seconds)
            elif exchange:
                self._workload.note_answered(claim.work)
            self._at_storage.pop(claim.storage_key)[1].set()
        elif overruns and exchange and not exchange.cancelled() and not exchange.exception():
            asyncio.get_running_loop().call_later(OVERRUN_SECONDS, self._release, claim)
            return
        self._release(claim)

    def _release(self, claim: Claim) -> None:
        claim.places.close()
        self._holding.discard(claim)
        self.grant()

    def _all_held(self, node: str | None) -> ProxmoxError:
        work = [*self._workload.stuck(), *(claim.work for claim in self._holding)]
        storages = sorted({each.storage for each in work if each.storage and each.node == node})
        cause = f"our requests to {some(storages)}" if storages else "our earlier requests"
        message = f"Not sent: {cause} hold two workers of {node or 'a node'} unanswered, and its last is left for you."
        return ProxmoxError("busy", message, "Check that node's load, and its storage with `pvesm status`.", "later")


def _still_asked(storage: str) -> ProxmoxError:
    message = f"Storage {storage} has not answered an earlier request, so no other was sent."
    return ProxmoxError("timeout", message, "Check it with `pvesm status` on its node.", "later")


def _held_unseen(node: str | None, held: Counter[str | None], waiting: list[str | None]) -> int:
    """Workers that may be this node's under another name. One is kept for such work that waits, lest it starve."""
    aliases = [each for each in (*held, *waiting) if (each is None) != (node is None)]
    return max((max(held[each], 1) for each in aliases), default=0)


def _may_go_on(exchange: "asyncio.Task[httpx2.Response]", seconds: float) -> bool:
    """The exchange has ended without a word from the worker. A quick 596 is a broken pipe, which holds none."""
    if exchange.cancelled() or exchange.exception():
        return seconds >= SILENT_AFTER_SECONDS and not _never_left(exchange)
    return exchange.result().status_code == 596 and seconds >= PROXY_SECONDS - 1


def _never_left(exchange: "asyncio.Task[httpx2.Response]") -> bool:
    return not exchange.cancelled() and isinstance(exchange.exception(), httpx2.ConnectError | httpx2.ConnectTimeout)
