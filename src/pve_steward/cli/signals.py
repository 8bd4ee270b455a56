"""Ctrl-C and its kin, for a command that has to clean up before it ends."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in STOP_NAMES if hasattr(signal, name)]


class StopSignals:
    def __init__(self) -> None:
        self.received: list[int] = []
        self._task: asyncio.Future[Any] | None = None
        self._must_end = False

    @contextlib.contextmanager
    def heeded(self) -> Iterator[None]:
        """Meanwhile a signal ends the work in `run`, and not the process. One that nohup ignores stays ignored."""
        numbers = [number for number in STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
        earlier = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    async def run(self, work: Awaitable[T]) -> T | None:
        """None if a signal has ended it."""
        task = await self._run(work, must_end=False)
        return None if task.cancelled() else task.result()

    async def run_to_the_end(self, work: Awaitable[None]) -> bool:
        """Only a person who presses Ctrl-C after an earlier signal ends it, and then the answer is False."""
        task = await self._run(work, must_end=True)
        return not task.cancelled() and task.result() is None

    async def _run(self, work: Awaitable[T], *, must_end: bool) -> "asyncio.Future[T]":
        self._must_end = must_end
        self._task = task = asyncio.ensure_future(work)
        if self.received and not must_end:
            task.cancel()
        await asyncio.wait([task])
        return task

    def _receive(self, number: int, _frame: object) -> None:
        insists = number == signal.SIGINT and bool(self.received)
        self.received.append(number)
        if self._task and (insists or not self._must_end):
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
