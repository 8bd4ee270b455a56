"""The format of a VM's new disk. On files Proxmox would make it raw, and the VM could take no snapshots. No I/O."""

import re

from pve_steward.pve.guests.decisions.cloning import copied_disks
from pve_steward.pve.guests.decisions.settings import is_new_volume
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.storage.abilities import BY_TYPE, QCOW2, RAW, Abilities, ByStorage, format_of

FIRST_MACHINE_WITH_BLOCKDEV = 10


def is_before_blockdev(machine: str) -> bool:
    """Of a machine type such as pc-q35-8.1. One without a version is the newest."""
    version = re.search(r"-(\d+)\.\d+", machine)
    return version is not None and int(version[1]) < FIRST_MACHINE_WITH_BLOCKDEV


def disk_format(storage: Abilities | None, config: GuestConfig) -> str | None:
    """None where there is no choice, or the storage is unknown."""
    if storage is None or QCOW2 not in storage.formats:
        return None
    if storage.chains_snapshots and is_before_blockdev(str(config.get("machine", ""))):
        return RAW  # With a qcow2 disk there, the VM would not start.
    return storage.own_format or QCOW2


def new_disk_format(disk: Disk, storage: Abilities | None, config: GuestConfig) -> str | None:
    if not disk.is_cloud_init:
        return disk_format(storage, config)
    # Proxmox would make it qcow2 on Btrfs too, and could then not migrate it.
    return RAW if storage == BY_TYPE["btrfs"] else None


def clone_format(config: GuestConfig, storage: str | None, abilities: ByStorage) -> str | None:
    """One format serves all disks of a clone, and a storage that cannot hold it uses its own."""
    copies = [(disk, abilities.get(storage or str(disk.storage))) for disk in copied_disks(config)]
    for disk, home in copies:
        if disk.is_cloud_init and home and QCOW2 in home.formats and not home.clones_cloud_init_as_qcow2:
            # Proxmox would give the drive a name that does not fit qcow2, and fail.
            return RAW if format_of(disk.volume) == QCOW2 else None
    wanted = {disk_format(home, config) for _, home in copies} - {None}
    return wanted.pop() if len(wanted) == 1 else None


def new_disks_without_format(changes: GuestConfig) -> list[Disk]:
    return [
        disk
        for disk in changes.disks
        if disk.storage and is_new_volume(disk.volume) and "format" not in disk.properties
    ]
