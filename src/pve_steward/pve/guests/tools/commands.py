"""Running a command in a guest or on a node. Off unless the config has `commands`."""

import shlex
from typing import Annotated

from pve_steward.errors import StewardError, invalid
from pve_steward.gate.plan import EndState, Plan, Step
from pve_steward.pve.guests.reads.guest import read_status
from pve_steward.pve.guests.steps.commands import CommandOutput
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.wire.secrets import redact_command


@tool("commands", "Run a command", risks=("destructive",))
async def run_command(
    cluster: Cluster,
    *,
    command: Annotated[list[str], about("Program, then each argument; no shell", min_length=1, max_length=200)],
    guest: GuestRef | None = None,
    node: Annotated[str, about("Instead of a guest")] | None = None,
    timeout: Annotated[int, about("1-3600 seconds, default 30", ge=1, le=3600)] = 30,
) -> Plan:
    """Run a command that the config allows, in a guest or on a node. Returns its exit code and its output's end."""
    if (guest is None) == (node is None):
        raise invalid("run_command needs either `guest` or `node`.", "Give one of them.")
    if len(command) == 1 and " " in command[0].strip() and not command[0].startswith("/"):
        raise invalid("No shell splits the command, so it must be a list of words.", 'Write it as ["df", "-h"].')
    if any("\0" in word for word in command):
        raise invalid("An argument holds a NUL character.", "Leave it out.")
    step = Step("", "SSH", "", {"command": command}, end=EndState(read_back=CommandOutput(timeout)))
    if guest is None:
        found = (await cluster.inventory()).node(node or "")
        where, step.path = f"on node {found.node}", found.path("command")
    else:
        chosen = await cluster.guest(guest)
        if (state := (await read_status(cluster.api, chosen)).state) != "running":
            raise StewardError("wrong_state", f"{chosen.label} is {state}.", "Start it first.")
        where, step.path = f"in {chosen.label}", chosen.path("command")
        if chosen.kind == "qemu":
            step.method, step.path = "POST", chosen.path("agent", "exec")
    if step.method == "SSH" and cluster.target.ssh is None:
        message = "A container or a node is reached over SSH, and this target has no `ssh` setting."
        raise StewardError("bad_config", message, 'The server\'s owner can add ssh = { key_file = "..." } to it.')
    # ASCII, so that a control character in an argument shows in the prompt as what it is.
    shown = shlex.join(word if word.isprintable() else ascii(word)[1:-1] for word in redact_command(command))
    step.summary = f"run {shown} {where}"
    return Plan(step.summary, [step])
