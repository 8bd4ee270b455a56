"""Reading and changing a guest's configuration."""

from collections.abc import Callable
from typing import Any

from ...call import Call
from ...errors import ApiError, bad_param
from ...formats import DELETE
from ...guests import pending, settings, volumes
from ...guests.keys import KEYS, family
from ...guests.locks import check_file_free, check_writable
from ...params import boolean, integer, split_list, string
from ...state.extras import LogEntry
from ...state.guests import DISK_KEY, MIB, Config, Disk, Guest, disks_of
from ...tasks import Task
from . import SKIPLOCK, guest_route
from .snapshots import SNAPNAME, snapshot_config

DIGEST = {"digest": string("Refuse if the configuration no longer has this digest.", max_length=40)}
_FORCE = {"force": boolean("Destroy the deleted disks, not just detach them.")}
_EDIT = {**DIGEST, "delete": DELETE, "revert": string("Pending changes to drop.", format="pve-configid-list")}
_VM_EDIT = {**KEYS["qemu"], **_EDIT, **SKIPLOCK, **_FORCE}
_VM_PRIVILEGES = " ".join(
    f"VM.Config.{name}" for name in ("Disk", "CDROM", "CPU", "Memory", "Network", "HWType", "Options", "Cloudinit")
)
_NOT_LOGGED = ("node", "vmid", "digest", "background_delay")
_CT_PRIVILEGES = "VM.Config.Disk VM.Config.CPU VM.Config.Memory VM.Config.Network VM.Config.Options"


def _shown(guest: Guest, config: Config) -> Config:
    def typed(key: str, value: Any) -> Any:
        param = KEYS[guest.kind].get(key)
        if key == "cipassword":
            return "**********"
        if not param:
            return value
        return int(value) if param.type in ("integer", "boolean") else str(value)

    return {key: typed(key, value) for key, value in config.items() if key != "delete"}


def check_digest(call: Call, guest: Guest) -> None:
    if call.get("digest", guest.digest) != guest.digest:
        if guest.kind == "qemu":
            raise ApiError("checksum mismatch (file change by other user?)")
        raise ApiError("detected modified configuration - file changed by other user? Try again.")


@guest_route(
    "GET",
    "/config",
    "Read a {guest}'s configuration, with pending changes shown as if applied.",
    "VM.Audit",
    {"current": boolean("Leave pending changes out."), "snapshot": SNAPNAME},
    returns="object",
)
def read(call: Call) -> Config:
    guest = call.guest
    config = guest.config
    if call.get("snapshot"):
        config = snapshot_config(guest, call["snapshot"])
    elif not call.get("current"):
        gone = pending.deletions(guest)
        config = {key: value for key, value in (config | guest.pending).items() if key not in gone}
    return _shown(guest, config) | {"digest": guest.digest}


@guest_route("GET", "/pending", "List a {guest}'s settings beside their pending values.", "VM.Audit", returns="array")
def read_pending(call: Call) -> list[dict[str, Any]]:
    guest = call.guest
    columns = {
        "value": _shown(guest, guest.config) | {"digest": guest.digest},
        "pending": _shown(guest, guest.pending),
        "delete": dict.fromkeys(pending.deletions(guest), 1),
    }
    return [
        {"key": key} | {name: column[key] for name, column in columns.items() if key in column}
        for key in columns["value"] | columns["pending"]
    ]


@guest_route("PUT", "/config", "Change a VM's settings.", _VM_PRIVILEGES, _VM_EDIT, kinds=("qemu",), returns="null")
@guest_route(
    "PUT",
    "/config",
    "Change a container's settings.",
    _CT_PRIVILEGES,
    {**KEYS["lxc"], **_EDIT},
    kinds=("lxc",),
    returns="null",
)
def update(call: Call) -> None:
    _prepare(call, call.get("delete"))()


@guest_route(
    "POST",
    "/config",
    "Change a VM's settings in a task.",
    _VM_PRIVILEGES,
    {**_VM_EDIT, "background_delay": integer("Seconds to wait for the task.", minimum=1, maximum=30)},
    kinds=("qemu",),
)
def update_in_task(call: Call) -> Task | None:
    apply = _prepare(call, call.get("delete"))

    def work(task: Task) -> None:
        task.log.append(_log_line(call))
        apply()

    task = call.task("qmconfig", call["vmid"], work)
    return call.wait_for(task, call["background_delay"]) if call.get("background_delay") else task


@guest_route(
    "PUT",
    "/unlink",
    "Detach disks from a VM, or destroy them.",
    "VM.Config.Disk",
    {"idlist": string("The disks' keys.", required=True, format="pve-configid-list"), **_FORCE},
    kinds=("qemu",),
    returns="null",
)
def unlink(call: Call) -> None:
    _prepare(call, call["idlist"])()


def _log_line(call: Call) -> str:
    given = {key: value for key, value in call.params.items() if key not in _NOT_LOGGED}
    shown = (f"-{key} {'<hidden>' if key == 'cipassword' else value}" for key, value in sorted(given.items()))
    return f"update VM {call['vmid']}: {' '.join(shown)}"


def _prepare(call: Call, delete: str | None) -> Callable[[], None]:
    """Refuses what can be refused at once, and returns the rest of the work."""
    call.root_only("skiplock")
    values = settings.requested(call)
    deleted = ["ide2" if key == "cdrom" else key for key in split_list(delete)]
    reverted = split_list(call.get("revert"))
    if not (values or deleted or reverted):
        raise ApiError("no options specified")
    for param, keys in (("delete", deleted), ("revert", reverted)):
        for key in keys:
            if key in values:
                raise bad_param(param, f"you can't use '-{key}' and -{param} {key}' at the same time")
            if key not in KEYS[call.kind]:
                raise bad_param(param, f"unknown option '{key}'")
    guest = call.guest
    changes = dict.fromkeys(deleted) | values
    settings.check(call, guest, dict.fromkeys(reverted) | changes)
    check_file_free(guest)
    check_digest(call, guest)
    if not call.get("skiplock"):
        guest.check_unlocked()
    _check_consistent(guest, changes)
    check_writable(call.sim, guest)

    def apply() -> None:
        if guest.kind == "qemu":  # A container's change leaves no trace.
            text = _log_line(call).replace("\n", "#010")
            call.sim.log.append(LogEntry(int(call.sim.clock.now()), guest.node, call.user, text))
        for key in reverted:
            staged = disks_of({key: guest.pending[key]} if key in guest.pending else {})
            pending.revert(guest, key)
            for disk in staged:
                volumes.keep_as_unused(call.sim, guest, disk)
        doomed = list(filter(None, [_delete(call, guest, key) for key in deleted]))
        for key, value in values.items():
            pending.stage(guest, key, settings.updated(call, guest, key, value))
        pending.apply(call.sim, guest)
        for disk in guest.disks:
            if disk.is_unused and disk.volid in doomed:
                del guest.config[disk.key]
        for volid in set(doomed) - {disk.volid for disk in guest.disks}:
            volumes.free(call.sim, guest, volid)

    return apply


def _check_consistent(guest: Guest, changes: Config) -> None:
    if guest.kind == "lxc":
        if "unprivileged" in changes and changes["unprivileged"] != guest.flag("unprivileged"):
            raise ApiError("unable to modify read-only option: 'unprivileged'")
        for key in ("memory", "rootfs", "ostype"):
            if changes.get(key, "") is None:
                raise ApiError(f"unable to delete required option '{key}'")
    elif changes.get("balloon") or changes.get("memory"):
        merged = {key: value for key, value in (guest.config | guest.pending | changes).items() if value is not None}
        if int(merged.get("balloon", 0)) * MIB > Guest(guest.vmid, guest.node, config=merged).memory:
            raise ApiError("balloon value too large (must be smaller than assigned memory)")


def _delete(call: Call, guest: Guest, key: str) -> str | None:
    """Stages the deletion. Returns the volume, if that is to be destroyed too."""
    volid = None
    if DISK_KEY.fullmatch(key) and key in guest.config:
        disk = Disk.parse(key, guest.config[key])
        if disk.is_image:
            what = f"unused disk '{disk.volid}'" if disk.is_unused else f"drive '{key}'"
            guest.check_unprotected(f"can't remove {what if guest.kind == 'qemu' else f'CT {guest.vmid} {what}'}")
        if disk.is_image and (family(key) == "unused" or call.get("force")):
            if any(disk.volid == old.volid for each in guest.snapshots.values() for old in disks_of(each.config)):
                raise ApiError(f"unable to delete '{disk.volid}' - volume is still in use (snapshot?)")
            volid = disk.volid
    pending.stage(guest, key, None)
    return volid
