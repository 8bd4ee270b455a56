"""Starts the server as a host would, and plays both the assistant and its user."""

import json
import sys
import tempfile
from typing import Any

import click
from mcp import Client, StdioServerParameters
from mcp_types import ElicitRequestParams, ElicitResult, TextContent

from pve_steward.cli.terminal import result_lines
from pve_steward.errors import StewardError

SHOWN_LINES = 24

# What the user asks, the call that answers it, and the user's reply should the server ask for approval.
CONVERSATION: list[tuple[str, str, dict[str, Any], bool]] = [
    ("Is everything OK?", "check_health", {}, False),
    ("What uses the most memory?", "list_guests", {"sort": "-mem_gib", "limit": 5}, False),
    ("Why won't win11 start?", "check_health", {"guest": "win11"}, False),
    ("Start the build VM.", "power_guests", {"guests": ["build"], "action": "start"}, False),
    ("Snapshot it.", "create_snapshot", {"guests": ["build"], "name": "before-upgrade"}, False),
    ("Delete the build VM.", "delete_guests", {"guests": ["build"], "stop": True}, False),
    ("Just shut it down, then.", "power_guests", {"guests": ["build"], "action": "shutdown"}, True),
    ("How are the backups?", "analyze_backups", {"max_age_days": 30}, False),
    (
        "Backups is full. Clear what is older than a week.",
        "prune_backups",
        {"storage": "Backups", "max_age_days": 7},
        False,
    ),
    ("And on the NAS, older than a month.", "prune_backups", {"storage": "TrueNas_NVMe", "max_age_days": 30}, True),
]


async def run_tour() -> None:
    approves = False

    async def user(context: Any, params: ElicitRequestParams) -> ElicitResult:
        _show(params.message.splitlines(), 6, "yellow")
        click.secho(f"  The user answers {'yes' if approves else 'no'}.", fg="yellow", bold=True)
        return ElicitResult(action="accept", content={"approve": "Yes" if approves else "No"})

    # Windows deletes no file that the ending server still has open.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        arguments = ["-m", "pve_steward", "--demo"]
        server = StdioServerParameters(command=sys.executable, args=arguments, env={"PVE_STEWARD_STATE_DIR": state})
        async with Client(server, elicitation_callback=user) as client:
            tools = (await client.list_tools()).tools
            click.echo(f"Connected over stdio to pve-steward --demo, which offers {len(tools)} tools.")
            for question, tool, given, approves in CONVERSATION:  # noqa: B007 (`user` reads it)
                click.secho(f"\n> {question}", bold=True)
                click.secho(f"  {tool} {json.dumps(given)}", fg="cyan")
                answer = await client.call_tool(tool, given)
                text = "".join(block.text for block in answer.content if isinstance(block, TextContent))
                if answer.is_error:
                    raise StewardError("tour_failed", text, "Please report this.", "no")
                _show(result_lines(json.loads(text)), SHOWN_LINES)
    click.echo("\nThat cluster was simulated. `pve-steward init` connects your own.")


def _show(lines: list[str], limit: int, colour: str | None = None) -> None:
    for line in lines[:limit]:
        click.secho(f"  {line}", fg=colour)
    if len(lines) > limit:
        click.secho(f"  … {len(lines) - limit} more lines", dim=True)
