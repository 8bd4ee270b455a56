"""Commands in a container or on a node. Proxmox's API has none, so they go over SSH."""

from typing import Any
from urllib.parse import urlsplit

from pve_steward.changes.plan import Step
from pve_steward.cluster.nodes import read_members
from pve_steward.config.settings import Target
from pve_steward.errors import StewardError
from pve_steward.proxmox.paths import node_of
from pve_steward.proxmox.reader import Reader


async def run_over_ssh(step: Step, target: Target, api: Reader) -> dict[str, Any]:
    from pve_steward.proxmox.ssh import run_command

    if target.ssh is None:
        raise StewardError("bad_config", "This target has no `ssh` setting.", 'Add ssh = { key_file = "..." } to it.')
    node, command = node_of(step.path) or "", step.params["command"]
    host = target.ssh.hosts.get(node) or await _address_of(node, target, api)
    inside = ["pct", "exec", str(step.vmid), "--"] if step.vmid else []
    as_root = ["sudo", "-n"] if step.vmid and target.ssh.user != "root" else []
    return await run_command(target.ssh, host, [*as_root, *inside, *command], step.notes["timeout"])


async def _address_of(node: str, target: Target, api: Reader) -> str:
    """The node that we talk to is reached as the API is; the others at their cluster address."""
    for member in await read_members(api):
        if member.type == "node" and member.name == node:
            if member.local and len(target.url) == 1 and not (target.ssh and target.ssh.tunnel):
                return urlsplit(target.url[0]).hostname or ""
            if member.ip:
                return member.ip
    raise StewardError("bad_config", f"The address of {node} is unknown.", f'Set ssh.hosts = {{ {node} = "ADDRESS" }}.')
