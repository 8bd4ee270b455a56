"""Moving a guest to another node."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from ..cluster import Cluster
from ..errors import ApiError
from ..state.guests import Disk, Guest, properties
from ..tasks import Steps, Task
from . import devices, power, volumes
from .copying import copying, memory_line
from .locks import locked, wait_for_file
from .network import nics
from .transfers import check_transfer


@dataclass
class Migration:
    target: str
    with_local_disks: bool = False
    restart: bool = False
    force: bool = False
    timeout: int = 180
    storages: dict[str, str] = field(default_factory=dict)  # by source; "" for all the others

    def storage_for(self, disk: Disk) -> str:
        return self.storages.get(str(disk.storage)) or self.storages.get("") or str(disk.storage)


def task_type(guest: Guest) -> str:
    return "qmigrate" if guest.kind == "qemu" else "vzmigrate"


def check_has_replica(cluster: Cluster, guest: Guest, target: str, force: bool) -> None:
    targets = {job.target for job in cluster.replication.values() if job.vmid == guest.vmid}
    if guest.kind == "qemu" and guest.running and targets and target not in targets and not force:
        raise ApiError(
            f"Cannot live-migrate replicated VM to node '{target}' - not a replication target. Use 'force' to override."
        )


def local_disks(cluster: Cluster, guest: Guest) -> list[Disk]:
    return [disk for disk in volumes.all_disks(guest) if disk.storage and not volumes.storage_of(cluster, disk).shared]


def migrate(cluster: Cluster, task: Task, guest: Guest, how: Migration) -> Steps:
    def stamped(line: str) -> str:
        return f"{datetime.fromtimestamp(cluster.clock.now(), cluster.zone):%Y-%m-%d %H:%M:%S} {line}"

    def log(line: str) -> None:
        task.log.append(stamped(line))

    def stamped_memory_line(done: int, size: int, seconds: int) -> str:
        return stamped(memory_line(done, size, seconds))

    try:
        yield from wait_for_file(task, guest)
    except ApiError as error:
        log(f"ERROR: migration aborted (duration 00:00:10): {error.message}")
        raise ApiError("migration aborted") from None
    guest.check_unlocked()
    target = cluster.nodes[how.target]
    restarts = guest.kind == "lxc" and guest.running
    try:
        _check_possible(cluster, guest, how)
    except ApiError as error:
        cause = error.message
        if cause.startswith("can't migrate local disk"):
            log(cause)
            cause = f"Problem found while scanning volumes - can't migrate {guest.label} - check log"
        elif cause.startswith("storage migration for"):
            log(f"ERROR: {cause}")
        log(f"ERROR: migration aborted (duration 00:00:00): {cause}")
        raise ApiError("migration aborted") from None
    if restarts:
        log(f"shutdown CT {guest.vmid}")
        try:
            # Only HA kills a container that does not shut down.
            yield from power.shut_down(cluster, task, guest, how.timeout, force=bool(cluster.ha.managing(guest.sid)))
        except ApiError as error:
            log(f"ERROR: migration aborted (duration 00:00:00): {error.message}")
            raise ApiError("migration aborted") from None
    log(f"starting migration of {guest.label} {guest.vmid} to node '{target.name}' ({target.ip})")
    with locked(guest, "migrate"):
        line = stamped_memory_line if guest.kind == "qemu" and guest.running else None
        bridges = {properties(nic).get("bridge", "vmbr0") for nic in nics(guest.config).values()}
        missing = bridges - set(target.bridges)
        yield from copying(task, 2, guest.memory, None if missing else line)
        if guest.running and missing:
            log(f"[{target.name}] bridge '{min(missing)}' does not exist")
            log("ERROR: online migrate failure - remote command failed with exit code 255")
            raise ApiError("migration problems")
        _move(cluster, guest, how)
    if restarts:
        log("start container on target node")
        try:
            power.boot(cluster, task, guest)
        except ApiError as error:
            log(f"ERROR: {error.message}")
            raise ApiError("migration problems") from None
    log("migration finished successfully (duration 00:00:04)")


def _check_possible(cluster: Cluster, guest: Guest, how: Migration) -> None:
    if not cluster.nodes[how.target].online:
        raise ApiError("Can't connect to destination address using public key")
    if guest.kind == "lxc" and guest.running and not how.restart:
        raise ApiError("lxc live migration is currently not implemented")
    if guest.kind == "qemu":
        jobs = (job for job in cluster.replication.values() if (job.vmid, job.target) == (guest.vmid, how.target))
        if any("remove_job" in job.options for job in jobs):
            raise ApiError("refusing to migrate replicated VM whose replication job is marked for removal")
        check_has_replica(cluster, guest, how.target, how.force)
        devices.check_can_move(cluster, guest, how.target, how.force)
    local = local_disks(cluster, guest)
    for disk in volumes.all_disks(guest):
        if disk.volid.startswith("/") and disk.options.get("shared") != "1":
            if guest.kind == "lxc":
                type = "device" if disk.volid.startswith("/dev/") else "bind"
                raise ApiError(f"cannot migrate local {type} mount point '{disk.key}'")
            raise ApiError(f"can't migrate local disk '{disk.volid}': local file/device")
        if disk.storage:
            name = how.storage_for(disk) if disk in local else disk.storage
            storage = cluster.active_storage(how.target, name)
            if disk.is_image and volumes.content_type(guest) not in storage.content:
                raise ApiError(
                    f"{disk.volid}: content type '{volumes.content_type(guest)}' is not available on storage '{name}'"
                )
    for disk in local:
        if problem := _local_disk_problem(cluster, guest, disk, how):
            raise ApiError(f"can't migrate local disk '{disk.volid}': {problem}")
    for disk in local:
        if not _is_mirrored(guest, disk) and not _is_replicated(cluster, guest, disk, how):
            _check_copy(cluster, guest, disk, how.storage_for(disk))


def _is_mirrored(guest: Guest, disk: Disk) -> bool:
    """QEMU copies the disks that it is using, to any storage."""
    in_use = disk in guest.disks and not (disk.is_unused or disk.is_cdrom or disk.key == "tpmstate0")
    return guest.kind == "qemu" and guest.running and in_use


def _is_replicated(cluster: Cluster, guest: Guest, disk: Disk, how: Migration) -> bool:
    has_job = any((job.vmid, job.target) == (guest.vmid, how.target) for job in cluster.replication.values())
    is_exempt = disk.is_cdrom or disk.options.get("replicate") == "0"
    return has_job and not is_exempt and volumes.storage_of(cluster, disk).type == "zfspool"


def _has_snapshots(guest: Guest, disk: Disk) -> bool:
    return bool(volumes.snapshots_with(guest, disk)) and not disk.is_cloudinit and disk.key != "vmstate"


def _check_copy(cluster: Cluster, guest: Guest, disk: Disk, target: str) -> None:
    format = volumes.format_of(disk)
    with_snapshots = format in ("qcow2", "vmdk") or _has_snapshots(guest, disk)
    try:
        check_transfer(volumes.storage_of(cluster, disk), cluster.storage(target), format, with_snapshots)
    except ApiError as error:
        raise ApiError(f"storage migration for '{disk.volid}' to storage '{target}' failed - {error.message}") from None


def _local_disk_problem(cluster: Cluster, guest: Guest, disk: Disk, how: Migration) -> str | None:
    if not disk.is_image:
        return "local cdrom image"
    live = guest.running and guest.kind == "qemu"
    if live and not (how.with_local_disks or disk.is_unused or disk.is_cloudinit):
        return "can't live migrate attached local disks without with-local-disks option"
    storage, volume = volumes.storage_of(cluster, disk), volumes.existing(cluster, guest.node, disk.volid)
    if volume.vmid != guest.vmid:
        return f"owned by other VM (owner = VM {volume.vmid})"
    if _has_snapshots(guest, disk):
        if live and not _is_replicated(cluster, guest, disk, how):
            return "online storage migration not possible if non-replicated snapshot exists"
        holds_them_itself = volumes.format_of(disk) == "qcow2" and not storage.chains_snapshots
        if storage.type not in ("zfspool", "btrfs") and not holds_them_itself:
            return "non-migratable snapshot exists"
    if guest.kind == "qemu" and any(each.base == volume.name for each in storage.on(guest.node).values()):
        return "referenced by linked clone(s)"
    if volume.base:
        return f"'{disk.volid}' is a clone of '{volume.base}'"
    return None


def _move(cluster: Cluster, guest: Guest, how: Migration) -> None:
    arrived = replace(guest, node=how.target)
    for disk in local_disks(cluster, guest):
        volume = volumes.existing(cluster, guest.node, disk.volid)
        if how.storage_for(disk) == disk.storage or _is_replicated(cluster, guest, disk, how):
            volumes.storage_of(cluster, disk).add(how.target, volume)
        else:
            sized = replace(disk, options=disk.options | {"size": str(volume.size)})
            copy = Disk.parse(disk.key, volumes.copy_disk(cluster, arrived, sized, how.storage_for(disk)))
            guest.config[disk.key] = disk.text(copy.volid)
        volumes.free(cluster, guest, disk.volid)
    for job in cluster.replication.values():
        if (job.vmid, job.target) == (guest.vmid, how.target):
            job.target = guest.node
    guest.node = how.target
