"""Whether Proxmox can clone a guest's disks, and how. No I/O."""

import re

from pve_steward.errors import StewardError
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.storage.abilities import ByStorage, format_of


def copied_disks(config: GuestConfig) -> list[Disk]:
    """A clone has no unused disks, and shares the ISOs of its source."""
    return [disk for disk in config.disks if not disk.is_unused and (disk.is_cloud_init or not disk.is_cdrom)]


def check_has_only_volumes(source: Guest, config: GuestConfig) -> None:
    for disk in copied_disks(config):
        if disk.volume.startswith("/"):
            message = f"Proxmox cannot clone {source.label}: {disk.key} is {disk.volume} on the host."
            raise StewardError("unsupported", message, "Detach it first, or restore a backup under a new ID.")


def not_copied_from_snapshots(guest: Guest, config: GuestConfig, abilities: ByStorage) -> list[Disk]:
    """A container's files are copied from its mounted snapshot, which works on any storage."""
    return [
        disk
        for disk in copied_disks(config)
        if guest.kind == "qemu"
        and (storage := abilities.get(str(disk.storage)))
        and format_of(disk.volume) not in storage.snapshot_copies
    ]


def why_not_linked(source: Guest, config: GuestConfig, abilities: ByStorage) -> str | None:
    if not config.is_template:
        return f"{source.label} is not a template"
    for disk in copied_disks(config):
        storage = abilities.get(str(disk.storage))
        is_always_copied = disk.is_cloud_init or disk.key.startswith("tpmstate")
        if storage is None or is_always_copied:
            continue
        if format_of(disk.volume) not in storage.linked_clones or (
            source.kind == "lxc" and not storage.links_containers
        ):
            return f"{disk.storage} cannot link clones"
        if not re.search(r"[:/]base(vol)?-[^/]+$", disk.volume):
            return f"{disk.key} is not a base image"
    return None
