"""What differs between systems and hosts, as far as any system can show it. `tests/windows` has the rest."""

import asyncio
import ssl
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from click.testing import CliRunner

from pve_steward.cli import shell
from pve_steward.cli.main import main
from pve_steward.config.loading import config_path
from pve_steward.config.settings import Target
from pve_steward.scripting import sandbox
from pve_steward.simulator import presets
from pve_steward.wire import failures, tls

STOP = ["--demo", "call", "power_guests", "--guests", "web", "--action", "stop", "--json"]


@pytest.fixture
def pretend(monkeypatch):
    """Only the given module believes it."""
    return lambda module, platform: monkeypatch.setattr(
        module, "sys", SimpleNamespace(platform=platform, executable=sys.executable)
    )


def steward(*words, charset="utf-8", **environment):
    return CliRunner(charset).invoke(main, words, env=environment, catch_exceptions=False)


def test_a_change_is_printed_whatever_the_pipes_encoding(commands_on_the_clock):
    change = steward("--demo", "call", "configure_guest", "--guest", "web", "--cores", "7", "-y", charset="cp1252")
    assert (change.exit_code, "→ 7" in change.stdout_bytes.decode()) == (0, True)


def test_a_job_is_found_whatever_variables_the_host_passes(commands_on_the_clock):
    names = ("LOGNAME", "USER", "LNAME", "USERNAME")
    steward(*STOP, "--yes", **dict.fromkeys(names, "somebody"))
    assert "hard-stop web" in steward("--demo", "call", "list_jobs", **dict.fromkeys(names)).output


async def test_off_linux_a_scripts_waiting_does_not_count_as_computing(assistant, sim, pretend, monkeypatch):
    pretend(sandbox, "darwin")
    monkeypatch.setattr(sandbox, "CPU_SECONDS", 0.5)
    sim.latency = 0.6
    assert (await assistant.call("run_script", code='(await list_guests())["total"]'))["result"] == 30


async def init(node, *words, **environment):
    usual = ["init", "--url", node.url, "--fingerprint", node.fingerprint, *words]
    await asyncio.to_thread(steward, *usual, PROXMOX_TOKEN_SECRET=presets.TOKEN_SECRET, **environment)
    return Path(tomllib.loads(config_path().read_text())["state_dir"])


async def test_init_writes_an_absolute_state_dir_and_keeps_it_when_run_again(https, tmp_path, monkeypatch):
    node = await https(presets.build("healthy"))
    assert (await init(node)).is_relative_to(tmp_path / "home")
    monkeypatch.chdir(tmp_path)
    assert await init(node, "--force", PVE_STEWARD_STATE_DIR="mine") == tmp_path / "mine"
    assert await init(node, "--force") == tmp_path / "mine"
    config_path().write_text(f"misspelt = 1\n{config_path().read_text()}")
    assert await init(node, "--force") == tmp_path / "mine"


@pytest.mark.posix
async def test_a_terminal_finds_the_store_of_a_host_that_passed_no_xdg_variable(https, tmp_path):
    node = await https(presets.build("healthy"))
    of_host = node.environment | {"PVE_STEWARD_ACCESS": "full", "PVE_STEWARD_STATE_DIR": None, "XDG_STATE_HOME": None}
    await asyncio.to_thread(steward, *STOP[1:], "--yes", **of_host)
    assert "hard-stop web" in steward("audit").output
    (tmp_path / "pve-steward").mkdir()
    (tmp_path / "pve-steward" / "steward.db").touch()
    doctor = await asyncio.to_thread(steward, "doctor", **of_host | {"XDG_STATE_HOME": str(tmp_path)})
    assert "another store lies in" in doctor.output
    assert (await init(node) / "steward.db").exists()


@pytest.mark.posix
async def test_an_empty_store_that_a_look_from_the_terminal_made_does_not_hide_the_hosts(https, tmp_path):
    node = await https(presets.build("healthy"))
    steward("approve", "p1")
    assert list((tmp_path / "home" / "xdg_state_home").rglob("steward.db"))
    of_host = node.environment | {"PVE_STEWARD_ACCESS": "full", "PVE_STEWARD_STATE_DIR": None, "XDG_STATE_HOME": None}
    await asyncio.to_thread(steward, *STOP[1:], "--yes", **of_host)
    assert "hard-stop web" in steward("audit").output
    assert (await init(node)).is_relative_to(Path.home())


@pytest.mark.posix
async def test_init_names_a_store_that_it_leaves_out(https, tmp_path):
    node = await https(presets.build("healthy"))
    steward("approve", "p1", XDG_STATE_HOME=None)
    steward("approve", "p1", PVE_STEWARD_STATE_DIR=str(tmp_path / "home" / "xdg_state_home" / "pve-steward"))
    words = ["init", "--url", node.url, "--fingerprint", node.fingerprint]
    printed = await asyncio.to_thread(steward, *words, PROXMOX_TOKEN_SECRET=presets.TOKEN_SECRET)
    assert f"Another store lies in {Path.home()}" in printed.output


@pytest.mark.parametrize(
    ("folder", "written"),
    [
        ("Jo's R&D", ['--env "PVE_STEWARD_CONFIG={}" --scope user pve-steward "--"']),
        ("a$b", ['In cmd:\nclaude mcp add --env "PVE_STEWARD_CONFIG={}"', "--env 'PVE_STEWARD_CONFIG={}'"]),
    ],
)
def test_the_claude_code_snippet_has_the_quotes_of_windows(pretend, tmp_path, folder, written):
    pretend(shell, "win32")
    config = str(tmp_path / folder)
    printed = steward("init", "--print", "snippet", "--host", "claude-code", PVE_STEWARD_CONFIG=config).stdout
    assert [each for each in written if each.format(config) not in printed] == []


@pytest.mark.parametrize(
    ("platform", "address", "is_named"),
    [
        ("darwin", "https://192.168.1.5:8006", True),
        ("darwin", "https://pve1.example:8006", True),
        ("darwin", "https://127.0.0.1:8006", False),
        ("linux", "https://192.168.1.5:8006", False),
    ],
)
async def test_macos_is_told_of_local_network_privacy(connect, sim, pretend, platform, address, is_named):
    def no_route(request):
        raise httpx2.ConnectError("No route to host")

    pretend(failures, platform)
    sim.transport = lambda: httpx2.MockTransport(no_route)
    error = await (await connect(sim, target={"url": [address]})).error("list_guests")
    assert (error["code"], "Local Network" in error["next"]) == ("unreachable", is_named)


async def test_macos_asks_the_system_unless_an_authority_is_named(https, sim, pretend, monkeypatch):
    pretend(tls, "darwin")
    for name in tls.OPENSSL_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    node = await https(sim)
    assert type(tls.tls_context(Target(url=[node.url]))).__module__.startswith("truststore")
    assert type(tls.tls_context(Target(url=[node.url], ca_file=str(node.ca_file)))) is ssl.SSLContext
    unpinned = node.environment | {"PROXMOX_FINGERPRINT": None}
    refused = await asyncio.to_thread(steward, "call", "list_guests", **unpinned)
    assert "tls_untrusted" in refused.output and not sim.requests
