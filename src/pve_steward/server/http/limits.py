"""Each caller's share of the server. Past it, a request is refused at once; nothing waits in a queue."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.requests import Request

from pve_steward.config.settings import Http
from pve_steward.errors import StewardError
from pve_steward.server.http.responses import come_back


@dataclass
class _Share:
    """A token bucket that holds a minute's worth of requests."""

    left: float
    counted_at: float
    in_flight: int = 0


class Limits:
    def __init__(self, settings: Http) -> None:
        self._settings = settings
        self._shares: dict[str, _Share] = {}
        self.body_bytes = settings.max_body_kib * 1024

    @contextmanager
    def admit(self, caller: str, request: Request) -> Iterator[None]:
        rate, most, now = self._settings.requests_per_minute, self._settings.max_in_flight, time.monotonic()
        share = self._shares.setdefault(caller, _Share(rate, now))
        share.left, share.counted_at = min(rate, share.left + (now - share.counted_at) * rate / 60), now
        if share.left < 1:
            seconds = math.ceil((1 - share.left) * 60 / rate)
            raise come_back("too_many_requests", f"You may send {rate} requests a minute.", "Slow down.", seconds)
        if share.in_flight >= most:
            raise come_back("too_many_requests", f"You may have {most} requests open at once.", "Let one end.", 1)
        share.left -= 1
        self._check_size(int(request.headers.get("content-length", 0)))
        share.in_flight += 1
        try:
            yield
        finally:
            share.in_flight -= 1

    async def body(self, request: Request) -> bytearray:
        """A chunked body declares no length, so it is counted as it comes."""
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self.body_bytes:
            raise StewardError("too_large", f"A body takes at most {self._settings.max_body_kib} KiB.", "Send less.")
