"""Growing and moving disks."""

from ...call import Call
from ...errors import ApiError, NotSimulated, bad_param
from ...formats import STORAGE, VMID, parse_size
from ...guests import volumes
from ...guests.copying import copying, disk_line
from ...guests.keys import KEYS
from ...guests.locks import check_file_free, holding_file, locked
from ...params import Param, boolean, string
from ...state.guests import DISK_KEY, Disk, Guest
from ...tasks import Steps, Task
from . import SKIPLOCK, guest_route
from .clone import FORMAT
from .config import DIGEST, check_digest
from .create import CT_BWLIMIT, VM_BWLIMIT

_MOVE = {
    **DIGEST,
    "storage": STORAGE,
    "delete": boolean("Destroy the old volume, not keep it as unused."),
    "target-vmid": VMID,
}


def _disk_key(kind: str, unused: bool) -> Param:
    keys = [key for key in KEYS[kind] if DISK_KEY.fullmatch(key) and (unused or not key.startswith("unused"))]
    return string("Which disk.", required=True, enum=keys)


def _editable_disk(call: Call, guest: Guest, key: str) -> Disk:
    check_file_free(guest)
    check_digest(call, guest)
    if not call.get("skiplock"):
        guest.check_unlocked()
    if key not in guest.config:
        raise ApiError(f"disk '{key}' does not exist")
    return Disk.parse(key, guest.config[key])


@guest_route(
    "PUT",
    "/resize",
    "Grow a {guest}'s disk.",
    "VM.Config.Disk",
    {**DIGEST, "size": string("New size, or with + the growth.", required=True, pattern=r"\+?\d+(\.\d+)?[KMGT]?")},
    qemu={"disk": _disk_key("qemu", unused=False), **SKIPLOCK},
    lxc={"disk": _disk_key("lxc", unused=False)},
)
def resize(call: Call) -> Task:
    call.root_only("skiplock")

    def plan() -> tuple[Disk, int]:
        guest = call.guest
        disk = _editable_disk(call, guest, call["disk"])
        if disk.is_cdrom:
            raise ApiError("you can't resize a cdrom")
        call.rights.require(f"/storage/{disk.storage}", "Datastore.AllocateSpace")
        old = volumes.existing(call.sim, guest.node, disk.volid).size
        new = parse_size(call["size"].lstrip("+")) + (old if call["size"].startswith("+") else 0)
        if new < old:
            raise ApiError("shrinking disks is not supported" if guest.kind == "qemu" else "unable to shrink disk size")
        if new > old and volumes.format_of(disk) == "vmdk":
            raise ApiError("can't resize this image format")
        if new == old and guest.kind == "lxc":
            raise ApiError("disk is already at specified size")
        return disk, new

    if call.kind == "lxc":
        plan()
    return call.task("resize", call["vmid"], lambda task: volumes.set_size(call.sim, call.guest, *plan()))


@guest_route(
    "POST",
    "/move_disk",
    "Move a VM's disk to another storage.",
    "VM.Config.Disk",
    {**_MOVE, **VM_BWLIMIT, **FORMAT, "disk": _disk_key("qemu", unused=True)},
    kinds=("qemu",),
)
@guest_route(
    "POST",
    "/move_volume",
    "Move a container's volume to another storage.",
    "VM.Config.Disk",
    {**_MOVE, **CT_BWLIMIT, "volume": _disk_key("lxc", unused=True)},
    kinds=("lxc",),
)
def move(call: Call) -> Task:
    sim, guest, target = call.sim, call.guest, call.get("storage")
    if call.get("target-vmid"):
        raise NotSimulated("giving a disk to another guest")
    if not target:
        raise bad_param("storage", "either set 'storage' or 'target-vmid'")
    call.rights.require(f"/storage/{target}", "Datastore.AllocateSpace")
    disk = _editable_disk(call, guest, call.get("disk") or call["volume"])
    if guest.kind == "lxc" and guest.running:
        raise ApiError("cannot move volumes of a running container")
    if not disk.is_image:
        raise ApiError("you can't move a cdrom")
    volume = volumes.existing(sim, guest.node, disk.volid)
    if guest.kind == "qemu" and disk.storage == target and call.get("format", volume.format) == volume.format:
        raise ApiError("you can't move to the same storage with same format")
    if call.get("delete") and volumes.snapshots_with(guest, disk):
        what = "disk" if guest.kind == "qemu" else "volume"
        raise ApiError(f"you can't move a {what} with snapshots and delete the source")
    volumes.check_holds_disks(sim, guest, target)

    def work(task: Task) -> Steps:
        if disk.key == "tpmstate0" and guest.running:
            raise ApiError("storage migration failed: cannot move TPM state while VM is running")
        volumes.check_can_mirror(sim, guest, disk, target)
        task.log.append(f"create full clone of drive {disk.key} ({disk.volid})")
        with locked(guest, "disk") if guest.kind == "lxc" else holding_file(guest):
            line = disk_line(disk.key, is_in_use=guest.running) if guest.kind == "qemu" else None
            yield from copying(task, 2, disk.size, line)
        guest.config[disk.key] = volumes.copy_disk(sim, guest, disk, target, call.get("format"))
        if call.get("delete"):
            volumes.free(sim, guest, disk.volid)
        else:
            volumes.keep_as_unused(sim, guest, disk)

    return call.task("qmmove" if guest.kind == "qemu" else "move_volume", guest.vmid, work)
