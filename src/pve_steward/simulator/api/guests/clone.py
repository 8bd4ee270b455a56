"""Clones and templates."""

from contextlib import nullcontext

from ...call import Call
from ...errors import ApiError, denied
from ...formats import NODE, POOL, STORAGE, VMID
from ...guests import network, power, volumes
from ...guests.copying import copying, disk_line
from ...guests.keys import family
from ...guests.locks import check_file_free, locked
from ...params import boolean, choice, required, string
from ...state.guests import DISK_KEY, Config, Disk, Guest, disks_of
from ...tasks import Steps, Task
from . import guest_route
from .create import CT_BWLIMIT, VM_BWLIMIT, may_allocate, new_identity, under_construction
from .snapshots import SNAPNAME, snapshot_named

FORMAT = {"format": choice("raw qcow2 vmdk", "Image format, on file storage.")}
_NAME = string("Name of the clone.", format="dns-name")


@guest_route(
    "POST",
    "/clone",
    "Copy a {guest}, or make a linked clone of a template.",
    "VM.Clone",
    {
        "newid": required(VMID),
        "full": boolean("Copy the disks; the default for all but templates."),
        "description": string("Notes for the clone."),
        "pool": POOL,
        "snapname": SNAPNAME,
        "storage": STORAGE,
        "target": NODE,
    },
    qemu={**VM_BWLIMIT, "name": _NAME, **FORMAT},
    lxc={**CT_BWLIMIT, "hostname": _NAME},
)
def clone(call: Call) -> Task:
    sim, newid = call.sim, call["newid"]
    if not may_allocate(call, newid):
        raise denied()
    sim.check_quorum()
    source = call.guest
    copy = Guest(newid, call.get("target", source.node), source.kind)
    if copy.node not in sim.nodes:
        raise ApiError(f"no such cluster node '{copy.node}'")
    check_file_free(source)
    source.check_unlocked()
    full = bool(call.get("full", not source.template))
    original = snapshot_named(source, call["snapname"]).config if call.get("snapname") else source.config
    disks = [disk for disk in disks_of(original) if family(disk.key) not in ("unused", "vmstate")]
    _check_clonable(call, source, copy, disks, full)
    if other := sim.guests.get(newid):
        if source.kind == "qemu":
            raise ApiError(f"unable to create VM {newid}: config file already exists")
        raise ApiError(f"{other.label} {newid} already exists on node '{other.node}'")
    copy.config = _cloned_settings(call, source, original)

    def work(task: Task) -> Steps:
        is_vm = source.kind == "qemu"
        if is_vm:
            task.log.append(f"creating a clone of VM {source.vmid} with ID {newid}")
        holds_source = nullcontext() if is_vm or source.template else locked(source, "disk")
        with under_construction(call, copy, "clone" if is_vm else "create"), holds_source:
            try:
                yield from _copying_disks(task, source, disks, full)
                for disk in disks:
                    copy.config[disk.key] = _cloned_disk(call, source, copy, disk, full)
            except ApiError as error:
                raise ApiError(f"clone failed: {error.message}") from None

    return call.task(power.task_type(source, "clone"), source.vmid, work)


def _check_clonable(call: Call, source: Guest, copy: Guest, disks: list[Disk], full: bool) -> None:
    sim, label = call.sim, source.label
    for name in ("storage", "format"):
        if call.get(name) and not full:
            raise ApiError(f"parameter '{name}' not allowed for linked clones")
    if source.kind == "lxc" and source.running and not call.get("snapname"):
        if sim.version >= 9:
            raise ApiError("Full clone of a running container is only possible from a snapshot")
        raise ApiError("Cannot do full clones on a running container without snapshots")
    if name := call.get("storage"):
        storage = volumes.check_holds_disks(sim, copy, name)
        if copy.node != source.node and not storage.shared:
            raise ApiError(f"can't clone to non-shared storage '{name}'")
    for disk in disks:
        if copy.node != source.node and disk.storage and not volumes.storage_of(sim, disk).shared:
            raise ApiError(f"can't clone {label} to node '{copy.node}' ({label} uses local storage)")
        if disk.is_image:
            call.rights.require(f"/storage/{call.get('storage', disk.storage)}", "Datastore.AllocateSpace")
        _check_copyable(call, source, disk, full)
        is_linked = disk.is_image and not full and not disk.is_cloudinit
        if is_linked and not volumes.has_feature(sim, disk, "clone"):
            raise ApiError(f"Linked clone feature is not supported for '{disk.volid}' ({disk.key})")


def _check_copyable(call: Call, source: Guest, disk: Disk, full: bool) -> None:
    of_snapshot = bool(call.get("snapname"))
    if disk.volid.startswith("/") and source.kind == "lxc":
        type = "device" if disk.volid.startswith("/dev/") else "bind"
        raise ApiError(f"unable to clone mountpoint '{disk.key}' (type {type})")
    if disk.volid.startswith("/"):
        raise ApiError(f"unable to parse volume ID '{disk.volid}'")
    if source.kind == "lxc" or not full or not disk.is_image:
        return
    if disk.key == "tpmstate0" and source.running and not of_snapshot:
        raise ApiError("cannot clone TPM state while VM is running")
    if not volumes.has_feature(call.sim, disk, "copy", of_snapshot):
        raise ApiError(f"Full clone feature is not supported for a snapshot of '{disk.volid}' ({disk.key})")


def _cloned_settings(call: Call, source: Guest, original: Config) -> Config:
    dropped = ("template", "parent", "lock")
    config = {key: value for key, value in original.items() if key not in dropped and not DISK_KEY.fullmatch(key)}
    network.renew_macs(call.sim, config)
    if source.kind == "qemu":
        config |= new_identity(call) | {"name": f"Copy-of-VM-{original.get('name', source.vmid)}"}
    return config | {key: call[key] for key in ("name", "hostname", "description") if key in call.params}


def _copying_disks(task: Task, source: Guest, disks: list[Disk], full: bool) -> Steps:
    is_vm, images = source.kind == "qemu", [disk for disk in disks if disk.is_image]
    copied = [disk for disk in images if full and not disk.is_cloudinit]
    if not copied:
        yield 2 if full else 1
    for disk in images:
        how, what = "full" if full or disk.is_cloudinit else "linked", "drive" if is_vm else "mountpoint"
        task.log.append(f"create {how} clone of {what} {disk.key} ({disk.volid})")
        if disk in copied:
            line = disk_line(disk.key, is_in_use=source.running) if is_vm else None
            yield from copying(task, 2 / len(copied), disk.size, line)


def _cloned_disk(call: Call, source: Guest, copy: Guest, disk: Disk, full: bool) -> str:
    if not disk.is_image:
        return disk.text()
    copies = full or disk.is_cloudinit
    if not disk.is_cloudinit:
        volumes.existing(call.sim, source.node, disk.volid)
    if not call.get("snapname"):
        volumes.check_can_mirror(call.sim, source, disk, call.get("storage"))
    if copies:
        return volumes.copy_disk(call.sim, copy, disk, call.get("storage"), call.get("format"))
    return volumes.link_disk(call.sim, copy, disk)


@guest_route("POST", "/template", "Turn a container into a template.", "VM.Allocate", kinds=("lxc",), returns="null")
@guest_route("POST", "/template", "Turn a VM into a template.", "VM.Allocate", kinds=("qemu",))
def make_template(call: Call) -> Task | None:
    guest = call.guest
    guest.check_unlocked()
    if guest.snapshots:
        raise ApiError(f"unable to create template, because {guest.label} contains snapshots")
    if guest.template:
        raise ApiError("you can't convert a template to a template")
    if guest.running:
        which = "VM" if guest.kind == "qemu" else "the CT"
        raise ApiError(f"you can't convert a {guest.label} to template if {which} is running")

    def work(task: Task) -> None:
        guest.config |= volumes.as_base_images(call.sim, guest) | {"template": 1}

    task = call.task(power.task_type(guest, "template"), guest.vmid, work)
    return task if guest.kind == "qemu" else None
