"""`pve-steward serve` as an administrator runs it."""

import asyncio
import json
import math
import re
import socket
import ssl
import sys

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from pve_steward.cli.main import main
from pve_steward.errors import StewardError
from pve_steward.server.assembly import open_toolbox
from pve_steward.server.http.serving import HttpServer
from pve_steward.simulator import Fault, presets
from tests.clock import skip, until
from tests.harness import COMMAND
from tests.server.http.site import Site, bearer, key_of, process

TARGET = '[targets.lab]\nurl = "lab.invalid"\ntoken_id = "a@pve!b"\ntoken_secret = "made-up-secret"\n'
ANN = f'[clients.ann]\nkey = "{key_of("ann")}"\n'
OAUTH = '[oauth]\nissuer = "https://id.example"\n'


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "config.toml").write_text(text)
        return {"PVE_STEWARD_CONFIG": str(tmp_path / "config.toml")}

    return config


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ("", "only to callers who authenticate"),
        ("[clients.ann]", "has no key"),
        ('[clients.ann]\nkey_env = "UNSET"', "is not set"),
        ('[clients.ann]\nkey = "hunter2"', "24 or more"),
        (f'[clients.ann]\nkey_hash = "{key_of("ann")}"', "not a SHA-256 hash"),
        (ANN + ANN.replace("clients.ann", "clients.bob"), "the same key"),
        (ANN + 'acess = "full"', "Did you mean access"),
        (ANN + 'targets = ["lob"]', "Did you mean lab"),
        (ANN + 'tools = ["snapshot"]', "In `clients.ann`"),
        (ANN + 'protect = { guests = ["-100"] }', "clients.ann.protect"),
        (ANN + 'approver = true\nallow = { guests = ["100"] }', "is an approver"),
        (ANN + '[http]\nallowed_hosts = ["*"]', "does not name one host"),
        (ANN + '[http]\ncert_file = "absent.pem"', "Cannot use the certificate"),
        (OAUTH + "[oauth.grants.x]", "address at which clients reach"),
        (OAUTH + '[oauth.grants.x]\ntargets = ["y"]', "oauth.grants.x.targets"),
        ('[http]\nurl = "https://a.example"\n' + OAUTH.replace("https", "http") + "[oauth.grants.x]", "oauth.issuer"),
    ],
)
def test_bad_settings_stop_the_server_with_their_cause(config, written, says):
    with pytest.raises(StewardError, match=re.escape(says)) as refusal:
        HttpServer(open_toolbox(environment=config(TARGET + written)), "127.0.0.1", 0)
    assert key_of("ann") not in refusal.value.message


def test_other_commands_need_no_clients_key(config):
    assert open_toolbox(environment=config(TARGET + '[clients.ann]\nkey_env = "UNSET"')).problem is None


def test_the_demo_is_served_on_loopback_only_and_a_taken_port_is_named():
    toolbox = open_toolbox(demo=True)
    with pytest.raises(StewardError, match="loopback only"):
        HttpServer(toolbox, "0.0.0.0", 0, demo=True)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(StewardError, match="Cannot listen"):
        HttpServer(toolbox, *taken.getsockname(), demo=True)


async def test_without_http_it_serves_stdio():
    command = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "--demo", "serve"])
    async with Client(command) as client:
        assert (await client.call_tool("get_guest", {"guest": "100"})).structured_content["name"] == "web"


async def test_a_new_key_works_over_tls(https, sim, config):
    served = await https(sim)
    key, hash_line = re.findall(r"^(?:pves_|key_hash).*", CliRunner().invoke(main, ["key"]).output, re.MULTILINE)
    written = f"[http]\ncert_file = '{served.ca_file.with_name('pve-ssl.pem')}'\n[clients.ann]\n{hash_line}"
    trust = ssl.create_default_context(cafile=served.ca_file)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    async with (
        process(environment=served.environment | config(written)) as server,
        httpx2.AsyncClient(base_url=server.url, verify=trust, trust_env=False) as client,
    ):
        assert server.url.startswith("https://127.0.0.1:")
        assert (await client.post("/api/list_guests", headers=bearer(key))).json()["total"] == len(sim.guests)
        assert (await client.post("/api/list_guests", headers=bearer(hash_line.split('"')[1]))).status_code == 401


async def test_sigterm_lets_calls_and_jobs_finish_and_the_json_log_tells_of_them(https, sim, config):
    written = 'access = "full"\nconfirm = "destructive"\n[clients.ann]\nkey_env = "ANN"\naccess = "full"'
    environment = (await https(sim)).environment | config(written) | {"ANN": key_of("ann") + "\n"}
    sim.faults.append(slow := Fault(method="POST", delay=10))
    async with process("--log-format", "json", environment=environment) as server, Site(server.url) as site:
        await site.get("ann", f"/{key_of('ann')}")
        old, new = await site.mcp("ann", "legacy"), await site.mcp("ann")
        calls = asyncio.gather(
            old.call("power_guests", guests="web", action="stop"), new.call("power_guests", guests="dns", action="stop")
        )
        await until(lambda: slow.hits >= 2)
        left = await site.post("ann", "/api/power_guests", guests="wiki", action="stop", wait_seconds=0)
        assert left.json()["status"] == "running"
        server.terminate()
        while (await site.http.get("/readyz")).status_code == 200:
            await asyncio.sleep(0.01)
        assert (await site.post("ann", "/api/list_guests")).json()["error"]["code"] == "draining"
        slow.delay = 0
        await skip(10)
        assert [answer["status"] for answer in await calls] == ["done", "done"]
        assert await server.wait() == 0
        log, printed = (await server.log).decode(), await server.stdout.read()

    toolbox = open_toolbox(environment=environment)
    assert toolbox.records.job_counts() == {"done": 3}
    await toolbox.close()
    assert {sim.guests[vmid].status for vmid in (100, 200, 201)} == {"stopped"}
    events = [json.loads(line) for line in log.splitlines()]
    assert {event["level"] for event in events} == {"info"}
    assert {"caller": "key:ann", "path": "/api/power_guests", "status": 202} in [
        {name: event.get(name) for name in ("caller", "path", "status")} for event in events
    ]
    assert key_of("ann") not in log
    assert presets.TOKEN_SECRET not in log
    assert not printed


TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from pve_steward.cli.main import main

provider = TracerProvider()
one_line = export.ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\\n")
provider.add_span_processor(export.SimpleSpanProcessor(one_line))
trace.set_tracer_provider(provider)
main()
"""


async def test_with_opentelemetry_each_call_is_a_span_without_its_arguments():
    trace_id = "1" * 32
    async with process("--demo", command=[sys.executable, "-c", TRACED]) as server:
        async with Site(server.url) as site:
            parent = {"traceparent": f"00-{trace_id}-{'2' * 16}-01"}
            await site.http.post("/api/get_guest", json={"guest": "unheard-of"}, headers=parent)
            await (await site.mcp("anyone")).error("get_guest", guest="unheard-of")
        server.terminate()
        printed = (await server.stdout.read()).decode()
    spans = {span["name"]: span for span in map(json.loads, printed.splitlines())}
    assert spans["POST /api/get_guest"]["context"]["trace_id"] == f"0x{trace_id}"
    assert spans["POST /api/get_guest"]["attributes"] == {"error.type": "not_found"}
    assert "tools/call get_guest" in spans
    assert "unheard-of" not in printed


async def test_a_second_signal_ends_the_wait_for_a_job_that_hangs(https, sim, config):
    environment = (await https(sim)).environment | config(f'access = "full"\n{ANN}access = "full"')
    sim.faults.append(stuck := Fault(method="POST", task_seconds=math.inf))
    async with process(environment=environment) as server, Site(server.url) as site:
        call = asyncio.create_task(site.post("ann", "/api/power_guests", guests="build", action="start"))
        await until(lambda: stuck.hits)
        server.terminate()
        while (await site.http.get("/readyz")).status_code == 200:
            await asyncio.sleep(0.01)
        server.terminate()
        assert await asyncio.wait_for(server.wait(), 20) == 0
        assert ((await call).status_code, (await call).json()["error"]["code"]) == (424, "interrupted")
        assert b"Traceback" not in await server.log
