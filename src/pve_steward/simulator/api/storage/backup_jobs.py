"""Scheduled backup jobs. They are kept and shown, but never started."""

from typing import Any

from ...backup_log import backed_up, data_disks
from ...call import Call
from ...editing import edited, given, present
from ...endpoints import route
from ...errors import ApiError, bad_param
from ...formats import DELETE
from ...params import boolean, split_list, string
from ...privileges import needs
from ...schedule import next_run
from ...state.backup_jobs import BackupJob
from ...state.guests import Disk, Guest, properties
from . import backup_options

_AUDIT, _MODIFY = needs("/", "Sys.Audit"), needs("/", "Sys.Modify")
_SETTINGS = backup_options.OPTIONS | {
    "schedule": string("When it runs, such as 'sun 01:00'.", max_length=128),
    "enabled": boolean("On by default."),
    "repeat-missed": boolean("Catch up on a run that was missed."),
    "comment": string("Free text.", max_length=512),
}
_STRUCTURED = ("prune-backups", "fleecing", "performance")  # sent as text, but shown as objects


def _job(call: Call) -> BackupJob:
    if call["id"] not in call.sim.backup_jobs:
        raise bad_param("id", f"No such job '{call['id']}'")
    return call.sim.backup_jobs[call["id"]]


def _row(call: Call, job: BackupJob) -> dict[str, Any]:
    row: dict[str, Any] = {"id": job.id, "type": "vzdump", "enabled": 1} | job.options
    row |= {key: properties(row[key], "enabled") for key in _STRUCTURED if isinstance(row.get(key), str)}
    upcoming = "schedule" in row and next_run(row["schedule"], call.sim.clock.now(), call.sim.zone)
    return row | ({"next-run": upcoming} if upcoming else {})


def _save(call: Call, id: str, options: dict[str, Any]) -> None:
    backup_options.check_permission(call)
    call.rights.require(f"/storage/{options.get('storage', 'local')}", "Datastore.Allocate")
    try:
        next_run(call.get("schedule", "daily"), call.sim.clock.now(), call.sim.zone)
    except ValueError:
        complaint = f"invalid calendar event '{call['schedule']}' - unable to parse calendar event"
        raise bad_param("schedule", f"invalid format - {complaint}\n") from None
    backup_options.check(options)
    call.sim.check_quorum("file-jobs_cfg")
    lists = {key: ",".join(split_list(options[key])) for key in ("vmid", "exclude") if key in options}
    call.sim.backup_jobs[id] = BackupJob(id, options | lists)


def _guests(call: Call, job: BackupJob) -> list[int]:
    guests, node = call.sim.guests, job.options.get("node")
    vmids = backup_options.selected(call.sim, job.options)
    return [vmid for vmid in vmids if vmid not in guests or node in (None, guests[vmid].node)]


@route("GET", "/cluster/backup", "List scheduled backup jobs.", _AUDIT, returns="array")
def index(call: Call) -> list[dict[str, Any]]:
    return [_row(call, job) for job in call.sim.backup_jobs.values()]


@route("GET", "/cluster/backup/{id}", "Show a backup job.", _AUDIT, returns="object")
def show(call: Call) -> dict[str, Any]:
    return _row(call, _job(call))


@route(
    "POST",
    "/cluster/backup",
    "Create a scheduled backup job.",
    _MODIFY,
    _SETTINGS | {"id": string("Its name; random by default.", format="pve-configid")},
)
def create(call: Call) -> None:
    id = call.get("id") or f"backup-{call.sim.new_uuid()[:13]}"
    if "schedule" not in call.params:
        raise bad_param("schedule", "neither 'starttime' nor 'schedule' were set")
    if id in call.sim.backup_jobs:
        raise ApiError(f"Job '{id}' already exists")
    _save(call, id, {"enabled": 1} | given(call, _SETTINGS))


@route("PUT", "/cluster/backup/{id}", "Change a backup job.", _MODIFY, _SETTINGS | {"delete": DELETE})
def update(call: Call) -> None:
    if call.params.keys() == {"id"}:
        raise ApiError("no options specified")
    if not (job := call.sim.backup_jobs.get(call["id"])):
        raise ApiError("no such vzdump job")
    backup_options.check(call.params, complete=False)
    call.rights.require(f"/storage/{job.options.get('storage', 'local')}", "Datastore.Allocate")
    options = edited(call, job.options, _SETTINGS)
    # One way of selecting guests displaces the others.
    if "vmid" in call.params:
        displaced = ["all", "exclude", "pool"]
    elif call.get("all"):
        displaced = ["vmid", "pool"]
    elif options.get("pool"):
        displaced = ["vmid", "all", "exclude"]
    else:
        displaced = []
    _save(call, job.id, {key: value for key, value in options.items() if key not in displaced})


@route("DELETE", "/cluster/backup/{id}", "Delete a backup job, but not its backups.", _MODIFY)
def delete(call: Call) -> None:
    call.sim.check_quorum("file-jobs_cfg")
    del call.sim.backup_jobs[_job(call).id]


@route(
    "GET",
    "/cluster/backup/{id}/included_volumes",
    "Show which guests and disks a backup job includes.",
    _AUDIT,
    returns="object",
)
def included_volumes(call: Call) -> dict[str, Any]:
    def volume(guest: Guest, disk: Disk) -> dict[str, Any]:
        included = backed_up(guest, disk)
        if guest.kind == "qemu":
            reason = "backup=yes" if included else "backup=no"
        elif disk.key == "rootfs":
            reason = "rootfs"
        elif included:
            reason = "enabled"
        else:
            reason = "disabled" if disk.storage else "not a volume"
        return {
            "id": f"{guest.vmid}:{disk.key}",
            "name": disk.volid,
            "included": int(included),
            "reason": reason,
            "leaf": 1,
        }

    def branch(vmid: int) -> dict[str, Any]:
        if not (guest := call.sim.guests.get(vmid)):
            return {"id": vmid, "type": "unknown", "leaf": 1}
        disks = [volume(guest, disk) for disk in data_disks(guest)]
        return {"id": vmid, "type": guest.kind, "name": guest.name, "children": disks, "leaf": int(not disks)}

    return {
        "children": [branch(vmid) for vmid in _guests(call, _job(call)) if call.rights.has(f"/vms/{vmid}", "VM.Audit")]
    }


@route("GET", "/cluster/backup-info/not-backed-up", "List guests that no backup job selects.", _AUDIT, returns="array")
def not_backed_up(call: Call) -> list[dict[str, Any]]:
    covered = {vmid for job in call.sim.backup_jobs.values() for vmid in _guests(call, job)}
    return [
        {"vmid": vmid, "type": guest.kind} | present(name=guest.config.get("name") or guest.config.get("hostname"))
        for vmid, guest in call.sim.guests.items()
        if vmid not in covered and call.rights.has(f"/vms/{vmid}", "VM.Audit")
    ]
