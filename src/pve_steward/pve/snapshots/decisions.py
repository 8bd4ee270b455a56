"""Why Proxmox would take no snapshot of a guest, or not roll back to one. No I/O."""

from collections.abc import Sequence

from pve_steward.errors import StewardError, some
from pve_steward.pve.guests.decisions.cloning import not_copied_from_snapshots
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import Snapshot
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.storage.abilities import QCOW2, ByStorage, format_of

OR_BACK_UP = "Or use create_backup."


def takes_no_snapshots(guest: Guest, config: GuestConfig, abilities: ByStorage) -> StewardError:
    """Proxmox says only that the feature is not available, so the disks in the way are found here."""
    disks = [disk for disk in config.disks if not (disk.is_cdrom or disk.is_unused)]
    if paths := [f"{disk.key} is a path or device of its node" for disk in disks if not disk.storage]:
        return StewardError("unsupported", f"it takes no snapshots: {some(paths)}", f"Detach that. {OR_BACK_UP}")
    known = [disk for disk in disks if disk.storage in abilities]
    unable = [disk for disk in known if format_of(disk.volume) not in abilities[str(disk.storage)].snapshots]
    unable = unable or [disk for disk in disks if disk not in known] or disks
    which = some(f"{disk.key} is {format_of(disk.volume)} on {disk.storage}" for disk in unable)
    return StewardError("unsupported", f"it takes no snapshots: {which}", _cure(guest, unable, abilities))


def _cure(guest: Guest, disks: Sequence[Disk], abilities: ByStorage) -> str:
    homes = [abilities.get(str(disk.storage)) for disk in disks]
    if guest.kind == "qemu" and all(home and QCOW2 in home.formats for home in homes):
        return f'Convert each disk: configure_disk with format="qcow2". {OR_BACK_UP}'
    return f"Move each disk to ZFS, LVM-thin, Ceph or Btrfs with configure_disk. {OR_BACK_UP}"


def check_ram_can_be_saved(config: GuestConfig) -> None:
    if keys := [key for key in config if key.startswith(("virtiofs", "amd-sev", "intel-tdx"))]:
        raise StewardError("unsupported", f"its RAM cannot be saved with {some(keys)}", "Leave include_ram out.")


def check_can_roll_back(
    guest: Guest, snapshot: Snapshot, snapshots: Sequence[Snapshot], saved: GuestConfig, abilities: ByStorage
) -> None:
    if "snapstate" in saved:
        message = f"The snapshot {snapshot.name} is incomplete, since taking or deleting it was interrupted."
        raise StewardError("wrong_state", message, "Choose another, or use restore_backup.", "no")
    # Of two from the same second, the child is the newer.
    newer = [
        each.name
        for each in snapshots
        if (each.snaptime or 0) > (snapshot.snaptime or 0) or each.parent == snapshot.name
    ]
    homes = {str(disk.storage) for disk in saved.disks if not disk.is_cdrom}
    strict = sorted(name for name in homes if name in abilities and abilities[name].rolls_back_only_to_newest)
    if not (newer and strict):
        return
    why = "snapshots are volume chains" if abilities[strict[0]].chains_snapshots else "ZFS"
    other_way = f"clone the guest from {snapshot.name}"
    if not_copied_from_snapshots(guest, saved, abilities):
        other_way = "restore a backup from that time with restore_backup"
    raise StewardError(
        "unsupported",
        f"{guest.label} has disks on {strict[0]} ({why}), which rolls back only to the newest snapshot. "
        f"Newer: {some(newer)}.",
        f"Delete those with delete_snapshots if they are not needed, or {other_way}.",
    )
