"""Growing, limiting, adding, moving and detaching a guest's disks."""

import asyncio
import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Struct

from pve_steward.errors import StewardError, invalid, some
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report, not_as_planned
from pve_steward.pve.client.devices import storage_of, volume_of
from pve_steward.pve.guests.decisions.edits import Edit, allocation, disk_size, free_key
from pve_steward.pve.guests.decisions.formats import disk_format
from pve_steward.pve.guests.decisions.placement import Capacity, free_space, no_room, overcommit_warnings, pick_storage
from pve_steward.pve.guests.decisions.throttles import limit_changes
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import read_replications, read_status
from pve_steward.pve.guests.steps.config import config_step, unlocked_config
from pve_steward.pve.guests.steps.disks import check_is_volume, find_disk, plan_growth
from pve_steward.pve.guests.steps.formats import takes_a_format
from pve_steward.pve.guests.steps.mirroring import check_can_mirror
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.abilities import BY_TYPE, QCOW2, Abilities, ByStorage, format_of
from pve_steward.pve.storage.reads.abilities import read_abilities
from pve_steward.pve.storage.reads.holdings import read_snapshot_configs
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import size_text
from pve_steward.wire.properties import BARE
from pve_steward.wire.reader import Json

SLOTS = {"scsi": 31, "virtio": 16, "sata": 6, "mp": 256, "unused": 256}
Limits = Annotated[dict[str, float], about("VM only: mbps (MiB/s), iops, each also with _rd, _wr, _max; 0 clears")]


@tool("guests", "Configure a disk", risks=("disruptive", "destructive"))
async def configure_disk(
    cluster: Cluster,
    *,
    guest: GuestRef,
    disk: Annotated[str, about("scsi0, rootfs, mp0...; new adds one; default the boot disk")] | None = None,
    size: Annotated[str, about("64G or +10G; never shrinks")] | None = None,
    limits: Limits | None = None,
    storage: Annotated[str, about("Move it there, or put the new one there")] | None = None,
    format: Annotated[Literal["qcow2", "raw"], about("VM only; converts it")] | None = None,
    delete_source: Annotated[bool, about("After a move; default keeps it as unused")] = False,
    mount_path: Annotated[str, about("For a container's new disk, such as /data")] | None = None,
    detach: Annotated[bool, about("Keeps its data as unused")] = False,
) -> Plan:
    """Grow, limit, add, move or detach one disk of a guest. For other settings use configure_guest."""
    found = await cluster.guest(guest)
    inventory = await cluster.inventory()
    config, abilities = await asyncio.gather(unlocked_config(cluster, found), read_abilities(cluster))
    edit = Edit(found.kind, config)
    key = disk.strip().lower() if disk else None
    if limits and found.kind == "lxc":
        raise StewardError("unsupported", "Proxmox cannot limit a container's disks.", "Leave `limits` out.", "no")
    if format and found.kind == "lxc":
        raise StewardError("unsupported", "A container's disks have no choice of format.", "Leave `format` out.", "no")
    if detach and (key in (None, "new") or size or limits or storage or format):
        raise invalid("`detach` needs `disk`, and goes with no other change.", "Name the disk, such as scsi1.")
    if mount_path and (key, found.kind) != ("new", "lxc"):
        raise invalid("`mount_path` is for a container's new disk.", 'Give disk="new", or leave it out.')
    if key == "new":
        if not size or (found.kind == "lxc" and not re.fullmatch(r"/.+", mount_path or "")):
            raise invalid("A new disk needs `size`, and in a container `mount_path`.", "Write 32G, and /data.")
        place = await _place_for_new(cluster, found, config, disk_size(size), storage)
        _check_holds(place, format, abilities)
        # Unlike a VM's disk, a mount point is left out of backups unless it says otherwise.
        properties = {"mp": mount_path, "backup": "1"} if mount_path else limit_changes({}, limits or {})
        usual = disk_format(abilities.get(place.storage), config) if found.kind == "qemu" else None
        return _add(found, edit, disk_size(size), place, {**properties, "format": format or usual})
    chosen = find_disk(found, edit.config, key)
    if detach:
        return _detach(found, edit.config, chosen)
    if not (size or limits or storage or format):
        raise invalid("No change was given.", "Give size, limits, storage, format or detach.")
    if storage or format:
        check_is_volume(chosen)

    plan = Plan("")
    deeds = []
    edit.merge(chosen.key, limit_changes(chosen.properties, limits or {}))
    if edit.changes:
        plan.steps.append(config_step(found, edit.config, edit.changes))
        deeds.append("change its limits")
    home = Capacity(inventory).storage(found.node, str(chosen.storage))
    moves = storage is not None and inventory.storage(storage, found.node) is not home
    if moves or (format and format != format_of(chosen.volume)):
        home = pick_storage(inventory, found.node, found.kind, chosen.size or 0, storage or chosen.storage)
        if full := no_room(home.label, chosen.size or 0, free_space(home)):
            raise full
        _check_holds(home, format, abilities)
        await _check_can_move(cluster, found, config, chosen, delete_source)
        await check_can_mirror(cluster, found, [chosen], home.storage, abilities)
        new_format = await _format_after_move(cluster, found, config, chosen, format, abilities.get(home.storage))
        plan.steps.append(_move_step(found, config, chosen, home.storage, new_format, delete_source))
        deed = f"move it to {home.storage}" if moves else f"convert it to {new_format}"
        deeds.append(deed + (" and delete the source" if delete_source else ""))
        if not delete_source and config.has_snapshots:
            plan.warnings.append("Its snapshots stay with the source, so a rollback returns to that.")
    is_converted = moves or format is not None
    if size and (growth := plan_growth(found, config, chosen, size, home, is_converted=is_converted)).steps:
        plan.steps += growth.steps
        plan.warnings += growth.warnings
        deeds.append(f"grow it {growth.summary}")
    plan.summary = f"{chosen.key} of {found.label}: {', '.join(deeds) or 'already as asked.'}"
    return plan


def _slot(config: GuestConfig, bus: str) -> str:
    return free_key(config, [f"{bus}{number}" for number in range(SLOTS[bus])])


async def _place_for_new(
    cluster: Cluster, guest: Guest, config: GuestConfig, size: int, storage: str | None
) -> Storage:
    inventory = await cluster.inventory()
    storage = storage or cluster.drafting.picks.get("storage")
    first = config.main_disk
    beside = Capacity(inventory).storage(guest.node, str(first.storage)) if first else None
    if not storage and beside and not no_room(beside.label, size, free_space(beside)):
        storage = beside.storage
    home = pick_storage(inventory, guest.node, guest.kind, size, storage)
    cluster.drafting.picks["storage"] = home.storage
    if not home.shared and home.plugintype in BY_TYPE and not BY_TYPE[home.plugintype].replicates:
        jobs = await cluster.warnings.attempt("the replication jobs", read_replications(cluster.api))
        if any(job.guest == guest.vmid for job in jobs or ()):
            message = f"{guest.label} is replicated, and Proxmox cannot replicate a disk on {home.storage}."
            raise StewardError("unsupported", message, "Name a `storage` that is ZFS or shared.")
    return home


def _check_holds(storage: Storage, format: str | None, abilities: ByStorage) -> None:
    if format and storage.storage in abilities and format not in abilities[storage.storage].formats:
        raise invalid(f"{storage.storage} holds no {format} disks.", "Leave `format` out, or name another `storage`.")


def _add(guest: Guest, edit: Edit, wanted: int, home: Storage, properties: Mapping[str, object]) -> Plan:
    first = edit.config.main_disk
    if guest.kind == "lxc":
        key = _slot(edit.config, "mp")
    else:
        bus = first.key.rstrip("0123456789") if first else "scsi"
        key = _slot(edit.config, bus if bus in SLOTS else "sata")
    edit.merge(key, {BARE: allocation(home.storage, wanted), **properties})
    summary = f"add {key} of {size_text(wanted)} on {home.storage} to {guest.label}"
    steps = [config_step(guest, edit.config, edit.changes)]
    return Plan(summary, steps, overcommit_warnings(home, wanted), {"disk": key, "storage": home.storage})


def _detach(guest: Guest, config: GuestConfig, disk: Disk) -> Plan:
    if disk.key == "rootfs":
        raise StewardError("unsupported", "A container cannot lose its rootfs.", "delete_guests removes it.", "no")
    if config.has_protection:
        raise StewardError("protected", f"{guest.label} has protection on.", "Lifting it is a change of its own.", "no")
    warnings = [f"{guest.label} boots from {disk.key}."] if disk == config.main_disk else []
    steps = [config_step(guest, config, {disk.key: None})]
    return Plan(f"detach {disk.key} from {guest.label}, keeping its data", steps, warnings, {"volume": disk.volume})


async def _check_can_move(cluster: Cluster, guest: Guest, config: GuestConfig, disk: Disk, deletes: bool) -> None:
    needs_rest = guest.kind == "lxc" or disk.key.startswith("tpmstate")
    if needs_rest and (await read_status(cluster.api, guest)).state != "stopped":
        what = "disk of a running container" if guest.kind == "lxc" else "TPM state of a running VM"
        raise StewardError("wrong_state", f"Proxmox moves no {what}.", "Shut it down first.")
    snapshots = await read_snapshot_configs(cluster.api, guest) if deletes else {}
    if holders := [name for name, saved in snapshots.items() if disk.volume in (each.volume for each in saved.disks)]:
        message = f"These snapshots of {guest.label} need the source: {some(holders)}."
        raise invalid(message, "Leave delete_source out, or delete them.")


async def _format_after_move(
    cluster: Cluster, guest: Guest, config: GuestConfig, disk: Disk, asked: str | None, storage: Abilities | None
) -> str | None:
    format = asked or (disk_format(storage, config) if guest.kind == "qemu" else None)
    if not format or await takes_a_format(cluster, disk.key):
        return format
    if asked == QCOW2:
        raise StewardError("unsupported", "Before version 9.1 a TPM's state is always raw.", "Move it instead.", "no")
    return None


def _move_step(guest: Guest, config: GuestConfig, disk: Disk, storage: str, format: str | None, deletes: bool) -> Step:
    is_vm = guest.kind == "qemu"
    unused = _slot(config, "unused")
    kept = Fact(f"the source is kept as {unused}", guest.path("config"), {unused: disk.volume, "lock": None})
    fate = f"delete {disk.volume}" if deletes else f"keep {disk.volume} as {unused}"
    source = {name: text for name, text in disk.properties.items() if text == disk.volume}
    params = {"disk" if is_vm else "volume": disk.key, "storage": storage, "digest": config.digest}
    return Step(
        f"move {disk.key} of {guest.label} to {storage}{f' as {format}' if format else ''}, and {fate}",
        "POST",
        guest.path("move_disk" if is_vm else "move_volume"),
        params | ({"format": format} if format else {}) | ({"delete": 1} if deletes else {}),
        guards=[Fact(f"{disk.key} is still that disk", guest.path("config"), {disk.key: source})],
        earlier={disk.key: config[disk.key]},
        end=EndState(expect=[] if deletes else [kept], read_back=MovedDisk()),
    )


class MovedDisk(Struct, ReadBack, tag="moved_disk"):
    async def read(self, finished: Finished[Cluster]) -> Report:
        params = finished.step.params
        key = params.get("disk") or params["volume"]
        guest_path = finished.step.path.rpartition("/")[0]
        config = GuestConfig(await finished.view.api.get(f"{guest_path}/config", Json))
        volume = volume_of(config.get(key, ""))
        if storage_of(volume) != params["storage"]:
            raise not_as_planned(f"Proxmox accepted it, but {key} is {volume or 'gone'}.")
        if params.get("format", format_of(volume)) != format_of(volume):
            raise not_as_planned(f"Proxmox accepted it, but {key} is {volume}, which is not {params['format']}.")
        return Report(result={"volume": volume})
