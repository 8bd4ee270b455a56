"""Answers of the last seconds, for the calls of one script or one burst. No plan or recheck ever sees them."""

import asyncio
from collections.abc import Hashable

MAX_BYTES = 8 << 20


class RecentAnswers:
    def __init__(self) -> None:
        self._bodies: dict[Hashable, bytes] = {}
        self._size = 0

    def get(self, key: Hashable) -> bytes | None:
        return self._bodies.get(key)

    def keep(self, key: Hashable, body: bytes, until: float) -> None:
        """`until` is on the event loop's clock."""
        if key not in self._bodies and self._size + len(body) <= MAX_BYTES:
            self._bodies[key] = body
            self._size += len(body)
            asyncio.get_running_loop().call_at(until, self._drop, key)

    def _drop(self, key: Hashable) -> None:
        self._size -= len(self._bodies.pop(key))
