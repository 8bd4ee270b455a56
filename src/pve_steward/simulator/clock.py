"""One cluster's time, and what is due to happen in it."""

import heapq
import itertools
import time
from collections.abc import Callable

DAY = 86400


class Clock:
    """Runs with real time and can skip ahead. Nothing happens until `run_due` is called."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._event_time: float | None = None

    def now(self) -> float:
        # An event that runs late still sees its own time, so that a chain of them catches up.
        return self._event_time or time.monotonic() + self._offset

    def skip(self, seconds: float) -> None:
        self._offset += seconds

    def after(self, seconds: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now() + seconds, next(self._order), event))

    def run_due(self) -> int:
        """Returns how many events ran."""
        count = 0
        while self._events and self._events[0][0] <= self.now():
            self._event_time, _, event = heapq.heappop(self._events)
            try:
                event()
            finally:
                self._event_time = None
            count += 1
        return count
