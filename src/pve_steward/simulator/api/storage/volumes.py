"""Listing, annotating, deleting and pruning volumes."""

from typing import Any

from ... import retention, volume_names
from ...call import Call
from ...editing import present
from ...endpoints import route
from ...errors import ApiError, bad_param
from ...formats import VMID
from ...params import boolean, choice, integer, string
from ...state.storage import FILE_TYPES, Storage, Volume
from ...tasks import Task
from .definitions import SEE

_VOLUME = "/nodes/{node}/storage/{storage}/content/{volume}"
_PRUNE = "/nodes/{node}/storage/{storage}/prunebackups"
_PRUNE_PARAMS = {
    "prune-backups": retention.POLICY,
    "vmid": VMID,
    "type": choice("qemu lxc", "Only this kind of guest."),
}
_MISSING = {
    "pbs": "proxmox-backup-client failed: Error: snapshot {name} does not exist",
    "zfspool": "zfs error: cannot open '{storage}/{name}': dataset does not exist",
    "rbd": "rbd error: rbd: error opening image {name}: (2) No such file or directory",
}


def _content(call: Call, volume: Volume) -> str:
    """A disk counts as a container's only while a container has its ID."""
    if volume.content not in ("images", "rootdir"):
        return volume.content
    owner = call.sim.guests.get(volume.vmid or 0)
    return "rootdir" if owner and owner.kind == "lxc" else "images"


def _row(call: Call, storage: Storage, volume: Volume) -> dict[str, Any]:
    row: dict[str, Any] = {
        "volid": volume_names.listed_id(storage, volume.name),
        "content": _content(call, volume),
        "format": volume.format,
        "size": volume.size,
        "ctime": volume.ctime,
    }
    if volume.vmid:
        row["vmid"] = volume.vmid
    if volume.content == "backup":
        row["subtype"] = volume.subtype or "unknown"
        row |= present(notes=volume.notes.partition("\n")[0], protected=int(volume.protected))
        if storage.type == "pbs":
            upid = f"UPID:pbs:00000400:00001000:00000001:{volume.ctime:08X}:verify:{storage.name}:root@pam:"
            verification = volume.verification and {"state": volume.verification, "upid": upid}
            row |= present(verification=verification, encrypted=volume.encrypted)
    elif volume.content in ("images", "rootdir"):
        if storage.type in FILE_TYPES:
            row |= {"used": storage.space_of(volume), "parent": volume.base and f"../{volume.base}"}
        elif storage.type in ("lvm", "lvmthin"):
            row["ctime"] = str(volume.ctime)
            owner = call.sim.guests.get(volume.vmid or 0)
            if volume.format == "qcow2" and not (owner and owner.running):
                row["approximate-size"] = row.pop("size")  # Its header cannot be read while the volume is inactive.
        else:
            row |= {"name": volume.name.rpartition("/")[2], "parent": volume.base and f"{volume.base}@__base__"}
            del row["ctime"]
    return row


@route(
    "GET",
    "/nodes/{node}/storage/{storage}/content",
    "List the disks, backups, ISOs and templates on a storage.",
    SEE,
    {"content": string("Only this kind of content.", format="pve-storage-content"), "vmid": VMID},
    returns="array",
    cacheable=True,
)
def content(call: Call) -> list[dict[str, Any]]:
    storage, vmid = call.sim.active_storage(call.node.name, call["storage"]), call.get("vmid")
    kinds = {kind for kind in storage.content if call.get("content") in (None, kind)}
    sees_all = call.rights.has(f"/storage/{storage.name}", "Datastore.Allocate")

    def visible(name: str) -> bool:
        try:
            volume_names.check_access(call.rights, storage, name)
        except ApiError:
            return False
        return True

    def is_asked_for(volume: Volume) -> bool:
        """The filter by guest lets every import and snippet through."""
        return vmid in (None, volume.vmid) or volume.content in ("import", "snippets")

    return [
        _row(call, storage, volume)
        for name, volume in sorted(storage.on(call.node.name).items())
        if _content(call, volume) in kinds and is_asked_for(volume) and (sees_all or visible(name))
    ]


def _named(call: Call) -> tuple[Storage, str]:
    """The storage and the volume's name, which may come with or without its storage."""
    prefix, colon, name = call["volume"].partition(":")
    if not colon or "/" in prefix:
        name = call["volume"]
    elif prefix != call["storage"]:
        raise bad_param("volume", f"storage ID mismatch ({prefix} != {call['storage']})\n")
    return call.sim.storage(call["storage"]), name


def _accessed(call: Call) -> tuple[Storage, str, Volume | None]:
    storage, name = _named(call)
    volume_names.check_access(call.rights, storage, name)
    storage.activate(call.node.name)
    return storage, name, storage.on(call.node.name).get(name)


def check_protected_limit(call: Call, storage: Storage, vmid: int | None, kind: str | None) -> None:
    unlimited = call.rights.has(f"/storage/{storage.name}", "Datastore.Allocate")
    limit = int(storage.options.get("max-protected-backups", -1 if unlimited else 5))
    count = sum(v.protected and (v.vmid, v.subtype) == (vmid, kind) for v in storage.on(call.node.name).values())
    if vmid and 0 <= limit <= count:
        raise ApiError(f"The number of protected backups per guest is limited to {limit} on storage '{storage.name}'")


@route("GET", _VOLUME, "Show a volume's path, size, notes and protection.", "all", returns="object")
def show(call: Call) -> dict[str, Any]:
    storage, name, volume = _accessed(call)
    if not volume:
        raise ApiError(f"volume_size_info on '{storage.name}:{name}' failed - no format")
    is_archive = storage.type in FILE_TYPES and volume.content in ("backup", "iso", "vztmpl")
    return {
        "path": storage.path_of(name),
        "size": volume.size,
        "used": storage.space_of(volume),
        "format": "raw" if is_archive else volume.format,
    } | ({"notes": volume.notes, "protected": int(volume.protected)} if volume.content == "backup" else {})


@route(
    "PUT",
    _VOLUME,
    "Set a backup's notes or protection.",
    "all",
    {"notes": string("Free text."), "protected": boolean("Shield it from pruning and deletion.")},
)
def update(call: Call) -> None:
    storage, name, volume = _accessed(call)
    if volume_names.parse(storage, name).content != "backup":
        if "notes" in call.params:
            raise ApiError("only backups can have notes")
        if "protected" in call.params:
            raise ApiError("only backups support attribute 'protected'")
    if volume:
        volume.notes = call.get("notes", volume.notes)
        if call.get("protected") and not volume.protected:
            check_protected_limit(call, storage, volume.vmid, volume.subtype)
        volume.protected = bool(call.get("protected", volume.protected))


def _require_removal(call: Call, storage: Storage, owner: int | None) -> None:
    """`owner` is the guest whose backups go; anything else takes the right to the whole storage."""
    call.rights.require(f"/storage/{storage.name}", "Datastore.AllocateSpace" if owner else "Datastore.Allocate")
    if owner:
        call.rights.require(f"/vms/{owner}", "VM.Backup")


def _task_id(storage: Storage, vmid: int | None) -> str:
    return f"{vmid}@{storage.name}" if vmid else storage.name


@route(
    "DELETE",
    _VOLUME,
    "Delete a volume, whether or not a guest uses it.",
    "all",
    {"delay": integer("Seconds to wait for the end before a task is returned.", minimum=1, maximum=30)},
    returns="task",
)
def delete(call: Call) -> Task | None:
    (storage, name), node = _named(call), call.node.name
    kind, owner = volume_names.parse(storage, name)
    _require_removal(call, storage, owner if kind == "backup" else None)

    def remove(task: Task) -> None:
        storage.activate(node)
        volumes = storage.on(node)
        if kind == "images" and storage.type != "lvmthin" and any(each.base == name for each in volumes.values()):
            raise ApiError(f"base volume '{name}' is still in use by linked clones")
        if not storage.user_may_prune:
            lacking = f"missing permissions 'Datastore.Modify|Datastore.Prune' on '/datastore/{storage.name}'"
            raise ApiError(f"proxmox-backup-client failed: Error: {lacking}")
        if name in volumes and volumes[name].protected:
            if storage.type == "pbs":
                raise ApiError("proxmox-backup-client failed: Error: cannot remove protected snapshot")
            raise ApiError(f"cannot remove protected volume '{name}' on '{storage.name}'")
        if not volumes.pop(name, None):
            if storage.type not in FILE_TYPES:
                complaint = _MISSING.get(storage.type, "lvremove 'pve/{name}' error: Failed to find logical volume")
                raise ApiError(complaint.format(storage=storage.name, name=name))
            task.log.append(f"disk image '{storage.path_of(name)}' does not exist")
        task.log.append(f"Removed volume '{storage.name}:{name}'")

    task = call.task("imgdel", _task_id(storage, owner), remove)
    return call.wait_for(task, call["delay"]) if call.get("delay") else task


def _policy(call: Call, storage: Storage) -> dict[str, int]:
    if "backup" not in storage.content:
        raise ApiError(f"storage '{storage.name}' does not support backups")
    if (text := call.get("prune-backups", storage.options.get("prune-backups"))) is None:
        raise ApiError(f"no prune-backups options configured for storage '{storage.name}'")
    storage.activate(call.node.name)
    return retention.parse_policy(text)


@route(
    "GET", _PRUNE, "Preview which backups pruning would remove.", SEE, _PRUNE_PARAMS, returns="array", cacheable=True
)
def preview(call: Call) -> list[dict[str, Any]]:
    storage = call.sim.storage(call["storage"])
    policy = _policy(call, storage)
    if not storage.user_may_prune and storage.on(call.node.name):
        raise ApiError("error pruning backups - check log")

    def row(volume: Volume, mark: str) -> dict[str, Any]:
        # Proxmox converts the ID only where it can parse the whole name.
        as_text = volume.vmid and (storage.type == "pbs" or retention.is_renamed(storage, volume))
        return {
            "volid": volume_names.listed_id(storage, volume.name),
            "ctime": volume.ctime,
            "type": volume.subtype or "unknown",
            "mark": mark,
        } | present(vmid=str(volume.vmid) if as_text else volume.vmid)

    marks = retention.marks(storage, call.node.name, policy, call.sim.zone, call.get("vmid"), call.get("type"))
    return [row(volume, mark) for volume, mark in marks]


@route(
    "DELETE", _PRUNE, "Remove the backups that a retention policy does not keep.", "all", _PRUNE_PARAMS, returns="task"
)
def prune(call: Call) -> Task:
    storage, vmid = call.sim.storage(call["storage"]), call.get("vmid")
    _require_removal(call, storage, vmid)

    def work(task: Task) -> None:
        policy = _policy(call, storage)
        task.log += retention.prune(storage, call.node.name, policy, call.sim.zone, vmid, call.get("type"))

    return call.task("prunebackups", _task_id(storage, vmid), work)
