"""Serves the local pages on loopback, at the paths that a shared server has for its approvers."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pve_steward.errors import StewardError
from pve_steward.gate.records import PlanRecord
from pve_steward.server.http.responses import error_response, json_response
from pve_steward.server.http.uvicorn_config import uvicorn_config
from pve_steward.server.page.document import PATH, document
from pve_steward.server.page.shown import Pending, in_full, progress_of

if TYPE_CHECKING:
    from pve_steward.server.page.local import LocalPages, Page

LOOPBACK = "127.0.0.1"
CLIENT = "approval page"
AT_A_TERMINAL = "`pve-steward approve` at a terminal lists the plans that wait."


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are for the process, of which this is only a part."""
        yield


class Listener:
    def __init__(self, pages: "LocalPages") -> None:
        self._pages = pages
        self._toolbox = pages.toolbox
        listening = socket.create_server((LOOPBACK, 0))
        self._host = f"{LOOPBACK}:{listening.getsockname()[1]}"
        self.page_url = f"http://{self._host}{PATH}"
        config = uvicorn_config(self, timeout_graceful_shutdown=1)
        self._server = _Server(config)
        self._serving = asyncio.create_task(self._server.serve([listening]))

    async def close(self) -> None:
        self._server.should_exit = True
        await self._serving

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except StewardError as error:
            response = error_response(error)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        self._check_sender(request)
        if (request.method, request.scope["path"]) == ("GET", PATH):
            return document("link")
        secret = request.headers.get("authorization", "").removeprefix("Bearer ")
        route = [request.method, *request.scope["path"].split("/")[1:]]
        page = self._pages.sign_in(secret) if route == ["POST", "sign-in"] else self._pages.page_of_tab(secret)
        if page is None:
            raise StewardError("unauthenticated", "This link was used already, or its plan is over.", AT_A_TERMINAL)
        match route:
            case ["POST", "sign-in"]:
                return json_response({"secret": page.secret})
            case ["GET", "approvals"]:
                return json_response(Pending([in_full(self._plan_of(page))]))
            case ["GET", "approvals", page.plan_id]:
                progress = progress_of(self._plan_of(page), self._toolbox)
                if progress.status not in ("waiting", "approved", "running"):
                    page.next_look_by = 0
                return json_response(progress)
            case ["POST", "approvals", page.plan_id, "start" | "decline" as decision]:
                await self._decide(page, approve=decision == "start")
                return json_response({})
        raise StewardError("not_found", "Nothing is served at this path.", AT_A_TERMINAL)

    def _check_sender(self, request: Request) -> None:
        """Another name for this address is DNS rebinding. Another port of this machine is another site."""
        if request.headers.get("host") != self._host:
            raise StewardError("bad_host", "This page does not answer to that name.", AT_A_TERMINAL)
        if request.headers.get("origin") not in (None, f"http://{self._host}"):
            raise StewardError("bad_origin", "Other pages may not call this one.", AT_A_TERMINAL)

    async def _decide(self, page: "Page", *, approve: bool) -> None:
        self._toolbox.gate.decide(page.plan_id, page.session.caller, CLIENT, approve=approve, at_terminal=True)
        if approve:
            await self._toolbox.jobs.decisions.start_approved(page.plan_id, page.session)

    def _plan_of(self, page: "Page") -> PlanRecord:
        record = self._toolbox.records.plan(page.plan_id)
        assert record, "a plan is kept for longer than its page"
        return record
