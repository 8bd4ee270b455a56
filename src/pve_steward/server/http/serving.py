"""Listens, serves, and on a signal lets calls and jobs finish."""

import logging
import math
import socket
import time
from types import FrameType

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from pve_steward.config.settings import Http, Settings, lowest_access
from pve_steward.config.typed import bad_config
from pve_steward.server.http.addresses import Addresses, is_loopback
from pve_steward.server.http.app import App
from pve_steward.server.http.auth import Authenticator
from pve_steward.server.http.uvicorn_config import uvicorn_config
from pve_steward.server.page import document
from pve_steward.toolkit.toolbox import Toolbox

log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75
"""Longer than clients and proxies keep an idle connection, so that none sends into one that is closing."""
CLOSE_STREAMS_SECONDS = 2

DRAIN_SECONDS = 30


class HttpServer(uvicorn.Server):
    def __init__(self, toolbox: Toolbox, host: str, port: int, *, demo: bool = False) -> None:
        """Raises on bad settings: a shared server that cannot work must not look as if it did."""
        if toolbox.problem:
            raise toolbox.problem
        settings, host = toolbox.settings, host.strip("[] ")
        if demo and not is_loopback(host):
            raise bad_config("The demo asks for no key, so it is served on loopback only.", "Leave out --host.")
        addresses = Addresses(settings.http, host)
        self._toolbox = toolbox
        self._app = App(toolbox, addresses, Authenticator(settings, open_to_all=demo))
        self._stop_by = math.inf
        super().__init__(_config(_with_cors(self._app, addresses.origins), settings.http))
        self._listener = _listen(host, port)
        scheme = "https" if self.config.is_ssl else "http"
        name = f"[{host}]" if ":" in host else host
        self.url = f"{scheme}://{name}:{self._listener.getsockname()[1]}"
        if settings.approval_page and any(grant.approver for grant in settings.grants().values()):
            toolbox.jobs.decisions.approvers_page = _page_address(settings.http, host, self.url)
        _warn_of_surprises(settings, host)

    async def serve_and_drain(self) -> None:
        try:
            async with self._app.sessions.run():
                log.info("Serving %s/mcp", self.url)
                await self.serve([self._listener])
        finally:
            await self._toolbox.close(self._seconds_left() if self._app.is_draining else 0)
        log.info("Stopped")

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own would cut every event stream at once, and with it the calls that answer on one."""
        self._stop_by = time.monotonic() + (0 if self._app.is_draining else DRAIN_SECONDS)
        self._app.is_draining = True

    async def on_tick(self, counter: int) -> bool:
        self.should_exit = self._app.is_draining and not (self._app.open_calls and self._seconds_left())
        return await super().on_tick(counter)

    def _seconds_left(self) -> float:
        return max(0, self._stop_by - time.monotonic())


def _page_address(settings: Http, host: str, listening_at: str) -> str:
    if settings.url:
        return settings.url.strip().rstrip("/") + document.PATH
    return f"{document.PATH} on this server" if host in ("0.0.0.0", "::") else listening_at + document.PATH


def _with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    if not origins:
        return app
    shown = ["Mcp-Session-Id", "WWW-Authenticate", "Retry-After"]
    return CORSMiddleware(app, origins, ["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=shown)


def _config(app: ASGIApp, settings: Http) -> uvicorn.Config:
    if settings.key_file and not settings.cert_file:
        raise bad_config("`http.key_file` is set without its certificate.", "Set `cert_file` under [http].")
    config = uvicorn_config(
        app,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=CLOSE_STREAMS_SECONDS,
        ssl_certfile=settings.cert_file,
        ssl_keyfile=settings.key_file,
    )
    try:
        config.load()
    except OSError as error:
        next = "`cert_file` and `key_file` under [http] name a PEM certificate and its unencrypted key."
        raise bad_config(f"Cannot use the certificate {settings.cert_file}: {error.strerror}.", next) from None
    return config


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise bad_config(f"Cannot listen: {error.strerror}.", "Choose another --port or --host.") from None
    # Connections inherit this. Without it, an answer written in two parts waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _warn_of_surprises(settings: Settings, host: str) -> None:
    if not is_loopback(host) and not settings.http.cert_file:
        log.warning("Keys cross the network in clear. Set `cert_file` under [http], or put a TLS proxy in front.")
    for where, grant in settings.grants().items():
        if lowest_access(grant.access, settings.access) != grant.access:
            log.warning("`%s` gets only %s: the server's own `access` limits every caller.", where, settings.access)
