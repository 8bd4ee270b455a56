"""The format of a VM's new disk. On files Proxmox would make it raw, and the VM could take no snapshots. No I/O."""

import re
from collections.abc import Iterable

from pve_steward.pve.guests.decisions.settings import is_new_volume
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.storage.abilities import BY_TYPE, QCOW2, RAW, Abilities, ByStorage

FIRST_MACHINE_WITH_CHAINS = 10


def disk_format(storage: Abilities | None, config: GuestConfig) -> str | None:
    """None where there is no choice, or the storage is unknown."""
    if storage is None or QCOW2 not in storage.formats:
        return None
    pinned = re.search(r"-(\d+)\.\d+", str(config.get("machine", "")))
    if storage.chains_snapshots and pinned and int(pinned[1]) < FIRST_MACHINE_WITH_CHAINS:
        return RAW  # With a qcow2 disk there, the VM would not start.
    return storage.own_format or QCOW2


def new_disk_format(disk: Disk, storage: Abilities | None, config: GuestConfig) -> str | None:
    if not disk.is_cloud_init:
        return disk_format(storage, config)
    # Proxmox would make it qcow2 on Btrfs too, and could then not migrate it.
    return RAW if storage == BY_TYPE["btrfs"] else None


def clone_format(storages: Iterable[str], abilities: ByStorage, config: GuestConfig) -> str | None:
    """One format serves all disks of a clone, and a storage that cannot hold it uses its own."""
    wanted = {disk_format(abilities.get(name), config) for name in storages} - {None}
    return wanted.pop() if len(wanted) == 1 else None


def new_disks_without_format(changes: GuestConfig) -> list[Disk]:
    return [
        disk
        for disk in changes.disks
        if disk.storage and is_new_volume(disk.volume) and "format" not in disk.properties
    ]
