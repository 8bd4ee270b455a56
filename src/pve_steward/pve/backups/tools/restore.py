"""Restoring a backup, as a copy or over its guest."""

import asyncio
import re
from typing import Annotated, Any

from msgspec.structs import replace

from pve_steward.errors import StewardError, invalid, not_found, some
from pve_steward.gate.plan import Fact, Plan, Step
from pve_steward.pve.backups.decisions.restore_disks import PlacedDisk, container_params, place_disks
from pve_steward.pve.backups.decisions.saved_disks import ROOT, saved_disks
from pve_steward.pve.backups.reads.backups import Backup, Backups, read_backups, unfinished
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.guests.decisions.edits import NAME_KEY
from pve_steward.pve.guests.end_states import START_SECONDS, start_failed
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.disk_loss import borrowed, find_borrowers, read_own_disks
from pve_steward.pve.guests.reads.guest import read_saved_config, read_snapshots, read_status
from pve_steward.pve.guests.steps.creation import new_guest, reserve_vmid
from pve_steward.pve.guests.steps.power import power_step, state_fact
from pve_steward.pve.ha.decisions import nodes_in_maintenance
from pve_steward.pve.inventory.ids import FIRST_ID, LAST_ID
from pve_steward.pve.inventory.planning import locked
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.storage.reads.ownership import OwnedDisk, Ownership
from pve_steward.pve.storage.reads.storages import storages_holding, unreadable
from pve_steward.pve.storage.steps import listed_fact
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import age_days, count, utc
from pve_steward.wire.paths import api_path


@tool("backups", "Restore a backup", risks=("safe", "destructive"))
async def restore_backup(
    cluster: Cluster,
    *,
    guest: Annotated[str, about("ID or name, for its newest backup")] | None = None,
    backup: Annotated[str, about("Or a volume from list_backups")] | None = None,
    overwrite: Annotated[bool, about("Shut down and replace the guest itself, losing its data")] = False,
    new_id: Annotated[int, about("The copy's ID; default next free", ge=FIRST_ID, le=LAST_ID)] | None = None,
    node: Annotated[str, about("Default the guest's")] | None = None,
    storage: Annotated[str, about("For disks; default as before")] | None = None,
    start: Annotated[bool, about("Start it afterwards")] = False,
) -> Plan:
    """Restore a VM or container from a backup, by default as a stopped copy with a new ID and MACs. For snapshots use
    rollback_snapshot."""
    if overwrite and new_id:
        raise invalid("`overwrite` restores to the guest's own ID, so `new_id` cannot apply.", "Give one of them.")
    chosen = await _choose(cluster, guest, backup, node)
    inventory = await cluster.named_inventory()
    original = inventory.by_id.get(chosen.vmid or 0)
    replaced = original if overwrite else None
    on_node = _node_for(chosen, original, replaced, node, inventory)
    saved, vmid = await asyncio.gather(
        read_saved_config(cluster.api, on_node, chosen.volid),
        _id_for(cluster, chosen.vmid if overwrite else new_id, replaced),
    )
    is_vm = ".vma" in chosen.volid if chosen.kind is None else chosen.kind == "qemu"
    name_key = "name" if is_vm else "hostname"
    new = new_guest("qemu" if is_vm else "lxc", vmid, on_node, saved.name)
    params: dict[str, Any] = {"archive": chosen.volid} if is_vm else {"ostemplate": chosen.volid, "restore": 1}
    params["vmid"] = vmid
    if start:
        params["start"] = 1
    placed = place_disks(new, saved, storage, inventory)
    if is_vm:
        if storage:
            params["storage"] = storages_holding(inventory, "images", storage, on_node)[0].storage
    else:
        # A copy never gets the host's folders: it would write to its original's data.
        keeps_mounts = overwrite and cluster.api.principal == ROOT
        params |= container_params(placed, saved, keeps_host_mounts=keeps_mounts)
    and_start = ", and start it" if start else ""
    source = f"the backup of {utc(chosen.ctime)}" if not chosen.renamed else chosen.volid
    warnings = _doubts(chosen, saved)
    if replaced:
        before, losses = await _clear_the_way(cluster, replaced, new, chosen, placed)
        steps = [*before, _restore_step(new, chosen, params | {"force": 1})]
        afterwards = f"{replaced.label} will be {'started' if start else 'left stopped'}."
        chained = [replace(step, chain="restore") for step in steps]
        return Plan(f"overwrite {replaced.label} with {source}{and_start}", chained, [*losses, *warnings, afterwards])
    subject = f"{new.name} ({chosen.vmid})" if new.name and chosen.vmid else new.label
    if not overwrite:
        params |= _as_a_copy(saved, name_key, inventory, original_exists=original is not None)
    new = replace(new, name=params.get(name_key, new.name))
    if cluster.scope.hides_guests:  # The scope can only judge what the request says.
        marks = {name_key: new.name, "tags": saved.get("tags"), "pool": original and original.pool}
        params |= {key: value for key, value in marks.items() if value}
    step = replace(_restore_step(new, chosen, params), free_id="" if new_id or overwrite else "vmid")
    facts = {"vmid": vmid, "node": on_node} | ({} if start else {"state": "stopped"})
    return Plan(f"restore {subject} from {source} as {new.label}{and_start}", [step], warnings, facts)


async def _choose(cluster: Cluster, reference: str | None, volid: str | None, node: str | None) -> Backup:
    if not reference and not volid:
        raise invalid("Neither `guest` nor `backup` was given.", "Name a guest, or a volume from list_backups.")
    owner = None
    if reference:
        is_id = re.fullmatch(r"[0-9]{1,9}", reference.strip())
        owner = int(reference) if is_id else (await cluster.guest(reference)).vmid
    guests = None if owner is None else [str(owner)]
    if volid is None and "backup" in cluster.drafting.picks:  # The one that was shown, even if a newer one has come.
        volid, node = cluster.drafting.picks["backup"]
    if volid is None:
        newest = _newest(cluster, await read_backups(cluster, guests=guests), owner or 0)
        cluster.drafting.picks["backup"] = [newest.volid, newest.storage.node]
        return newest
    storage = storage_of(volid.strip())
    if not storage:
        raise invalid("`backup` is not a volume ID.", "Give it as list_backups shows it: storage:backup/name.")
    listed = await read_backups(cluster, guests=guests, storage=storage)
    alike = [each for each in listed.with_unfinished if each.volid.partition(":")[2] == volid.strip().partition(":")[2]]
    if len(alike) > 1:
        wanted = (await cluster.inventory()).node(node).node if node else None
        nodes = some(each.storage.node for each in alike)
        alike = [each for each in alike if each.storage.node == wanted]
        if not alike:
            raise StewardError("ambiguous", f"{nodes} each hold a backup of that name.", "Give `node`.")
    if not alike and listed.unseen:
        raise unreadable(cluster, listed.unseen[0])
    if not alike:
        raise not_found(f"backup of {reference}" if reference else "backup", volid, [], "list_backups shows them.")
    if alike[0].unfinished:
        raise unfinished(alike[0].volid)
    return alike[0]


def _newest(cluster: Cluster, listed: Backups, vmid: int) -> Backup:
    newest = listed.newest(vmid)
    if newest is None and listed.unseen:
        raise unreadable(cluster, listed.unseen[0])
    if newest is None:
        found = "on the storages that this token sees"
        if listed.with_unfinished:
            found = "that is whole, sound, dated and clearly its own"
        message = f"Guest {vmid} has no backup {found}."
        raise StewardError("not_found", message, "list_backups shows what there is; pass one as `backup`.")
    if listed.unseen:
        cluster.warnings.add(f"A newer backup may lie on {some(each.label for each in listed.unseen)}.")
    if passed := sum(each.ctime > newest.ctime for each in listed.with_unfinished):
        why = "unfinished, corrupt, of unknown date, or another guest's"
        cluster.warnings.add(f"Passed over {count(passed, 'newer backup')}: {why}.")
    return newest


def _node_for(
    backup: Backup, original: Guest | None, replaced: Guest | None, name: str | None, inventory: Inventory
) -> str:
    reaching = [backup.storage.node]
    if backup.storage.shared:
        reaching += [row.node for row in inventory.storages if row.storage == backup.storage.storage]
    node = replaced.node if replaced else None
    if name:
        node = inventory.node(name).node
    if replaced and node != replaced.node:
        raise invalid(
            f"{replaced.label} is on {replaced.node}, and can only be overwritten there.", "Leave out `node`."
        )
    if node is None:
        return _default_node(reaching, original, inventory)
    if node in inventory.down_nodes:
        raise node_offline(node)
    if node not in reaching:
        next = f"Restore it as a copy on {reaching[0]}, or choose another backup."
        raise invalid(f"{node} cannot reach this backup, which lies on {backup.storage.label}.", next)
    return node


def _default_node(reaching: list[str], original: Guest | None, inventory: Inventory) -> str:
    """The original's node if it can take a guest. One in maintenance is used only where no other has the backup."""
    avoided = inventory.down_nodes | nodes_in_maintenance(inventory)
    usable = [node for node in reaching if node not in avoided] or reaching[:1]
    return original.node if original and original.node in usable else usable[0]


async def _id_for(cluster: Cluster, wanted: int | None, replaced: Guest | None) -> int:
    if replaced:
        return replaced.vmid
    try:
        return await reserve_vmid(cluster, wanted)
    except StewardError as error:
        if wanted and error.code == "id_taken":
            error.next = "Leave out `new_id` and `overwrite` for a copy."
        raise


def _as_a_copy(saved: GuestConfig, name_key: str, inventory: Inventory, *, original_exists: bool) -> dict[str, Any]:
    """A copy gets new MACs and a name that no guest has. While its original exists, it does not start at boot."""
    params: dict[str, Any] = {"unique": 1}
    if original_exists and saved.starts_at_boot:
        params["onboot"] = 0
    name = saved.name or ""
    if name.lower() in inventory.by_name:
        host, dot, domain = name.partition(".")
        endings = ("restored", *(f"restored{number}" for number in range(2, len(inventory.guests) + 2)))
        names = (f"{host[:48]}-{ending}{dot}{domain}" for ending in endings)
        params[name_key] = next(each for each in names if each.lower() not in inventory.by_name)
    return params


def _doubts(backup: Backup, saved: GuestConfig) -> list[str]:
    left_out = [disk.key for disk in saved_disks(saved) if not disk.is_backed_up]
    doubts = []
    if not backup.is_sound:
        doubts.append("This backup failed verification, so it may be corrupt.")
    if backup.foreign:
        doubts.append("This backup's type or notes do not fit the guest that has its ID now.")
    if left_out:
        doubts.append(f"The backup does not hold the data of {', '.join(left_out)}.")
    return doubts


async def _clear_the_way(
    cluster: Cluster, guest: Guest, new: Guest, backup: Backup, placed: list[PlacedDisk]
) -> tuple[list[Step], list[str]]:
    """The shutdown that an overwrite needs, and what the overwrite loses."""
    if new.kind != guest.kind:
        raise invalid(f"{guest.label} is a {guest.guest_type}, and this backup is not.", "Restore it as a copy.")
    status, (config, disks), snapshots = await asyncio.gather(
        read_status(cluster.api, guest),
        read_own_disks(cluster, guest, Ownership(cluster.api)),
        read_snapshots(cluster.api, guest),
    )
    if config.has_protection:
        next = "Restore it as a copy, or lift that first with configure_guest."
        raise StewardError("protected", f"{guest.label} has Proxmox's protection flag.", next, "no")
    if status.lock:
        raise locked(guest, status.lock)
    if status.state not in ("running", "stopped"):
        raise StewardError("wrong_state", f"{guest.label} is {status.state}.", "Stop it first with power_guests.")
    # Of a VM, Proxmox destroys the disks that the backup replaces. Of a container it destroys all.
    restored = {disk.key for disk, _ in placed if disk.is_backed_up}
    destroyed = [disk for disk in disks if disk.key in restored or guest.kind == "lxc"]
    if users := (await find_borrowers(cluster, {guest.vmid: destroyed}))[guest.vmid]:
        refusal = borrowed(users, await cluster.scoped())
        raise StewardError(refusal.code, f"{guest.label} cannot be overwritten: {refusal.message}.", refusal.next)
    age = "" if backup.renamed else f" ({age_days(backup.ctime)} days)"
    losses = [
        f"Lost: all data and settings of {guest.label} since the backup{age}. A failed restore leaves no way back."
    ]
    if snapshots:
        losses.append(f"Lost: its snapshots {', '.join(snapshot.name for snapshot in snapshots)}.")
    losses += _disk_losses(guest, disks, restored)
    if status.state == "stopped":
        return [], losses
    return [power_step(guest, "shutdown", "running", is_ha=status.ha.managed, undoable=False)], losses


def _disk_losses(guest: Guest, disks: list[OwnedDisk], restored: set[str]) -> list[str]:
    replaced = ", ".join(f"{disk.key} {disk.label}" for disk in disks if disk.key in restored)
    others = ", ".join(f"{disk.key} {disk.label}" for disk in disks if disk.key not in restored)
    losses = [f"Destroyed, and made anew from the backup: {replaced}."] if replaced else []
    if others:
        losses.append(f"{'Destroyed' if guest.kind == 'lxc' else 'Left detached'}, and not in the backup: {others}.")
    return losses


def _restore_step(new: Guest, backup: Backup, params: dict[str, Any]) -> Step:
    only = {"content": "backup"} | ({"vmid": backup.vmid} if backup.vmid else {})
    summary = f"restore {backup.volid} to {new.vmid} on {new.node}{', and start it' if 'start' in params else ''}"
    step = Step(summary, "POST", api_path("nodes", new.node, new.kind), params)
    if "force" in params:  # Proxmox may destroy the old disks before it opens the archive.
        step.guards = [listed_fact("the backup exists", backup.storage, backup.volid, only), state_fact(new, "stopped")]
    # Should the answer be lost, the name tells it from another guest that took the ID.
    has = {"lock": None} | ({NAME_KEY[new.kind]: new.name} if new.name else {})
    step.end.expect = [Fact(f"guest {new.vmid} is restored and unlocked", new.path("config"), has)]
    if "start" in params:
        step.end.expect.append(state_fact(new, "running"))
        step.end.fails_if = [start_failed(new)]
        step.end.patience = START_SECONDS
    return step
