"""Growing, limiting, adding, moving and detaching a guest's disks."""

import re
from typing import Annotated

from msgspec import Struct

from pve_steward.errors import StewardError, invalid
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report, not_as_planned
from pve_steward.pve.client.devices import storage_of, volume_of
from pve_steward.pve.guests.decisions.edits import Edit, allocation, disk_size, free_key
from pve_steward.pve.guests.decisions.placement import Capacity, free_space, no_room, overcommit_warnings, pick_storage
from pve_steward.pve.guests.decisions.throttles import limit_changes
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import read_status
from pve_steward.pve.guests.steps.config import config_step, unlocked_config
from pve_steward.pve.guests.steps.disks import check_is_volume, find_disk, plan_growth
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.inventory.view import Cluster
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
    delete_source: Annotated[bool, about("After a move; default keeps it as unused")] = False,
    mount_path: Annotated[str, about("For a container's new disk, such as /data")] | None = None,
    detach: Annotated[bool, about("Keeps its data as unused")] = False,
) -> Plan:
    """Grow, limit, add, move or detach one disk of a guest. For other settings use configure_guest."""
    found = await cluster.guest(guest)
    inventory = await cluster.inventory()
    edit = Edit(found.kind, await unlocked_config(cluster, found))
    key = disk.strip().lower() if disk else None
    if limits and found.kind == "lxc":
        raise StewardError("unsupported", "Proxmox cannot limit a container's disks.", "Leave `limits` out.", "no")
    if detach and (key in (None, "new") or size or limits or storage):
        raise invalid("`detach` needs `disk`, and goes with no other change.", "Name the disk, such as scsi1.")
    if mount_path and (key, found.kind) != ("new", "lxc"):
        raise invalid("`mount_path` is for a container's new disk.", 'Give disk="new", or leave it out.')
    if key == "new":
        plan = _add(
            inventory, found, edit, size, storage or cluster.drafting.picks.get("storage"), mount_path, limits or {}
        )
        cluster.drafting.picks["storage"] = plan.facts["storage"]
        return plan
    chosen = find_disk(found, edit.config, key)
    if detach:
        return _detach(found, edit.config, chosen)
    if not (size or limits or storage):
        raise invalid("No change was given.", "Give size, limits, storage or detach.")
    if storage:
        check_is_volume(chosen)

    plan = Plan("")
    deeds = []
    edit.merge(chosen.key, limit_changes(chosen.properties, limits or {}))
    if edit.changes:
        plan.steps.append(config_step(found, edit.config, edit.changes))
        deeds.append("change its limits")
    home = Capacity(inventory).storage(found.node, str(chosen.storage))
    if storage and inventory.storage(storage, found.node) is not home:
        home = pick_storage(inventory, found.node, found.kind, chosen.size or 0, storage)
        if full := no_room(home.label, chosen.size or 0, free_space(home)):
            raise full
        plan.steps.append(await _move_step(cluster, found, edit.config, chosen, home.storage, delete_source))
        deeds.append(f"move it to {home.storage}" + (" and delete the source" if delete_source else ""))
    if size and (growth := plan_growth(found, edit.config, chosen, size, home)).steps:
        plan.steps += growth.steps
        plan.warnings += growth.warnings
        deeds.append(f"grow it {growth.summary}")
    plan.summary = f"{chosen.key} of {found.label}: {', '.join(deeds) or 'already as asked.'}"
    return plan


def _slot(config: GuestConfig, bus: str) -> str:
    return free_key(config, [f"{bus}{number}" for number in range(SLOTS[bus])])


def _add(
    inventory: Inventory,
    guest: Guest,
    edit: Edit,
    size: str | None,
    storage: str | None,
    mount_path: str | None,
    limits: dict[str, float],
) -> Plan:
    if not size or (guest.kind == "lxc" and not re.fullmatch(r"/.+", mount_path or "")):
        raise invalid("A new disk needs `size`, and in a container `mount_path`.", "Write 32G, and /data.")
    wanted = disk_size(size)
    first = edit.config.main_disk
    beside = Capacity(inventory).storage(guest.node, str(first.storage)) if first else None
    if not storage and beside and not no_room(beside.label, wanted, free_space(beside)):
        storage = beside.storage
    home = pick_storage(inventory, guest.node, guest.kind, wanted, storage)
    if guest.kind == "lxc":
        # Unlike a VM's disk, a mount point is left out of backups unless it says otherwise.
        key, extra = _slot(edit.config, "mp"), {"mp": mount_path, "backup": "1"}
    else:
        bus = first.key.rstrip("0123456789") if first else "scsi"
        key, extra = _slot(edit.config, bus if bus in SLOTS else "sata"), limit_changes({}, limits)
    edit.merge(key, {BARE: allocation(home.storage, wanted), **extra})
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


async def _move_step(
    cluster: Cluster, guest: Guest, config: GuestConfig, disk: Disk, storage: str, deletes: bool
) -> Step:
    is_vm = guest.kind == "qemu"
    if not is_vm and (await read_status(cluster.api, guest)).state != "stopped":
        raise StewardError("wrong_state", "Proxmox moves no disk of a running container.", "Shut it down first.")
    if deletes and config.has_snapshots:
        raise invalid(f"The snapshots of {guest.label} need the source.", "Leave delete_source out, or delete them.")
    unused = _slot(config, "unused")
    kept = Fact(f"the source is kept as {unused}", guest.path("config"), {unused: disk.volume, "lock": None})
    fate = f"delete {disk.volume}" if deletes else f"keep {disk.volume} as {unused}"
    source = {name: text for name, text in disk.properties.items() if text == disk.volume}
    params = {"disk" if is_vm else "volume": disk.key, "storage": storage, "digest": config.digest}
    return Step(
        f"move {disk.key} of {guest.label} to {storage}, and {fate}",
        "POST",
        guest.path("move_disk" if is_vm else "move_volume"),
        params | ({"delete": 1} if deletes else {}),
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
        return Report(result={"volume": volume})
