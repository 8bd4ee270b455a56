"""Where a restore puts a guest's disks, and whether Proxmox could finish it."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from pve_steward.cluster.guests import Disk, disks_of
from pve_steward.cluster.inventory import Guest, Inventory, Storage
from pve_steward.cluster.ownership import OwnedDisk
from pve_steward.cluster.storage import storages_holding
from pve_steward.cluster.units import size_text
from pve_steward.cluster.view import Cluster
from pve_steward.errors import StewardError, invalid, some
from pve_steward.proxmox.failures import grant_of
from pve_steward.proxmox.numbers import Amount
from pve_steward.proxmox.properties import BARE, UNITS, parse_properties, print_properties, storage_of
from pve_steward.proxmox.reader import Json

ROOT = "root@pam"
"""Only this login may hand a guest the host's paths and devices. Not even its tokens may."""
THICK_TYPES = ("lvm",)


class PlacedDisk(NamedTuple):
    saved: Disk
    storage: Storage


class _Status(Struct):
    active: bool = True
    avail: Amount | None = None


def saved_disks(saved: Json) -> list[Disk]:
    return [disk for disk in disks_of(saved) if disk.storage and not disk.is_cdrom and not disk.is_unused]


def host_mounts(saved: Json) -> list[Disk]:
    """A container's bind mounts and device mounts."""
    return [disk for disk in disks_of(saved) if re.fullmatch(r"rootfs|mp\d+", disk.key) and not disk.storage]


def place_disks(new: Guest, saved: Json, name: str | None, inventory: Inventory) -> list[PlacedDisk]:
    """Each where it was, or all on the storage that is named. A mount point that was left out comes back empty."""
    content = "images" if new.kind == "qemu" else "rootdir"
    disks = [disk for disk in saved_disks(saved) if disk.is_backed_up or new.kind == "lxc"]
    if name:
        return [PlacedDisk(disk, storages_holding(inventory, content, name, new.node)[0]) for disk in disks]
    usable = {each.storage: each for each in storages_holding(inventory, content, None, new.node)}
    if lacking := sorted({disk.storage or "" for disk in disks} - usable.keys()):
        raise invalid(
            f"The disks were on {some(lacking)}, which cannot take them on {new.node}.",
            f"Give `storage`: {some(usable) or 'this token sees none there'}.",
        )
    return [PlacedDisk(disk, usable[disk.storage or ""]) for disk in disks]


def container_params(placed: Sequence[PlacedDisk], saved: Json, *, keeps_host_mounts: bool) -> dict[str, str]:
    """Given only `storage`, Proxmox puts every volume there. Given the volumes, it drops those that are not named."""
    if not any(disk.key == "rootfs" and disk.size is not None for disk, _ in placed):
        next = "Restore it in a shell on the node, with `pct restore --rootfs`."
        raise StewardError("unsupported", "The backup does not say which volume its root was, or how big.", next, "no")
    if unsized := [disk.key for disk, _ in placed if disk.size is None]:
        next = "Restore it in a shell on the node, with `pct restore` and a size for each volume."
        raise StewardError("unsupported", f"The backup does not say how big {some(unsized)} was.", next, "no")
    storages = sorted({storage.storage for _, storage in placed})
    if len(storages) == 1 and (keeps_host_mounts or not host_mounts(saved)):
        return {"storage": storages[0]}
    if keeps_host_mounts and host_mounts(saved):
        message = f"Proxmox cannot restore host mounts together with volumes on several storages ({some(storages)})."
        raise invalid(message, "Give one `storage` for all, or restore it as a copy, which leaves the mounts out.")
    return {disk.key: _new_volume(disk, storage) for disk, storage in placed}


def _new_volume(disk: Disk, storage: Storage) -> str:
    mebibytes = math.ceil((disk.size or 0) / UNITS["M"])
    gibibytes = f"{mebibytes / 1024:.10f}".rstrip("0").removesuffix(".")
    options = {key: value for key, value in disk.properties.items() if key not in (BARE, "volume", "size")}
    return print_properties({BARE: f"{storage.storage}:{gibibytes}", **options})


def check_devices(cluster: Cluster, saved: Json) -> None:
    """Proxmox checks a VM's devices only after it has replaced the disks, and then leaves an empty VM."""
    devices = {key: parse_properties(value) for key, value in saved.items() if re.fullmatch(r"(hostpci|usb)\d+", key)}
    unmapped = [key for key, device in devices.items() if device.get("host", device.get(BARE, "spice")) != "spice"]
    if unmapped and cluster.api.principal != ROOT:
        raise only_root(f"the host devices {some(sorted(unmapped))}", "Restore it as root@pam in Proxmox.")


def only_root(what: str, next: str) -> StewardError:
    message = f"The backup has {what}, which only root@pam may restore. No token may, so the restore would fail."
    return StewardError("permission_denied", message, next, "no")


async def check_room(
    cluster: Cluster, new: Guest, placed: Sequence[PlacedDisk], destroyed: Sequence[OwnedDisk] | None
) -> None:
    """`destroyed` is None for a copy. An overwrite that runs out of room has lost the old disks by then."""
    storages = {storage.storage: storage for _, storage in placed}
    needed, freed = Counter[str](), Counter[str | None]()
    for disk, storage in placed:
        needed[storage.storage] += disk.size or 0
    for old in destroyed or ():
        freed[storage_of(old.volume)] += old.size or 0
    rights = await cluster.rights()
    for name in storages:
        if not rights.has(f"/storage/{name}", "Datastore.AllocateSpace"):
            cure = grant_of("Datastore.AllocateSpace", f"/storage/{name}", cluster.api.principal)
            raise StewardError("permission_denied", f"Restoring to {name} takes Datastore.AllocateSpace.", cure)
    statuses = await asyncio.gather(*(cluster.api.get(each.path("status"), _Status) for each in storages.values()))
    for (name, storage), status in zip(storages.items(), statuses, strict=True):
        if not status.active or status.avail is None:
            next = "Check it with `pvesm status`, or give another `storage`."
            raise StewardError("storage_unavailable", f"{storage.label} is not available.", next, "later")
        is_thick = storage.plugintype in THICK_TYPES
        # A container's new volumes are made while its old ones still exist.
        room = status.avail + (0 if is_thick and new.kind == "lxc" else freed[name])
        if needed[name] <= room:
            continue
        problem = f"The disks take up to {size_text(needed[name])} on {storage.label}, which has {size_text(room)}."
        if is_thick:
            raise StewardError("no_room", problem, "Free space there, or give another `storage`.")
        if destroyed is not None:
            next = "Free space there, give another `storage`, or restore it as a copy, which risks nothing."
            raise StewardError("no_room", problem, next)
        cluster.warn(f"{problem} They fit only if they are not full.")
