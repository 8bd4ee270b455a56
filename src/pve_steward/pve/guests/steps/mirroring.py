"""QEMU copies the disks of a running VM itself, and cannot change how it does I/O on the way."""

from collections.abc import Sequence

from msgspec import Struct

from pve_steward.errors import StewardError, some
from pve_steward.pve.guests.decisions.formats import is_before_blockdev
from pve_steward.pve.guests.guest_config import Disk
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.abilities import ByStorage


class _Status(Struct, rename="kebab"):
    status: str
    running_machine: str = ""


async def check_can_mirror(
    cluster: Cluster, guest: Guest, disks: Sequence[Disk], storage: str, abilities: ByStorage
) -> None:
    if guest.kind != "qemu" or storage not in abilities or abilities[storage].allows_io_uring:
        return
    status = await cluster.api.get(guest.path("status", "current"), _Status)
    leaving = [disk for disk in disks if disk.is_data and disk.storage != storage]
    keys = [disk.key for disk in leaving if _is_bound_to_io_uring(disk, status.running_machine, abilities)]
    if keys and status.status != "stopped":
        message = f"Proxmox copies no disk that runs with io_uring ({some(keys)}) to {storage}."
        raise StewardError("wrong_state", message, f"Shut {guest.label} down first.")


def _is_bound_to_io_uring(disk: Disk, machine: str, abilities: ByStorage) -> bool:
    if aio := disk.properties.get("aio"):
        return aio == "io_uring"
    # With a write cache, the default depends on more of the storage's settings than we read.
    is_direct = disk.properties.get("cache", "none") in ("none", "directsync")
    source = abilities.get(str(disk.storage))
    return is_before_blockdev(machine) and is_direct and source is not None and source.allows_io_uring
