import asyncio
import json
import os
import shlex
import tomllib

import pytest
from mcp import Client, StdioServerParameters

from pve_steward.cli.onboarding.hosts import HOSTS
from pve_steward.config.loading import config_path, load_settings
from pve_steward.simulator import presets
from tests.cli.pveum import apply_pveum
from tests.harness import COMMAND, writes
from tests.sshd import free_port

SECRET = presets.TOKEN_SECRET


@pytest.fixture
def init(steward, node):
    async def init(*words, secret=SECRET, **environment):
        usual = ["--url", node.url, "--fingerprint", node.fingerprint]
        return await steward("init", *usual, *words, PROXMOX_TOKEN_SECRET=secret, **environment)

    return init


class Terminal:
    """A person at `pve-steward init`, on a real pseudo-terminal."""

    async def converse(self, *dialogue):
        """Waits for each prompt in turn, and types its answer. Returns the exit status."""
        ours, theirs = os.openpty()
        process = await asyncio.create_subprocess_exec(
            *COMMAND, "init", stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
        )
        os.close(theirs)
        self.screen = ""
        try:
            for prompt, answer in dialogue:
                start = len(self.screen)
                while prompt not in self.screen[start:]:
                    assert await self._read(ours), self.screen
                os.write(ours, f"{await answer() if callable(answer) else answer}\n".encode())
            while await self._read(ours):
                pass
            return await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
            os.close(ours)

    async def _read(self, terminal):
        try:
            shown = await asyncio.wait_for(asyncio.to_thread(os.read, terminal, 65536), 30)
        except OSError:  # The command has ended, or says no more.
            return False
        self.screen += shown.decode()
        return bool(shown)


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.posix
async def test_from_nothing_to_a_working_config_at_a_terminal(https, steward, version):
    sim, terminal = presets.build("healthy", version), Terminal()
    sim.access.tokens.clear()
    sim.access.acls.clear()
    del sim.access.users["steward@pve"]
    node = await https(sim)
    status = await terminal.converse(
        ("Address of a Proxmox node", f" 127.0.0.1:{node.port}/#v1:0:18 "),
        ("show the same?", "y"),
        ("assistant do?", "operate"),
        ("(not shown)", "mistyped-secret"),
        ("(not shown)", lambda: apply_pveum(sim, terminal.screen)),
        ("Your MCP host", "cursor"),
    )
    assert status == 0, terminal.screen
    assert node.fingerprint in terminal.screen and "enough for access operate" in terminal.screen
    assert sim.access.tokens[presets.TOKEN_ID].secret not in terminal.screen and "mistyped" not in terminal.screen
    assert (await steward("call", "power_guests", "--guests", "build", "--action", "start")).exit_code == 0
    assert sim.guests[102].status == "running"


@pytest.mark.posix
async def test_a_fingerprint_that_the_person_refuses_ends_it(node, sim):
    assert await Terminal().converse(("Address", node.url), ("show the same?", "")) == 1
    assert not sim.requests and not config_path().exists()


@pytest.mark.posix
async def test_at_a_terminal_an_existing_config_is_kept_by_default(config_file):
    config_file.write_text("# mine")
    assert await Terminal().converse(("keep it as it is?", "")) == 1
    assert config_file.read_text() == "# mine"


@pytest.mark.posix
async def test_at_a_terminal_a_second_cluster_is_added_under_a_free_name(init, node):
    await init()
    terminal = Terminal()
    status = await terminal.converse(
        ("keep it as it is?", "add"),
        ("Name the new one", "work"),
        ("Address of a Proxmox node", node.url),
        ("show the same?", "y"),
        ("assistant do?", ""),
        ("(not shown)", SECRET),
    )
    assert status == 0 and list(load_settings().targets) == ["pve", "work"], terminal.screen


async def test_flags_alone_write_a_private_config(init, node, sim):
    assert (await init("--access", "full", "--name", "lab.eu")).exit_code == 0
    settings = load_settings()
    target = settings.targets["lab.eu"]
    assert (settings.access, target.url, target.fingerprint) == ("full", [node.url], [node.fingerprint])
    assert config_path().stat().st_mode & 0o777 == 0o600
    assert list(config_path().parent.iterdir()) == [config_path()] and not writes(sim)


async def test_the_secret_comes_from_a_file_or_standard_input(steward, node, tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{presets.AUDITOR_TOKEN_ID}={presets.AUDITOR_SECRET}\r\n".encode())
    words = ["init", "--force", "--url", node.url, "--ca-file", str(node.ca_file), "--token-secret-file"]
    await steward(*words, str(tmp_path / "secret"))
    assert load_settings().targets["pve"].token_id == presets.AUDITOR_TOKEN_ID
    await steward(*words, "-", input=f"{SECRET}\n")
    target = load_settings().targets["pve"]
    assert (target.token_secret, target.ca_file, target.fingerprint) == (SECRET, str(node.ca_file), [])


async def test_a_certificate_that_the_system_trusts_is_not_pinned(steward, node):
    result = await steward("init", "--url", node.url, PROXMOX_TOKEN_SECRET=SECRET, SSL_CERT_FILE=str(node.ca_file))
    assert result.exit_code == 0 and not load_settings().targets["pve"].fingerprint


async def test_several_nodes_each_have_their_pin(init, https, sim, node):
    spare = await https(sim)
    assert "tls_untrusted" in (await init("--url", spare.url)).output
    assert (await init("--url", spare.url, "--fingerprint", spare.fingerprint)).exit_code == 0
    assert load_settings().targets["pve"].url == [node.url, spare.url]


@pytest.mark.posix
async def test_an_existing_config_is_replaced_only_on_request(init, config_file, sim):
    config_file.write_text("# mine")
    config_file.chmod(0o644)
    result = await init()
    assert (result.exit_code, config_file.read_text(), sim.requests) == (1, "# mine", []) and "--force" in result.output
    assert (await init("--force")).exit_code == 0
    assert load_settings().targets and config_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("pin", [[], ["--fingerprint", "ab" * 32]])
async def test_with_no_pin_or_a_wrong_one_nothing_is_sent(steward, node, sim, pin):
    result = await steward("init", "--url", node.url, *pin, PROXMOX_TOKEN_SECRET=SECRET)
    assert result.exit_code == 1 and node.fingerprint in result.output and "pvenode cert info" in result.output
    assert not sim.requests and not config_path().exists()


async def test_a_wrong_secret_is_not_written_or_shown(init):
    result = await init(secret="0000-wrong")
    assert result.exit_code == 1 and "pveum user token list steward@pve" in result.output
    assert "0000-wrong" not in result.output and not config_path().exists()


async def test_a_token_without_rights_is_kept_and_its_cure_works(init, steward, sim):
    sim.add_token("new@pve!bare", "fresh", acl={})
    result = await init("--token-id", "new@pve!bare", secret="fresh")
    assert result.exit_code == 1 and "has no rights" in result.output
    await apply_pveum(sim, result.output)
    assert "enough for access read" in (await steward("doctor")).output


async def test_an_auditor_token_is_told_what_it_cannot_do(init):
    result = await init("--token-id", presets.AUDITOR_TOKEN_ID, secret=presets.AUDITOR_SECRET)
    assert result.exit_code == 0 and "backup sizes" in result.output and "read_logs: no Sys.Syslog" in result.output


async def test_without_a_secret_or_a_terminal_it_prints_the_recipe_and_names_the_option(init):
    result = await init(secret=None)
    assert result.exit_code == 2 and "pveum user token add" in result.output and "--token-secret-file" in result.output


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "pass --url"),
        (["--url", "ftp://x"], "HTTPS only"),
        (["--url", "127.0.0.1:{port}"], "Cannot connect"),
        (["--name", "my lab"], "cannot name a target"),
        (["--token-id", SECRET], "user@realm!name"),
    ],
)
async def test_bad_options_are_named(steward, words, said):
    result = await steward("init", *(word.format(port=free_port()) for word in words))
    assert result.exit_code and said in result.output and not config_path().exists()


def server_in(host, text):
    if host == "codex":
        server = tomllib.loads(text)["mcp_servers"]["pve-steward"]
        assert server["required"] is True
        return server
    if host == "opencode":
        match json.loads(text)["mcp"]["pve-steward"]:
            case {"type": "local", "command": [command, *args], "environment": env}:
                return {"command": command, "args": args, "env": env}
    if host != "claude-code":
        return json.loads(text)["servers" if host == "vscode" else "mcpServers"]["pve-steward"]
    match shlex.split(text):
        case ["claude", "mcp", "add", "--env", variable, "--scope", "user", "pve-steward", "--", command, *args]:
            return {"command": command, "args": args, "env": dict([variable.split("=", 1)])}


@pytest.mark.posix
async def test_every_hosts_snippet_starts_a_server_that_reads_the_cluster(init, steward, tmp_path):
    odd = {"PVE_STEWARD_CONFIG": str(tmp_path / 'it\'s "my" f\\ölder' / "config.toml")}
    await init(**odd)
    local = HOSTS.keys() - {"open-webui", "http"}
    printed = {host: (await steward("init", "--print", "snippet", "--host", host, **odd)).stdout for host in local}
    first, *others = ({key: server_in(*each)[key] for key in ("command", "args", "env")} for each in printed.items())
    assert others == [first] * 6 and first["command"].startswith("/")
    async with Client(StdioServerParameters(**first, cwd=tmp_path)) as client:
        assert (await client.call_tool("list_guests", {})).structured_content["total"] == 8


async def test_with_demo_it_only_prints_a_snippet(steward):
    result = await steward("init", "--demo", "--host", "cursor")
    assert server_in("cursor", result.stdout)["args"][-1] == "--demo" and not config_path().exists()
