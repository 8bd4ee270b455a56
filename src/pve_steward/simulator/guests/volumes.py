"""Making, copying and freeing the volumes behind guests' disks."""

import itertools
import re

from ..cluster import Cluster
from ..errors import ApiError, bad_param
from ..formats import print_size
from ..privileges import Rights
from ..state.guests import MIB, Config, Disk, Guest, disks_of
from ..state.storage import FILE_TYPES, Storage, Volume

_COPY_ON_WRITE = {"lvmthin", "zfspool", "zfs", "rbd", "btrfs"}
_WITHOUT_IO_URING = {"lvm", "cifs"}


def storage_of(cluster: Cluster, disk: Disk) -> Storage:
    return cluster.storage(str(disk.storage))


def existing(cluster: Cluster, node: str, volid: str) -> Volume:
    cluster.active_storage(node, volid.partition(":")[0])
    volume = cluster.volume(node, volid)
    if not volume:
        raise ApiError(f"volume '{volid}' does not exist")
    return volume


def content_type(guest: Guest) -> str:
    return "images" if guest.kind == "qemu" else "rootdir"


def check_holds_disks(cluster: Cluster, guest: Guest, name: str) -> Storage:
    storage = cluster.storage(name)
    storage.check_enabled(guest.node)
    if content_type(guest) not in storage.content:
        what = "vm images" if guest.kind == "qemu" else "container directories"
        raise bad_param("storage", f"storage '{name}' does not support {what}")
    return storage


def allocate(cluster: Cluster, guest: Guest, name: str, size: int, format: str = "raw", suffix: str = "") -> str:
    storage = check_holds_disks(cluster, guest, name)
    storage.activate(guest.node)
    # A linked clone's volume has its base in front, so look at how the names end.
    taken = " ".join(volume.name for volume in storage.on(guest.node).values() if volume.vmid == guest.vmid)
    endings = (f"disk-{index}" for index in itertools.count())
    suffix = suffix or next(ending for ending in endings if not re.search(rf"-{guest.vmid}-{ending}\b", taken))
    if storage.type == "lvm" and size > storage.total - storage.used(guest.node):
        raise ApiError(
            f"lvcreate '{name}/vm-{guest.vmid}-{suffix}' error:   Volume group \"{name}\" has insufficient free space"
        )
    return storage.allocate(guest.node, guest.vmid, size, content_type(guest), cluster.clock.now(), format, suffix)


def copy_disk(cluster: Cluster, owner: Guest, disk: Disk, storage: str | None, format: str | None = None) -> str:
    """Gives `owner` a new volume like this disk's, and returns the drive string for it."""
    target = cluster.storage(storage or str(disk.storage))
    format = target.format_for(format or format_of(disk)) if owner.kind == "qemu" else "raw"
    if disk.key == "tpmstate0" and cluster.version < 9:
        format = "raw"
    if disk.is_cloudinit and (target.type, format) == ("lvm", "qcow2"):
        name = f"vm-{owner.vmid}-cloudinit"
        raise ApiError(f"volume name '{name}' does not match requested format 'qcow2' (did you mean '{name}.qcow2'?)")
    if disk.is_cloudinit:
        return disk.text(allocate(cluster, owner, target.name, 4 * MIB, format, "cloudinit"), size="4M")
    return disk.text(allocate(cluster, owner, target.name, disk.size, format))


def check_can_mirror(cluster: Cluster, guest: Guest, disk: Disk, target: str | None) -> None:
    """Since machine version 10, only a drive that asks for io_uring is bound to it."""
    if guest.kind != "qemu" or not guest.running or target in (None, disk.storage):
        return
    if disk.is_cdrom or disk.key in ("efidisk0", "tpmstate0"):
        return
    by_default = cluster.version < 9 and storage_of(cluster, disk).type not in _WITHOUT_IO_URING
    uses_io_uring = disk.options["aio"] == "io_uring" if "aio" in disk.options else by_default
    if uses_io_uring and cluster.storage(str(target)).type in _WITHOUT_IO_URING:
        raise ApiError("target storage is known to cause issues with aio=io_uring (used by current drive)")


def format_of(disk: Disk) -> str:
    name = disk.volid.partition(":")[2].rpartition("/")[2]
    if name.startswith(("subvol-", "basevol-")):
        return "subvol"
    return name.rpartition(".")[2] if name.endswith((".qcow2", ".vmdk")) else "raw"


def snapshots_with(guest: Guest, disk: Disk) -> list[str]:
    return [
        name
        for name, snapshot in guest.snapshots.items()
        if any(old.volid == disk.volid for old in disks_of(snapshot.config))
    ]


def _rename(cluster: Cluster, node: str, volid: str, name: str) -> str:
    storage = cluster.storage(volid.partition(":")[0])
    volume = existing(cluster, node, volid)
    del storage.on(node)[volume.name]
    volume.name = name
    return storage.add(node, volume)


def free(cluster: Cluster, guest: Guest, volid: str) -> None:
    """Only a guest's own volumes are ever destroyed with it."""
    volume = cluster.volume(guest.node, volid)
    if volume and volume.vmid == guest.vmid and volume.content != "backup":
        del cluster.storage(volid.partition(":")[0]).on(guest.node)[volume.name]


def all_disks(guest: Guest) -> list[Disk]:
    """Those of its snapshots and pending changes too, each volume once."""
    configs = [*(snapshot.config for snapshot in guest.snapshots.values()), guest.pending, guest.config]
    return list({disk.volid: disk for config in configs for disk in disks_of(config)}.values())


def free_all(cluster: Cluster, guest: Guest) -> None:
    for disk in all_disks(guest):
        free(cluster, guest, disk.volid)


def keep_as_unused(cluster: Cluster, guest: Guest, disk: Disk) -> None:
    volume = cluster.volume(guest.node, disk.volid)
    if disk.is_cloudinit:
        free(cluster, guest, disk.volid)
    elif disk.is_image and volume and volume.vmid == guest.vmid and all(d.volid != disk.volid for d in guest.disks):
        key = next(key for index in itertools.count() if (key := f"unused{index}") not in guest.config)
        guest.config[key] = disk.volid


def set_size(cluster: Cluster, guest: Guest, disk: Disk, size: int) -> None:
    existing(cluster, guest.node, disk.volid).size = size
    guest.config[disk.key] = disk.text(size=print_size(size))


def has_feature(cluster: Cluster, disk: Disk, feature: str, of_snapshot: bool = False) -> bool:
    if not disk.storage:
        return False
    kind = storage_of(cluster, disk).type
    if feature == "snapshot":
        return kind in _COPY_ON_WRITE or disk.volid.endswith(".qcow2")
    if feature == "copy" and of_snapshot:
        return kind in ("lvmthin", "rbd", "btrfs") or format_of(disk) == "qcow2"
    if feature == "clone":
        return kind in _COPY_ON_WRITE | FILE_TYPES and bool(re.search(r"[:/]base(vol)?-[^/]+$", disk.volid))
    return True


def data_disks(config: Config) -> list[Disk]:
    """The attached disks that snapshots, clones and templates cover."""
    return [disk for disk in disks_of(config) if not (disk.is_cdrom or disk.is_unused or disk.key == "vmstate")]


def check_access(cluster: Cluster, rights: Rights, is_root: bool, node: str, volid: str) -> None:
    if volid.startswith("/"):
        if not is_root:
            raise ApiError(
                "Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651."
            )
        return
    path = f"/storage/{cluster.storage(volid.partition(':')[0]).name}"
    volume = cluster.volume(node, volid)
    if rights.has(path, "Datastore.Allocate"):
        return
    if volume and volume.vmid and volume.content == "backup":
        rights.require(path, "Datastore.AllocateSpace")
        rights.require(f"/vms/{volume.vmid}", "VM.Backup")
    elif volume and volume.vmid:
        rights.require(path, "Datastore.Audit")
        rights.require(f"/vms/{volume.vmid}", "VM.Config.Disk")
    else:
        rights.require(path, "Datastore.AllocateSpace", "Datastore.Audit", any_of=True)


def as_base_images(cluster: Cluster, guest: Guest) -> Config:
    """Renames a template's volumes as the bases of linked clones, and returns the drive strings for them."""
    changed = {}
    for disk in data_disks(guest.config):
        if disk.storage and storage_of(cluster, disk).type in _COPY_ON_WRITE | FILE_TYPES:
            name = re.sub(r"(^|/)vm-", r"\1base-", disk.volid.partition(":")[2]).replace("subvol-", "basevol-")
            changed[disk.key] = disk.text(_rename(cluster, guest.node, disk.volid, name))
    return changed


def link_disk(cluster: Cluster, owner: Guest, disk: Disk) -> str:
    """Like `copy_disk`, for a volume that leans on a template's. Thin LVM needs no base once it is made."""
    copy = Disk.parse(disk.key, copy_disk(cluster, owner, disk, None, "qcow2"))
    if storage_of(cluster, disk).type == "lvmthin":
        return copy.text()
    base = disk.volid.partition(":")[2]
    existing(cluster, owner.node, copy.volid).base = base
    return copy.text(_rename(cluster, owner.node, copy.volid, f"{base}/{copy.volid.partition(':')[2]}"))
