"""How each MCP host is told to start the server."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pve_steward.cli.shell import command_line

NAME = "pve-steward"
HOSTS = {
    "claude-desktop": "Add this to claude_desktop_config.json (Settings > Developer > Edit Config), and restart it",
    "claude-code": "Run this",
    "vscode": "Add this to .vscode/mcp.json, or to the file that `MCP: Open User Configuration` opens",
    "cursor": "Add this to ~/.cursor/mcp.json",
    "codex": "Add this to ~/.codex/config.toml",
    "gemini": "Add this to ~/.gemini/settings.json",
    "opencode": "Add this to ~/.config/opencode/opencode.json",
    "open-webui": "As an administrator, add a tool server under Settings > Integrations (earlier: External Tools)",
    "http": "Give your client this address and header, with Streamable HTTP as the transport",
}


def snippet(host: str, arguments: list[str], environment: Mapping[str, str]) -> str:
    program, *arguments = [*_installed_command(), *arguments]
    if host == "claude-code":
        # `--env` takes every word up to the next option, so the name must not follow it.
        variables = [word for name, value in environment.items() for word in ("--env", f"{name}={value}")]
        return command_line(["claude", "mcp", "add", *variables, "--scope", "user", NAME, "--", program, *arguments])
    if host == "codex":
        return codex_snippet({"command": program, "args": arguments, "env": dict(environment)})
    if host == "opencode":
        # Version 2 has a form of its own, but still reads this one of version 1.
        local = {"type": "local", "command": [program, *arguments], "environment": environment}
        return json.dumps({"mcp": {NAME: local}}, indent=2)
    server = {"command": program, "args": arguments, "env": environment}
    if host == "vscode":
        return json.dumps({"servers": {NAME: {"type": "stdio", **server}}}, indent=2)
    return json.dumps({"mcpServers": {NAME: server}}, indent=2)


def codex_snippet(server: dict[str, Any]) -> str:
    """Unless a server is `required`, Codex begins its first turn without waiting for the tools."""
    import tomlkit  # `--help` imports this module.

    return tomlkit.dumps({"mcp_servers": {NAME: {"required": True, **server}}}).strip()


def _installed_command() -> list[str]:
    """By its absolute path, since hosts start servers with a PATH of their own."""
    script = shutil.which(NAME, path=sysconfig.get_path("scripts"))
    return [str(Path(script).absolute())] if script else [sys.executable, "-m", "pve_steward"]
