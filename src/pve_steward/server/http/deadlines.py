"""Closes connections whose peer has stopped. Uvicorn times only the pause between two requests."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

REQUEST_SECONDS = 30
"""For a whole request to arrive, headers and body. A peer that sends a byte now and then gains nothing."""
UNREAD_SECONDS = 30
"""For the peer to take an answer that has filled the connection's buffers."""


class ProtocolWithDeadlines(H11Protocol):
    """Neither deadline runs while the server works on a call, or while an event stream is idle."""

    _request_deadline: asyncio.TimerHandle | None = None
    _unread_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_the_request()

    def handle_events(self) -> None:
        super().handle_events()
        self._time_the_request()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread_deadline = self._drop_after(UNREAD_SECONDS)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread_deadline:
            self._unread_deadline.cancel()

    def timeout_keep_alive_handler(self) -> None:
        super().timeout_keep_alive_handler()
        # Closing waits until the last answer is read, which may be never.
        if self.transport.get_write_buffer_size():
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for deadline in (self._request_deadline, self._unread_deadline):
            if deadline:
                deadline.cancel()

    def _time_the_request(self) -> None:
        is_between_requests = self.timeout_keep_alive_task is not None
        is_awaited = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not is_between_requests
        if is_awaited and not self._request_deadline:
            self._request_deadline = self._drop_after(REQUEST_SECONDS)
        elif not is_awaited and self._request_deadline:
            self._request_deadline.cancel()
            self._request_deadline = None

    def _drop_after(self, seconds: float) -> asyncio.TimerHandle:
        return self.loop.call_later(seconds, self.transport.abort)
