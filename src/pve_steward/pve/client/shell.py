"""Commands in a container or on a node. Proxmox's API has none, so they go over SSH."""

from typing import Any

from pve_steward.config.settings import Target
from pve_steward.errors import StewardError
from pve_steward.gate.plan import Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.nodes.reads import read_members
from pve_steward.wire.paths import node_of
from pve_steward.wire.reader import Reader


async def run_over_ssh(step: Step, seconds: int, target: Target, api: Reader) -> dict[str, Any]:
    from pve_steward.wire.ssh import run_command

    if target.ssh is None:
        raise StewardError("bad_config", "This target has no `ssh` setting.", 'Add ssh = { key_file = "..." } to it.')
    node, command = node_of(step.path) or "", step.params["command"]
    host = target.ssh.hosts.get(node) or await _address_of(node, api)
    inside = ["pct", "exec", str(guest_id_of(step)), "--"] if guest_id_of(step) else []
    as_root = ["sudo", "-n"] if guest_id_of(step) and target.ssh.user != "root" else []
    return await run_command(target.ssh, host, [*as_root, *inside, *command], seconds)


async def _address_of(node: str, api: Reader) -> str:
    """Never the API's own address: behind a balancer, that may lead to another node."""
    for member in await read_members(api):
        if member.type == "node" and member.name == node and member.ip:
            return member.ip
    raise StewardError("bad_config", f"The address of {node} is unknown.", f'Set ssh.hosts = {{ {node} = "ADDRESS" }}.')
