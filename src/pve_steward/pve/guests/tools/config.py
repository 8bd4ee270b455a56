"""Changing a guest's settings."""

import asyncio
import re
from typing import Annotated, Any

from pve_steward.errors import StewardError, invalid, shorten, some
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.pve.guests.arguments import Cores, Gateway, Ip, Memory, NewName, Password, SshKeys, User, Vlan
from pve_steward.pve.guests.decisions.edits import Edit
from pve_steward.pve.guests.decisions.placement import Capacity, pick_bridge
from pve_steward.pve.guests.reads.guest import read_snapshots, read_status
from pve_steward.pve.guests.reads.images import find_image
from pve_steward.pve.guests.steps.config import config_step, unlocked_config
from pve_steward.pve.guests.steps.disks import find_disk, plan_growth
from pve_steward.pve.guests.steps.formats import choose_formats
from pve_steward.pve.guests.steps.power import state_fact
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.network.reads.bridges import read_bridges
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import size_text


@tool("guests", "Configure a guest", risks=("safe", "destructive"))
async def configure_guest(
    cluster: Cluster,
    *,
    guest: GuestRef,
    name: NewName | None = None,
    cores: Cores | None = None,
    memory: Memory | None = None,
    disk_size: Annotated[str, about("Grow the boot disk: 64G or +10G")] | None = None,
    tags: Annotated[list[str], about("x adds, -x removes")] | None = None,
    notes: Annotated[str, about("Replaces them", max_length=8192)] | None = None,
    onboot: Annotated[bool, about("Start with its node")] | None = None,
    protection: Annotated[bool, about("Blocks deletion")] | None = None,
    iso: Annotated[str, about("File name; none ejects")] | None = None,
    boot_order: Annotated[list[str], about("Such as ide2, scsi0")] | None = None,
    nic: Annotated[str, about("For bridge, vlan, ip; default net0")] = "net0",
    bridge: Annotated[str, about("Such as vmbr0")] | None = None,
    vlan: Vlan | None = None,
    ip: Ip | None = None,
    gateway: Gateway | None = None,
    user: User | None = None,
    password: Password | None = None,
    ssh_keys: SshKeys | None = None,
    template: Annotated[bool, about("Convert for good")] | None = None,
    options: Annotated[dict[str, Any], about("Other Proxmox keys, merged; null deletes")] | None = None,
) -> Plan:
    """Change a guest's settings; the rest stay. Says what awaits a restart. For more on disks use configure_disk."""
    found = await cluster.guest(guest)
    node = (await cluster.inventory()).node(found.node)
    config = await unlocked_config(cluster, found)
    nic = nic.strip().lower()
    if not re.fullmatch(r"net[0-9]{1,2}", nic):
        raise invalid(f"'{shorten(nic, 40)}' is not a NIC's key.", "Write net0, net1 and so on.")
    if found.kind == "lxc" and (iso is not None or boot_order is not None):
        raise StewardError("unsupported", "A container has no CD drive and no boot order.", "Leave those out.", "no")
    edit = Edit(found.kind, config)
    edit.options(options)
    edit.name(name)
    edit.set(cores=cores, description=notes, onboot=onboot, protection=protection)
    edit.memory(memory)
    edit.tags(tags)
    if iso is not None:
        ejects = iso.strip().lower() == "none"
        edit.iso(None if ejects else (await find_image(cluster, iso, ["iso"], [node])).volume)
    edit.nic(nic, bridge and pick_bridge(node.node, await read_bridges(cluster, [node]), bridge), vlan)
    edit.boot_order(boot_order)
    edit.address(nic, ip, gateway)
    edit.login(user, password, ssh_keys)
    edit.check()
    await choose_formats(cluster, edit)

    changes = edit.changes
    is_template = config.is_template
    steps = [config_step(found, config, changes)] if changes else []
    deeds = [f"change {some(changes, 5)} of {found.label}"] if changes else []
    warnings = _warnings(edit, node)
    if disk_size:
        disk = find_disk(found, config, None)
        home = Capacity(await cluster.inventory()).storage(found.node, str(disk.storage))
        growth = plan_growth(found, config, disk, disk_size, home)
        steps += growth.steps
        warnings += growth.warnings
        if growth.steps:
            which = "its disk" if changes else f"the disk of {found.label}"
            deeds.append(f"grow {which} {growth.summary}")
    if template is False and is_template:
        raise StewardError("unsupported", "A template cannot be turned back.", "Make a full clone of it.", "no")
    if template and not is_template:
        steps.append(await _template_step(cluster, found))
        deeds.append(f"turn {'it' if changes else found.label} into a template")
    if not steps:
        return Plan(f"Nothing given differs from what {found.label} has.")
    return Plan(" and ".join(deeds), steps, warnings)


async def _template_step(cluster: Cluster, guest: Guest) -> Step:
    status, snapshots = await asyncio.gather(read_status(cluster.api, guest), read_snapshots(cluster.api, guest))
    if status.state != "stopped":
        raise StewardError("wrong_state", f"{guest.label} is {status.state}.", "Shut it down to make it a template.")
    if snapshots:
        message = f"A template can have no snapshots, and {guest.label} has {some(each.name for each in snapshots)}."
        raise StewardError("wrong_state", message, "Delete them, or convert a full clone.")
    return Step(
        f"turn {guest.label} into a template, which can never run again",
        "POST",
        guest.path("template"),
        guards=[state_fact(guest, "stopped")],
        end=EndState(
            expect=[Fact(f"{guest.label} is a template", guest.path("config"), {"template": True, "lock": None})],
            patience=60,  # For a container, Proxmox does not tell which task does it.
        ),
    )


def _warnings(edit: Edit, node: Node) -> list[str]:
    changes, result = edit.changes, edit.result
    warnings = [
        f"Deleting {key} destroys {edit.config[key]} and its data."
        for key, value in changes.items()
        if key.startswith("unused") and value is None
    ]
    if "cores" in changes and str(result.get("sockets", 1)) != "1":
        warnings.append(f"Cores count for each socket, and it has {result['sockets']}.")
    if "memory" in changes and node.maxmem and result.memory > node.maxmem:
        warnings.append(f"{node.node} has only {size_text(node.maxmem)} of memory in all.")
    return warnings
