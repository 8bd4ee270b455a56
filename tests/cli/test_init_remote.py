"""The snippets for hosts that connect to `serve --http`."""

import json
import re
import tomllib

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from pve_steward.cli.onboarding.hosts import HOSTS
from pve_steward.config.loading import load_settings
from tests.server.http.conftest import serve  # noqa: F401
from tests.server.http.site import key_of

# Each host's own way to name a variable, or a value that it asks for.
REFERENCES = {
    "claude-code": "${PVE_STEWARD_KEY}",
    "cursor": "${env:PVE_STEWARD_KEY}",
    "gemini": "${PVE_STEWARD_KEY}",
    "http": "${PVE_STEWARD_KEY}",
    "opencode": "{env:PVE_STEWARD_KEY}",
    "vscode": "${input:pve-steward-key}",
}


def as_the_host_reads(host, text, key):
    """The address, and the value of the Authorization header."""
    if host == "open-webui":
        assert "Streamable HTTP" in text and "Bearer" in text
        return re.search(r"URL: +(\S+)", text)[1], f"Bearer {key}"
    if host == "codex":
        server = tomllib.loads(text)["mcp_servers"]["pve-steward"]
        assert (server["required"], server["bearer_token_env_var"]) == (True, "PVE_STEWARD_KEY")
        return server["url"], f"Bearer {key}"
    server = json.loads(text)[{"vscode": "servers", "opencode": "mcp"}.get(host, "mcpServers")]["pve-steward"]
    url = server["httpUrl" if host == "gemini" else "url"]
    return url, server["headers"]["Authorization"].replace(REFERENCES[host], key)


async def test_every_hosts_snippet_reaches_the_server_and_holds_no_key(serve, steward, sim):  # noqa: F811
    site, key, found = await serve(sim, {"ann": {}}), key_of("ann"), set()
    for host in HOSTS.keys() - {"claude-desktop"}:
        words = ["init", "--print", "snippet", "--host", host, "--server-url", f"{site.url}/"]
        result = await steward(*words, PVE_STEWARD_KEY=key)
        assert key not in result.output
        found.add(as_the_host_reads(host, result.stdout, key))
    [(url, authorization)] = found
    async with (
        httpx2.AsyncClient(headers={"Authorization": authorization}, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        assert (await client.call_tool("list_guests", {})).structured_content["total"] == 8


async def test_open_webui_gets_the_default_address_and_the_steps_before_it(steward):
    result = await steward("init", "--print", "snippet", "--host", "open-webui")
    assert "http://127.0.0.1:8765/mcp" in result.stdout
    assert "pve-steward key" in result.stderr and "serve --http" in result.stderr


@pytest.mark.parametrize(
    ("host", "url", "said"),
    [
        ("claude-desktop", "https://steward.example", "only local servers"),
        ("http", "steward.example", "plain address"),
        ("http", "https://ann:hunter2@steward.example", "without a key"),
    ],
)
async def test_an_address_that_cannot_work_is_refused(steward, host, url, said):
    result = await steward("init", "--print", "snippet", "--host", host, "--server-url", url)
    assert result.exit_code == 1 and said in result.output and "hunter2" not in result.output


def test_the_keys_variable_is_not_taken_for_a_mistyped_setting():
    assert load_settings({"PVE_STEWARD_KEY": "any"}) == load_settings({})
