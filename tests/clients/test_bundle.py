"""The extension for Claude Desktop, checked and filled in by the format's own library, and started by uv."""

import json
import os
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from uv import find_uv_bin

from pve_steward.simulator import presets
from scripts.bundle import build
from tests.clients.node import BIN, FOLDER, run
from tests.clock import until
from tests.processes import workers_of

pytestmark = [pytest.mark.external, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    unpacked = folder / "Claude Extensions" / "Zoë's"
    subprocess.run([BIN / "node", BIN / "mcpb", "unpack", build(folder), unpacked], check=True)
    subprocess.run([find_uv_bin(), "sync", "-q"], cwd=unpacked, check=True)
    return unpacked


async def started(extension, state_dir, **answers):
    printed, _ = await run("node", FOLDER / "install_bundle.js", extension, json.dumps(answers), cwd=extension)
    server = json.loads(printed)
    assert server["command"] == "uv"
    # Once installed, it starts without a package index.
    environment = server["env"] | {"PVE_STEWARD_STATE_DIR": str(state_dir), "UV_OFFLINE": "1", "PATH": os.defpath}
    return Client(StdioServerParameters(command=find_uv_bin(), args=server["args"], env=environment))


async def test_the_official_validator_passes_it_and_the_secret_is_kept_as_one(extension):
    printed, _ = await run("mcpb", "validate", "manifest.json", cwd=extension)
    assert "validation passes" in printed
    manifest = json.loads((extension / "manifest.json").read_text())
    assert [name for name, field in manifest["user_config"].items() if field.get("sensitive")] == ["token_secret"]
    assert "pveum user token add" in manifest["long_description"]


async def test_with_optional_fields_blank_it_reads_a_guest_and_changes_nothing(extension, https, sim, tmp_path):
    node = await https(sim)
    answers = {"address": node.url, "token_secret": presets.TOKEN_SECRET, "ca_file": str(node.ca_file)}
    async with await started(extension, tmp_path, **answers, access="") as client:
        assert (await client.call_tool("get_guest", {"guest": "102"})).structured_content["name"] == "build"
        assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)


async def test_its_worker_process_runs_a_change(extension, https, sim, tmp_path):
    node = await https(sim)
    answers = {"address": node.url, "token_secret": presets.TOKEN_SECRET, "fingerprint": node.fingerprint}
    # For an empty list of files, the library leaves the placeholder in the variable.
    async with await started(extension, tmp_path, **answers, access="operate", ca_file=[]) as client:
        result = await client.call_tool("create_snapshot", {"guests": ["102"], "name": "bundled"})
        assert result.structured_content["status"] == "done" and "bundled" in sim.guests[102].snapshots
        assert workers_of(tmp_path) and not (tmp_path / "logs" / "worker.log").read_text()
        script = await client.call_tool("run_script", {"code": "6 * 7"})
        assert not script.is_error and "42" in script.content[0].text
    await until(lambda: not workers_of(tmp_path))


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
@pytest.mark.parametrize("system", ["apple-darwin", "pc-windows-msvc"])
def test_every_desktop_gets_wheels_and_needs_no_compiler(extension, system, processor):
    command = [find_uv_bin(), "sync", "--frozen", "--dry-run", "--python-platform", f"{processor}-{system}"]
    result = subprocess.run(command, cwd=extension, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
