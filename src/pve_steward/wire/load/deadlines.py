"""A deadline for many reads, which tells a subject that is silent from one whose turn did not come."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pve_steward.errors import StewardError

SILENT_AFTER_SECONDS = 4
"""A request that left less long ago says nothing against its subject."""


@dataclass(eq=False)
class Progress:
    """How far one request has come."""

    left_at: float | None = None
    has_ended: bool = False
    behind: "Progress | None" = None
    """An earlier request to the same storage, whose answer it waits for."""

    @property
    def silent_seconds(self) -> float:
        left_at = self.behind.left_at if self.behind else self.left_at
        return 0 if left_at is None else time.monotonic() - left_at


_turn: ContextVar[object] = ContextVar("turn", default=None)
_awaited: ContextVar[tuple[list[Progress], ...]] = ContextVar("awaited", default=())
"""For each deadline that applies to the running task, the requests made under it."""


@contextmanager
def taking_turn(party: object) -> Iterator[None]:
    """All requests of one party share one turn in a node's queue, however many they are."""
    outer = _turn.set(_turn.get() or party)
    try:
        yield
    finally:
        _turn.reset(outer)


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._started = asyncio.get_running_loop().time()

    @asynccontextmanager
    async def applied(self) -> AsyncIterator[None]:
        """To the reads of one subject. Raises `timeout` if that is silent, and `busy` if it was not asked in time."""
        requests: list[Progress] = []
        outer = _awaited.set((*_awaited.get(), requests))
        try:
            async with asyncio.timeout_at(self._started + self.seconds):
                with taking_turn(self):
                    yield
        except TimeoutError:
            raise self._missed([each for each in requests if not each.has_ended]) from None
        finally:
            _awaited.reset(outer)

    def _missed(self, unanswered: list[Progress]) -> StewardError:
        fair_chance = min(SILENT_AFTER_SECONDS, self.seconds / 2)
        if unanswered and all(each.silent_seconds < fair_chance for each in unanswered):
            message = f"Not reached in {self.seconds:.3g} s, behind our other requests to that node."
            return StewardError("busy", message, "Ask again, or about less.", "later")
        message = f"No answer in {self.seconds:.3g} s."
        return StewardError("timeout", message, "Check the node's load and its storage.", "later")


def note_awaited(request: Progress) -> None:
    for requests in _awaited.get():
        requests.append(request)


def current_turn() -> object:
    return _turn.get()
