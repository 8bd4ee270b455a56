"""Where restore_backup puts a guest's disks. The gate checks whether Proxmox could finish it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pve_steward.errors import StewardError, invalid, some
from pve_steward.pve.backups.decisions.saved_disks import DEFAULT_STORAGE, host_mounts, restored_disks
from pve_steward.pve.guests.decisions.placement import DISK_CONTENT, check_makes_disks, makes_disks
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.inventory.reads import Guest, Inventory, Storage
from pve_steward.pve.storage.reads.storages import storages_holding
from pve_steward.units import UNITS
from pve_steward.wire.properties import BARE, print_properties


class PlacedDisk(NamedTuple):
    saved: Disk
    storage: Storage


def place_disks(new: Guest, saved: GuestConfig, name: str | None, inventory: Inventory) -> list[PlacedDisk]:
    """Each where it was, or all on the storage that is named. A mount point that was left out comes back empty."""
    content = DISK_CONTENT[new.kind]
    disks = restored_disks(saved)
    if name:
        [named] = storages_holding(inventory, content, name, new.node)
        check_makes_disks(named)
        return [PlacedDisk(disk, named) for disk in disks]
    usable = {each.storage: each for each in storages_holding(inventory, content, None, new.node) if makes_disks(each)}
    if lacking := sorted({disk.storage or DEFAULT_STORAGE for disk in disks} - usable.keys()):
        raise invalid(
            f"The disks would go to {some(lacking)}, which cannot take them on {new.node}.",
            f"Give `storage`: {some(usable) or 'this token sees none there'}.",
        )
    return [PlacedDisk(disk, usable[disk.storage or DEFAULT_STORAGE]) for disk in disks]


def container_params(placed: Sequence[PlacedDisk], saved: GuestConfig, *, keeps_host_mounts: bool) -> dict[str, str]:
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
