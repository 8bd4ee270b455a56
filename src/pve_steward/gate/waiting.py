"""Waiting for something that can only be seen by looking again."""

import asyncio
import time

SHORTEST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5
PAUSE_PER_SECOND_WAITED = 0.08


class Wait:
    """Look, and `pause` before the next look. The look that begins when the wait `is_over` is the last."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._started = time.monotonic()
        self.is_over = seconds <= 0

    async def pause(self) -> None:
        """Pauses grow, so that what is quick is seen soon and what is slow costs few requests."""
        pause = SHORTEST_PAUSE_SECONDS + self._waited() * PAUSE_PER_SECOND_WAITED
        await asyncio.sleep(min(pause, LONGEST_PAUSE_SECONDS))
        self.is_over = self._waited() >= self._seconds

    def _waited(self) -> float:
        return time.monotonic() - self._started
