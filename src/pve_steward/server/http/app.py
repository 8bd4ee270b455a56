"""The ASGI application. A request passes its address, its key and its caller's limits before anything reads it."""

import asyncio
import logging
import time

from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from pve_steward.errors import StewardError, shorten
from pve_steward.gate.callers import Caller
from pve_steward.server.http import approvals, openapi, rest
from pve_steward.server.http.addresses import Addresses
from pve_steward.server.http.auth import Authenticator
from pve_steward.server.http.limits import Limits
from pve_steward.server.http.metrics import Metrics
from pve_steward.server.http.oauth import METADATA_PATH
from pve_steward.server.http.probes import Readiness
from pve_steward.server.http.responses import Refusal, come_back, error_response, json_response
from pve_steward.server.http.sessions import Sessions
from pve_steward.server.mcp_server import Context, build_server
from pve_steward.server.page import document
from pve_steward.toolkit.toolbox import Toolbox

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz")
INTERRUPTED = StewardError(
    "interrupted", "The server stopped before this call ended.", "list_jobs shows whether a change was sent.", "no"
)


class User(AuthenticatedUser):
    """The SDK ties an older-era session, and sealed request state, to the `client_id` that it finds here."""

    def __init__(self, caller: Caller) -> None:
        super().__init__(AccessToken(token="", client_id=caller.name, scopes=[]))
        self.caller = caller


def _caller_of(context: Context) -> Caller:
    assert context.request is not None
    user: User = context.request.user
    return user.caller


class App:
    def __init__(self, toolbox: Toolbox, addresses: Addresses, authenticator: Authenticator) -> None:
        self._toolbox = toolbox
        self._addresses = addresses
        self._authenticator = authenticator
        self._limits = Limits(toolbox.settings.http)
        self._metrics = Metrics(toolbox)
        self._readiness = Readiness(toolbox.targets)
        self.sessions = Sessions(
            build_server(toolbox, _caller_of),
            # `Addresses` checks Host and Origin, for every route.
            security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False),
            max_request_body_size=self._limits.body_bytes,
        )
        self._mcp = AuthContextMiddleware(self.sessions.handle_request)
        self.is_draining = False
        self.open_calls = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started, status = Request(scope, receive), time.monotonic(), 0

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        # A GET may be an older client's idle stream, which draining must not wait for.
        is_call = request.method != "GET"
        self.open_calls += is_call
        try:
            await self._serve(request, noting_status)
        except StewardError as error:
            await error_response(error)(scope, receive, noting_status)
        except asyncio.CancelledError:
            # Only uvicorn cancels a request, when the time to drain is up. It would answer a bare 500.
            if not status:
                await error_response(INTERRUPTED)(scope, receive, noting_status)
        except ClientDisconnect:
            pass
        finally:
            self.open_calls -= is_call
            if scope["path"] not in PROBES:
                _log_request(request, status, time.monotonic() - started)

    async def _serve(self, request: Request, send: Send) -> None:
        scope, path = request.scope, request.scope["path"].rstrip("/")
        if self.is_draining and path != "/healthz":
            raise come_back("draining", "The server is stopping; this request was not run.", "Send it again.", 5)
        response = await self._public(request, path)
        if response is None:
            caller = await self._authenticator.caller(request.headers.get("authorization", ""))
            scope["user"] = User(caller)
            with self._limits.admit(caller.name, request):
                if path == "/mcp":
                    await self._mcp(scope, request.receive, send)
                    return
                response = await self._private(request, path, caller)
        await response(scope, request.receive, send)

    async def _public(self, request: Request, path: str) -> Response | None:
        # Probes come to whatever address the machine has, and tell nothing.
        if path in PROBES:
            _expect(request, "GET", "HEAD")
            if path == "/readyz":
                await self._readiness.check()
            return json_response({"status": "ok"})
        self._addresses.check(request.headers)
        if request.scope["path"] == document.PATH and self._toolbox.settings.approval_page:
            _expect(request, "GET")
            return document.document("key")
        if self._authenticator.oauth and path in (METADATA_PATH, f"{METADATA_PATH}/mcp"):
            _expect(request, "GET")
            return json_response(self._authenticator.oauth.metadata)
        return None

    async def _private(self, request: Request, path: str, caller: Caller) -> Response:
        match path.split("/")[1:]:
            case ["api", name]:
                _expect(request, "POST")
                return await rest.call_tool(self._toolbox, name, await self._limits.body(request), request, caller)
            case ["openapi.json"]:
                _expect(request, "GET")
                return json_response(openapi.document(self._toolbox.offer(caller), caller.grant.approver))
            case ["metrics"]:
                _expect(request, "GET")
                return await self._metrics.scrape(caller)
            case ["approvals"]:
                _expect(request, "GET")
                return json_response(approvals.pending(self._toolbox.gate, caller))
            case ["approvals", plan_id]:
                _expect(request, "GET")
                return json_response(approvals.progress(self._toolbox, caller, plan_id))
            case ["approvals", plan_id, decision] if decision in approvals.DECISIONS:
                _expect(request, "POST")
                return json_response(await approvals.decide(self._toolbox, caller, plan_id, decision))
        raise StewardError("not_found", "Nothing is served at this path.", "MCP is at /mcp; /openapi.json lists REST.")


def _expect(request: Request, *methods: str) -> None:
    if request.method not in methods:
        error = StewardError("wrong_method", f"This path takes {methods[0]}.", f"Send a {methods[0]} request.")
        raise Refusal(error, {"Allow": ", ".join(methods)})


def _log_request(request: Request, status: int, seconds: float) -> None:
    user = request.scope.get("user")
    fields = {
        "caller": user.caller.name if user else None,
        "peer": request.client.host if request.client else None,
        "method": request.method,
        "path": shorten(request.scope["path"]),
        "status": status,
        "ms": round(seconds * 1000, 1),
    }
    log.info("request", extra={"fields": fields})
