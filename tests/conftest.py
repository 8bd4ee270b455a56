import asyncio
import gc
import os
import sys
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from mcp import Client

from pve_steward.server.assembly import build_toolbox
from pve_steward.server.mcp_server import build_server
from pve_steward.simulator import presets
from pve_steward.simulator.https import serve
from tests.api_schema import violations
from tests.clock import Clock, run
from tests.harness import Assistant, settings_for
from tests.shared import CHECKS_THAT_ARE_OFF, SHARED
from tests.sshd import sshd  # noqa: F401

WINDOWS_FOLDERS = ("USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA")


def pytest_collection_finish():
    """The modules and tests stay to the end, so the garbage collector need not go through them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs a POSIX system")
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")


def pytest_terminal_summary(terminalreporter):
    if not SHARED.exists():
        terminalreporter.write_line(CHECKS_THAT_ARE_OFF, yellow=True)


@pytest.fixture
def clock():
    """Every async test runs on it. `tests/clock.py` says how it moves."""
    with Clock().installed() as clock:
        yield clock


@pytest.fixture
def anyio_backend(clock):
    return "asyncio", {"loop_factory": clock.new_loop}


@pytest.fixture
def commands_on_the_clock(monkeypatch):
    """For a plain test that runs `pve-steward` in its own process, where the command makes the event loop."""
    monkeypatch.setattr(asyncio, "run", run)


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """Where Python may write no bytecode beside the source, each process that a test starts would compile it anew."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        yield


@pytest.fixture(autouse=True)
def private_home(monkeypatch, tmp_path):
    """No test, and no process that one starts, sees the developer's own cluster, state or browser."""
    monkeypatch.setenv("BROWSER", "no-browser-in-tests")
    for name in list(os.environ):
        if name.startswith(("PROXMOX_", "PVE_STEWARD_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", *WINDOWS_FOLDERS):
        monkeypatch.setenv(name, str(tmp_path / "home" / name.lower()))


@pytest.fixture
def sim():
    """The demo cluster on version 9. `simulator/presets.py` says what is in it."""
    return presets.build("demo")


@pytest.fixture
def witnessed(request):
    """Simulators whose requests must all be simulated, and valid under Proxmox's own schema."""
    simulators = []
    yield simulators
    if request.node.get_closest_marker("invalid_requests") or not (SHARED.exists() or os.environ.get("CI") == "true"):
        return
    for each in simulators:
        assert not each.unsimulated
        sent = {(r.method, r.path, repr(r.params)): r for r in each.requests if not r.path.startswith("/pve-docs")}
        assert not [bad for r in sent.values() for bad in violations(each.version, r.method, r.path, r.params)]


@pytest.fixture
async def connect(tmp_path, witnessed):
    """`await connect(sim, target={...}, person=Person(True), era="legacy", access="read")` gives an Assistant.

    Access is full and approval is by phrase unless said. For several clusters, pass {name: sim} and {name: settings}.
    """
    async with AsyncExitStack() as stack:

        async def connect(sims, target=None, person=None, era="auto", **settings):
            several = isinstance(sims, dict)
            sims, own = (sims, target or {}) if several else ({"lab": sims}, {"lab": target or {}})
            witnessed.extend(sims.values())
            written = settings_for(tmp_path / "state", {name: own.get(name, {}) for name in sims}, **settings)
            toolbox = build_toolbox(written, {name: each.transport() for name, each in sims.items()})
            stack.push_async_callback(toolbox.close)
            client = Client(build_server(toolbox), mode=era, elicitation_callback=person, validate_tool_results=False)
            await stack.enter_async_context(client)
            return Assistant(client, (await client.list_tools()).tools, toolbox)

        yield connect


@pytest.fixture
async def assistant(connect, sim):
    return await connect(sim)


@pytest.fixture
async def https(tmp_path, witnessed):
    """`served = await https(sim)` serves it on loopback. `served.environment` points a process at it."""
    async with AsyncExitStack() as stack:

        async def https(sim):
            witnessed.append(sim)
            directory = tmp_path / f"tls{len(witnessed)}"
            directory.mkdir()
            served = await stack.enter_async_context(serve(sim, directory=directory))
            environment = {
                "PROXMOX_URL": served.url,
                "PROXMOX_TOKEN_ID": presets.TOKEN_ID,
                "PROXMOX_TOKEN_SECRET": presets.TOKEN_SECRET,
                "PROXMOX_FINGERPRINT": served.fingerprint,
                "PVE_STEWARD_STATE_DIR": str(tmp_path / "state"),
            }
            return SimpleNamespace(
                url=served.url,
                port=served.port,
                fingerprint=served.fingerprint,
                ca_file=served.ca_file,
                environment=environment,
            )

        yield https
