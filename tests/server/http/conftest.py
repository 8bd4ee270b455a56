import asyncio
import signal
from contextlib import AsyncExitStack

import pytest

from pve_steward.server.assembly import build_toolbox
from pve_steward.server.http.serving import HttpServer
from tests.harness import settings_for
from tests.server.http.site import Site, key_of


@pytest.fixture
async def serve(tmp_path, witnessed):
    """`await serve(sim, {"ann": {"access": "full"}}, http={...})` listens on loopback. Each client gets a key."""
    async with AsyncExitStack() as stack:

        async def serve(sims, clients, **settings):
            sims = sims if isinstance(sims, dict) else {"lab": sims}
            witnessed.extend(sims.values())
            keyed = {name: {"key": key_of(name), **grant} for name, grant in clients.items()}
            targets = {name: settings.pop(name, {}) for name in sims}
            written = settings_for(tmp_path / "state", targets, clients=keyed, **settings)
            toolbox = build_toolbox(written, {name: each.transport() for name, each in sims.items()})
            server = HttpServer(toolbox, "127.0.0.1", 0)
            serving = asyncio.create_task(server.serve_and_drain())

            async def stop():
                server.handle_exit(signal.SIGTERM, None)
                await serving

            stack.push_async_callback(stop)
            return await stack.enter_async_context(Site(server.url, toolbox))

        yield serve
