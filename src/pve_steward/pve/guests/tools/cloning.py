"""Cloning a guest or a template."""

import asyncio
from typing import Annotated

from msgspec.structs import replace

from pve_steward.errors import StewardError, invalid, not_found, some
from pve_steward.gate.plan import Plan, Step
from pve_steward.pve.client.paths import LATE_DIGEST
from pve_steward.pve.guests.arguments import (
    Cores,
    Gateway,
    Ip,
    Memory,
    NewId,
    NewName,
    Password,
    Pool,
    SshKeys,
    Start,
    User,
)
from pve_steward.pve.guests.decisions import edits
from pve_steward.pve.guests.decisions.cloning import (
    check_has_only_volumes,
    copied_disks,
    not_copied_from_snapshots,
    why_not_linked,
)
from pve_steward.pve.guests.decisions.edits import NAME_KEY, Edit
from pve_steward.pve.guests.decisions.formats import clone_format
from pve_steward.pve.guests.decisions.placement import Capacity, check_makes_disks, overcommit_warnings, pick_storage
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.features import has_feature
from pve_steward.pve.guests.reads.guest import read_config, read_snapshot_config, read_snapshots, read_status
from pve_steward.pve.guests.steps.config import resize_step, setup_step, unlocked_config
from pve_steward.pve.guests.steps.creation import (
    chained,
    guest_creation_step,
    known_pool,
    new_guest,
    reserve_vmid,
    start_step,
    unused_name,
)
from pve_steward.pve.guests.steps.mirroring import check_can_mirror
from pve_steward.pve.ha.decisions import nodes_for_guests, nodes_in_maintenance
from pve_steward.pve.inventory.reads import Guest, Inventory, Node, Storage
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.migration.clones import move_of_clone, with_copied_disks
from pve_steward.pve.storage.abilities import ByStorage
from pve_steward.pve.storage.reads.abilities import read_abilities
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool

AsSource = Annotated[str, about("Default the source's")]


@tool("guests", "Clone a guest", risks=("safe", "destructive"))
async def clone_guest(
    cluster: Cluster,
    *,
    guest: Annotated[str, about("Source ID or name")],
    name: NewName,
    full: Annotated[bool, about("Copy the disks; default links to a template")] | None = None,
    snapshot: Annotated[str, about("Copy this state; a running container needs one")] | None = None,
    node: AsSource | None = None,
    storage: AsSource | None = None,
    cores: Cores | None = None,
    memory: Memory | None = None,
    disk_size: Annotated[str, about("32G or +10G")] | None = None,
    ip: Ip | None = None,
    gateway: Gateway | None = None,
    user: User | None = None,
    password: Password | None = None,
    ssh_keys: SshKeys | None = None,
    vmid: NewId | None = None,
    pool: Pool | None = None,
    start: Start = False,
) -> Plan:
    """Copy a guest or template and set it up. From an image use create_guest."""
    source = await cluster.guest(guest)
    inventory = await cluster.named_inventory()
    name = unused_name(inventory, name)
    pool = known_pool(inventory, pool)
    target = inventory.node(node or cluster.drafting.picks.get("node") or source.node)
    if target.is_down:
        raise node_offline(target.node)
    config, new_id, abilities = await asyncio.gather(
        _config_to_copy(cluster, source, snapshot), reserve_vmid(cluster, vmid), read_abilities(cluster)
    )
    check_has_only_volumes(source, config)
    if snapshot:
        await _check_snapshot_copies(cluster, source, snapshot, config, abilities)
    disks = [disk for disk in config.disks if disk.storage and not disk.is_unused]
    size = sum(disk.size or 0 for disk in disks if not disk.is_cdrom)
    home = pick_storage(inventory, source.node, source.kind, size, storage) if storage else None
    storage = home.storage if home else None
    capacity = Capacity((await cluster.scoped()).whole)
    used = [home, *(capacity.storage(source.node, str(disk.storage)) for disk in disks)]
    if not node and target.node in nodes_in_maintenance(inventory):
        target = _other_node(inventory, capacity, [each for each in used if each]) or target
        cluster.drafting.picks["node"] = target.node
    # Proxmox clones to another node only from and to shared storage. Any other copy is made here, and then moved.
    moves = target.node != source.node and any(each and not each.shared for each in used)
    stays = "a linked clone stays on its template's storage" if storage or moves else None
    full = _is_full(full, why_not_linked(source, config, abilities) or stays)
    if full and not storage:
        for disk in copied_disks(config):
            if beside_source := capacity.storage(source.node, str(disk.storage)):
                check_makes_disks(beside_source, "Name a `storage` for the copy.")
    format = clone_format(config, storage, abilities) if full and source.kind == "qemu" else None
    if storage and not snapshot:
        await check_can_mirror(cluster, source, disks, storage, abilities)

    clone = new_guest(source.kind, new_id, source.node if moves else target.node, name)
    params = {
        "newid": new_id,
        NAME_KEY[source.kind]: name,
        "full": int(full),
        "snapname": snapshot,
        "storage": storage,
        "format": format,
        "target": clone.node if clone.node != source.node else None,
        "pool": pool,
    }
    summary = f"make {clone.label} a {'full' if full else 'linked'} clone of {source.label}"
    steps = [guest_creation_step(summary, source.path("clone"), params, clone, "" if vmid else "newid")]

    edit = Edit(source.kind, _without_identity(config))
    edit.set(cores=cores)
    if not config.is_template:
        edit.set(onboot=False)  # Else the next boot of its node would start it beside its source.
    edit.memory(memory)
    edit.address("net0", ip, gateway)
    edit.login(user, password, ssh_keys)
    edit.check()
    if edit.changes:
        steps.append(setup_step(clone, edit.config, edit.changes))
    if disk_size:
        steps += _growth(clone, config, disk_size)
    if moves:
        copied = with_copied_disks(edit.result, source.kind, storage, format, abilities)
        steps.append(await move_of_clone(cluster, source, clone, copied, target, abilities))
    if start:
        steps.append(start_step(replace(clone, node=target.node), edit.result))
    warnings = _address_warnings(config, edit.result) + (overcommit_warnings(home, size) if home else [])
    facts = {"vmid": new_id, "node": target.node} | ({} if start else {"state": "stopped"})
    return Plan(f"clone {source.label} as {name} on {target.node}", chained(steps, new_id), warnings, facts)


async def _config_to_copy(cluster: Cluster, source: Guest, snapshot: str | None) -> GuestConfig:
    """A clone gets none of the changes that are pending."""
    _, config = await asyncio.gather(unlocked_config(cluster, source), read_config(cluster.api, source, current=True))
    if snapshot:
        names = [each.name for each in await read_snapshots(cluster.api, source)]
        if snapshot not in names:
            raise not_found(f"snapshot of {source.label} named", snapshot, names, f"It has {some(names) or 'none'}.")
        return await read_snapshot_config(cluster.api, source, snapshot)
    needs_rest = source.kind == "lxc" or "tpmstate0" in config
    if needs_rest and (await read_status(cluster.api, source)).state != "stopped":
        if source.kind == "qemu":
            message = f"{source.label} is running, and Proxmox cannot copy a TPM's state while it is in use."
            raise StewardError("wrong_state", message, "Shut it down, or restore a backup under a new ID.")
        message = f"{source.label} is running, and Proxmox copies a running container only from a snapshot."
        raise StewardError(
            "wrong_state", message, "Take one with create_snapshot and give `snapshot`, or shut it down."
        )
    return config


async def _check_snapshot_copies(
    cluster: Cluster, source: Guest, snapshot: str, config: GuestConfig, abilities: ByStorage
) -> None:
    """Proxmox's answer overlooks a cloud-init drive, and names no disk."""
    disks = [f"{disk.key} on {disk.storage}" for disk in not_copied_from_snapshots(source, config, abilities)]
    if disks or (source.kind == "qemu" and not await has_feature(cluster.api, source, "copy", snapshot)):
        message = f"Proxmox cannot clone a VM from a snapshot of {some(disks) or 'its disks'}."
        raise StewardError("unsupported", message, "Leave `snapshot` out, or restore a backup under a new ID.")


def _other_node(inventory: Inventory, capacity: Capacity, storages: list[Storage]) -> Node | None:
    """The one with the most free memory among those that have storages of these names."""

    def has_them(node: Node) -> bool:
        there = (capacity.storage(node.node, storage.storage) for storage in storages)
        return all(storage and storage.is_available for storage in there)

    return max(filter(has_them, nodes_for_guests(inventory)), key=lambda node: capacity.memory(node) or 0, default=None)


def _is_full(asked: bool | None, why_not_linked: str | None) -> bool:
    if asked is False and why_not_linked:
        raise invalid(f"It cannot be linked: {why_not_linked}.", "Leave `full` out.")
    return bool(asked or why_not_linked)


def _without_identity(config: GuestConfig) -> GuestConfig:
    """Writing a NIC of the source to its clone must not hand over the MAC."""
    unused = {disk.key for disk in config.disks if disk.is_unused}
    kept = config.without({"parent", "template", *unused})
    return kept.with_new_macs().with_values({"digest": LATE_DIGEST})


def _growth(clone: Guest, config: GuestConfig, typed: str) -> list[Step]:
    disk = config.main_disk
    if disk is None:
        raise invalid("The source has no disk to grow.", "Leave disk_size out.")
    size = edits.disk_size(typed, disk)
    return [resize_step(clone, disk.key, disk.size, size)] if size != disk.size else []


def _address_warnings(config: GuestConfig, cloned: GuestConfig) -> list[str]:
    """Whether another guest is using the address is judged when the clone starts."""
    shared = [address for address in cloned.static_addresses if address in config.static_addresses]
    return [f"The clone has the same static address as its source: {', '.join(shared)}."] if shared else []
