"""How each MCP host is told to start the server."""

import json
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping

NAME = "pve-steward"
HOSTS = {
    "claude-desktop": "Add this to claude_desktop_config.json (Settings > Developer > Edit Config), and restart it",
    "claude-code": "Run this",
    "vscode": "Add this to .vscode/mcp.json, or to the file that `MCP: Open User Configuration` opens",
    "cursor": "Add this to ~/.cursor/mcp.json",
    "codex": "Add this to ~/.codex/config.toml",
    "gemini": "Add this to ~/.gemini/settings.json",
}


def toml_value(value: str | list[str]) -> str:
    """JSON's strings and arrays are TOML's too, as long as no character is written as a surrogate pair."""
    return json.dumps(value, ensure_ascii=False)


def snippet(host: str, arguments: list[str], environment: Mapping[str, str]) -> str:
    program, *arguments = [*_installed_command(), *arguments]
    if host == "claude-code":
        # `--env` takes every word up to the next option, so the name must not follow it.
        variables = [word for name, value in environment.items() for word in ("--env", f"{name}={value}")]
        return shlex.join(["claude", "mcp", "add", *variables, "--scope", "user", NAME, "--", program, *arguments])
    if host == "codex":
        lines = [f"[mcp_servers.{NAME}]", f"command = {toml_value(program)}", f"args = {toml_value(arguments)}"]
        return "\n".join([*lines, *(f"env.{name} = {toml_value(value)}" for name, value in environment.items())])
    server = {"command": program, "args": arguments, "env": environment}
    if host == "vscode":
        return json.dumps({"servers": {NAME: {"type": "stdio", **server}}}, indent=2)
    return json.dumps({"mcpServers": {NAME: server}}, indent=2)


def _installed_command() -> list[str]:
    """By its absolute path, since hosts start servers with a PATH of their own."""
    script = shutil.which(NAME, path=sysconfig.get_path("scripts"))
    return [script] if script else [sys.executable, "-m", "pve_steward"]
