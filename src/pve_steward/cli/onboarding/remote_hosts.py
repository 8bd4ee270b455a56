"""How each MCP host is told to reach `serve --http`. A snippet says where the key is, and never holds it."""

import json
from typing import Any
from urllib.parse import urlsplit

from pve_steward.cli.onboarding.hosts import HOSTS, NAME, codex_snippet
from pve_steward.errors import invalid

KEY_VARIABLE = "PVE_STEWARD_KEY"
ONLY_OVER_HTTP = ("open-webui", "http")
KEY_REFERENCES = {
    "claude-code": f"${{{KEY_VARIABLE}}}",
    "cursor": f"${{env:{KEY_VARIABLE}}}",
    "gemini": f"${{{KEY_VARIABLE}}}",
    "http": f"${{{KEY_VARIABLE}}}",
    "opencode": f"{{env:{KEY_VARIABLE}}}",
    "vscode": f"${{input:{NAME}-key}}",
}


def mcp_address(typed: str) -> str:
    try:
        parts = urlsplit(typed.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        raise invalid("--server-url takes a plain address, without a key.", "Write it as https://steward.example:8765.")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/mcp')}/mcp"


def remote_instructions(host: str, *, demo: bool) -> str:
    where = "Add this to .mcp.json in your project" if host == "claude-code" else HOSTS[host]
    if demo:
        return f"Run `{NAME} --demo serve --http`, which takes any key.\n{where}"
    lines = [f"Make a key with `{NAME} key`, put its hash in the config file, and run `{NAME} serve --http`."]
    if host == "open-webui":
        lines.append("From a container, 127.0.0.1 is not this machine: see --server-url, and `serve --host`.")
    elif host != "vscode":
        lines.append(f"Set {KEY_VARIABLE} to the key where your host starts.")
    return "\n".join([*lines, where])


def remote_snippet(host: str, url: str) -> str:
    if host == "claude-desktop":
        raise invalid("Claude Desktop's config file starts only local servers.", "Leave out --server-url.")
    if host == "open-webui":
        return f"Type: MCP (Streamable HTTP)\nURL:  {url}\nAuth: Bearer, with the key\nID:   {NAME}"
    if host == "codex":
        return codex_snippet({"url": url, "bearer_token_env_var": KEY_VARIABLE})
    return json.dumps(_json_config(host, url), indent=2)


def _json_config(host: str, url: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {KEY_REFERENCES[host]}"}
    match host:
        case "vscode":
            question = {"type": "promptString", "id": f"{NAME}-key", "description": f"{NAME} key", "password": True}
            return {"inputs": [question], "servers": {NAME: {"type": "http", "url": url, "headers": headers}}}
        case "opencode":
            return {"mcp": {NAME: {"type": "remote", "url": url, "headers": headers, "oauth": False}}}
        case "gemini":
            return {"mcpServers": {NAME: {"httpUrl": url, "headers": headers}}}
        case "cursor":
            return {"mcpServers": {NAME: {"url": url, "headers": headers}}}
    return {"mcpServers": {NAME: {"type": "http", "url": url, "headers": headers}}}
