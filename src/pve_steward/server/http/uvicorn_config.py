"""How Uvicorn is set up, for the shared server and the approval page alike."""

from typing import Any

import uvicorn
from starlette.types import ASGIApp

from pve_steward.server.http.deadlines import ProtocolWithDeadlines


def uvicorn_config(app: ASGIApp, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        http=ProtocolWithDeadlines,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        **options,
    )
