"""Finding the disk that a caller means, and growing it."""

from pve_steward.errors import StewardError, not_found, some
from pve_steward.gate.plan import Plan
from pve_steward.pve.guests.decisions.edits import disk_size
from pve_steward.pve.guests.decisions.placement import overcommit_warnings
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.steps.config import resize_step
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.pve.storage.abilities import VMDK, format_of
from pve_steward.units import size_text


def plan_growth(
    guest: Guest, config: GuestConfig, disk: Disk, size: str, home: Storage | None, *, is_converted: bool = False
) -> Plan:
    """Part of a plan, whose summary reads "to 64 GiB". It has no step if the disk has that size."""
    check_is_volume(disk)
    wanted = disk_size(size, disk)
    if wanted == disk.size:
        return Plan("")
    if format_of(disk.volume) == VMDK and not is_converted:
        next = 'Convert it first: configure_disk with format="qcow2".'
        raise StewardError("unsupported", f"{disk.key} is a vmdk file, which Proxmox cannot grow.", next)
    warnings = overcommit_warnings(home, wanted - (disk.size or 0)) if home else []
    if guest.kind == "qemu":
        warnings.append("The partition and filesystem inside the VM do not grow by themselves.")
    return Plan(f"to {size_text(wanted)}", [resize_step(guest, disk.key, disk.size, wanted, config.digest)], warnings)


def check_is_volume(disk: Disk) -> None:
    if disk.storage is None:
        raise StewardError("unsupported", f"{disk.key} is {disk.volume} on the host.", "Change it there.", "no")


def find_disk(guest: Guest, config: GuestConfig, key: str | None) -> Disk:
    disks = {disk.key: disk for disk in config.disks if not (disk.is_cdrom or disk.is_unused)}
    if chosen := disks.get(key) if key else config.main_disk:
        return chosen
    next = f'It has {some(disks, 20) or "none"}; disk="new" adds one.'
    raise not_found(f"attached disk of {guest.label} named", key or "its boot disk", disks, next)
