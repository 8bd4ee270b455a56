"""Moving a guest to another node."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from ..cluster import Cluster
from ..errors import ApiError
from ..state.guests import Disk, Guest, disks_of, properties
from ..tasks import Steps, Task
from . import power, volumes
from .keys import family
from .locks import locked, wait_for_file
from .network import nics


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


def local_devices(guest: Guest) -> list[str]:
    def is_local(key: str, value: str) -> bool:
        if family(key) in ("hostpci", "usb"):
            return "mapping" not in properties(value) and "spice" not in value
        return family(key) in ("parallel", "ivshmem") or (family(key) == "serial" and value != "socket")

    return [key for key, value in guest.config.items() if is_local(key, str(value))]


def local_disks(cluster: Cluster, guest: Guest) -> list[Disk]:
    return [disk for disk in volumes.all_disks(guest) if disk.storage and not volumes.storage_of(cluster, disk).shared]


def migrate(cluster: Cluster, task: Task, guest: Guest, how: Migration) -> Steps:
    def log(line: str) -> None:
        task.log.append(f"{datetime.fromtimestamp(cluster.clock.now(), cluster.zone):%Y-%m-%d %H:%M:%S} {line}")

    yield from wait_for_file(task, guest)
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
        yield 2
        bridges = {properties(nic).get("bridge", "vmbr0") for nic in nics(guest.config).values()}
        if guest.running and (missing := bridges - set(target.bridges)):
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
    if (devices := local_devices(guest)) and (guest.running or not how.force):
        raise ApiError(f"can't migrate VM which uses local devices: {', '.join(devices)}")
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


def _local_disk_problem(cluster: Cluster, guest: Guest, disk: Disk, how: Migration) -> str | None:
    if not disk.is_image:
        return "local cdrom image"
    live = guest.running and guest.kind == "qemu"
    if live and not (how.with_local_disks or disk.is_unused or disk.is_cloudinit):
        return "can't live migrate attached local disks without with-local-disks option"
    if any(disk.volid == old.volid for snapshot in guest.snapshots.values() for old in disks_of(snapshot.config)):
        replicated = any((job.vmid, job.target) == (guest.vmid, how.target) for job in cluster.replication.values())
        if live and not replicated:
            return "online storage migration not possible if non-replicated snapshot exists"
        if volumes.storage_of(cluster, disk).type != "zfspool" and not disk.volid.endswith(".qcow2"):
            return "non-migratable snapshot exists"
    if base := volumes.existing(cluster, guest.node, disk.volid).base:
        return f"'{disk.volid}' is a clone of '{base}'"
    return None


def _move(cluster: Cluster, guest: Guest, how: Migration) -> None:
    arrived = replace(guest, node=how.target)
    for disk in local_disks(cluster, guest):
        volume = volumes.existing(cluster, guest.node, disk.volid)
        if how.storage_for(disk) == disk.storage:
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
