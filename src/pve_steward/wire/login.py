"""The headers that say who we are: a token, or a ticket that is renewed as needed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from urllib.parse import quote

import httpx2
import msgspec

from pve_steward.config.settings import Target
from pve_steward.wire import failures
from pve_steward.wire.dialect import Dialect, Params
from pve_steward.wire.failures import ProxmoxError

TICKET_RENEWAL_SECONDS = 3600  # A ticket lasts two hours.


class _Ticket(msgspec.Struct):
    ticket: str
    CSRFPreventionToken: str = ""
    NeedTFA: int = 0


class _Answer(msgspec.Struct):
    data: _Ticket


class Login:
    def __init__(
        self, target: Target, dialect: Dialect, post: Callable[[str, Params], Awaitable[httpx2.Response]]
    ) -> None:
        self._target = target
        self._dialect = dialect
        self._post = post
        self._login_lock = asyncio.Lock()
        self._ticket_headers: dict[str, str] = {}
        self._ticket_time = 0.0
        self._login_failure: ProxmoxError | None = None

    async def credentials(self, refused: dict[str, str] | None = None) -> dict[str, str]:
        if self._target.token_id:
            header = self._dialect.token_header.format(id=self._target.token_id, secret=self._target.token_secret)
            return {"Authorization": header}
        earlier_failure = self._login_failure
        async with self._login_lock:
            if self._login_failure and self._login_failure is not earlier_failure:
                # Those who waited share the verdict: each refusal takes three seconds, and counts towards a ban.
                raise self._login_failure
            if refused is self._ticket_headers or time.time() - self._ticket_time > TICKET_RENEWAL_SECONDS:
                try:
                    self._ticket_headers, self._ticket_time = await self._log_in(), time.time()
                except ProxmoxError as error:
                    error.may_have_acted = False  # The request that needed the ticket never left.
                    self._login_failure = error
                    raise
            return self._ticket_headers

    async def _log_in(self) -> dict[str, str]:
        response = await self._post(
            "/access/ticket", {"username": self._target.user, "password": self._target.password}
        )
        try:
            login = msgspec.json.decode(response.content, type=_Answer, strict=False).data
        except msgspec.DecodeError:
            raise failures.not_proxmox("a login without a ticket") from None
        if login.NeedTFA:
            raise ProxmoxError(
                "auth_failed", f"{self._target.user} needs a second factor.", "Use an API token instead."
            )
        cookie = quote(login.ticket, safe=":@+/=!")
        return {"Cookie": f"{self._dialect.ticket_cookie}={cookie}", "CSRFPreventionToken": login.CSRFPreventionToken}
