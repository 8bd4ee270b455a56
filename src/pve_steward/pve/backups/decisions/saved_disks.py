"""The disks in a backup's saved config, and what a restore does with each kind."""

import re

from pve_steward.pve.guests.guest_config import Disk, GuestConfig

ROOT = "root@pam"
"""Only this login may hand a guest the host's paths and devices. Not even its tokens may."""
DEFAULT_STORAGE = "local"
MOUNT_KEY = re.compile(r"rootfs|mp\d+")


def saved_disks(saved: GuestConfig) -> list[Disk]:
    """Its volumes, and the host's disks that were passed through to a VM."""
    disks = (disk for disk in saved.disks if not disk.is_cdrom and not disk.is_unused)
    return [
        disk for disk in disks if disk.storage or (disk.volume.startswith("/") and not MOUNT_KEY.fullmatch(disk.key))
    ]


def restored_disks(saved: GuestConfig) -> list[Disk]:
    """Those for which a restore makes a volume. A mount point that was left out comes back empty."""
    return [disk for disk in saved_disks(saved) if disk.is_backed_up or MOUNT_KEY.fullmatch(disk.key)]


def host_mounts(saved: GuestConfig) -> list[Disk]:
    """A container's bind mounts and device mounts."""
    return [disk for disk in saved.disks if MOUNT_KEY.fullmatch(disk.key) and not disk.storage]
