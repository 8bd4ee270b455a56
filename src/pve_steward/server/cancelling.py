"""Tells a host's stop button from its timeout, by the reason that comes with a cancellation."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from mcp.server.context import CallNext, ServerRequestContext

from pve_steward.gate.callers import Stop

NOBODY_ASKED = re.compile(r"time[d ]*out|deadline|clos(ed|ing)|disconnect|shut(ting)? ?down", re.IGNORECASE)
A_PERSON_ASKED = re.compile(r"user|interrupt|stop", re.IGNORECASE)
NOTIFICATION_SECONDS = 0.25

Key = tuple[str, str]


class Cancellations:
    """The SDK cancels a call first, and passes the notification on afterwards."""

    def __init__(self) -> None:
        self._reasons: dict[Key, asyncio.Future[str]] = {}

    async def note(self, ctx: ServerRequestContext[Any], call_next: CallNext) -> Any:
        """A middleware."""
        if ctx.method == "notifications/cancelled":
            params = ctx.params or {}
            reason = self._reasons.get(_key(ctx, params.get("requestId")))
            if reason and not reason.done():
                reason.set_result(str(params.get("reason") or ""))
        return await call_next(ctx)

    @contextlib.contextmanager
    def watching(self, context: ServerRequestContext[Any]) -> "Iterator[asyncio.Future[str]]":
        loop, key = asyncio.get_running_loop(), _key(context, context.request_id)
        self._reasons[key] = loop.create_future()
        try:
            yield self._reasons[key]
        finally:
            loop.call_later(NOTIFICATION_SECONDS, self._reasons.pop, key, None)


async def stop_wanted(reason: "asyncio.Future[str]") -> Stop:
    """Without a notification, it was the connection that ended the call."""
    await asyncio.wait([reason], timeout=NOTIFICATION_SECONDS)
    if not reason.done() or NOBODY_ASKED.search(reason.result()):
        return Stop.NOT_WANTED
    return Stop.AT_ONCE if A_PERSON_ASKED.search(reason.result()) else Stop.AFTER_THOSE_BEGUN


def _key(context: ServerRequestContext[Any], request_id: object) -> Key:
    """Each HTTP session counts its requests by itself."""
    session_id = context.request.headers.get("mcp-session-id", "") if context.request else ""
    return session_id, str(request_id)
