"""Replication jobs and their state."""

from typing import Any

from ..call import Call, Reply
from ..editing import edited
from ..endpoints import route
from ..errors import ApiError, bad_param
from ..formats import DELETE, LIMIT, NODE, START, VMID
from ..guests import volumes
from ..params import Params, boolean, choice, number, required, string
from ..schedule import next_run
from ..state.replication import ReplicationJob

_DEFAULT_SCHEDULE = "*/15"
_ID: Params = {
    "id": string("The guest's ID and a number, such as 100-0.", required=True, pattern=r"[1-9]\d{2,8}-\d{1,9}")
}
_OPTIONS: Params = {
    "comment": string("Notes.", max_length=4096),
    "disable": boolean("Turn the job off."),
    "rate": number("Cap in MB/s.", minimum=1),
    "schedule": string("When it runs; every 15 minutes by default.", max_length=128),
}


def _visible(call: Call) -> list[ReplicationJob]:
    jobs = (job for job in call.sim.replication.values() if job.vmid in call.sim.guests)
    return [job for job in jobs if call.rights.has(f"/vms/{job.vmid}", "VM.Audit")]


def _job(call: Call) -> ReplicationJob:
    call.rights.require(f"/vms/{call['id'].partition('-')[0]}", "VM.Audit")
    if call["id"] not in call.sim.replication:
        raise ApiError(f"no such replication job '{call['id']}'")
    return call.sim.replication[call["id"]]


def _check_may_change(call: Call, vmid: int) -> None:
    call.rights.require(
        *((f"/vms/{vmid}", "VM.Replicate") if call.sim.version >= 9 else ("/storage", "Datastore.Allocate"))
    )
    call.sim.check_quorum("file-replication_cfg")


def _configure(call: Call, job: ReplicationJob) -> None:
    try:
        next_run(call.get("schedule", _DEFAULT_SCHEDULE), int(call.sim.clock.now()), call.sim.zone)
    except ValueError as error:
        raise bad_param(
            "schedule", f"invalid format - invalid calendar event '{call['schedule']}' - {error}\n"
        ) from None
    job.options = edited(call, job.options, _OPTIONS)


def _row(call: Call, job: ReplicationJob) -> dict[str, Any]:
    nodes = {"source": call.sim.guests[job.vmid].node, "target": job.target}
    return {
        "id": job.id,
        "type": "local",
        "guest": job.vmid,
        "jobnum": int(job.id.partition("-")[2]),
        **nodes,
    } | job.options


def _next_sync(call: Call, job: ReplicationJob, now: int) -> int:
    """Not always a time: 1 is "at once", 0 is "never", and a job that has not run yet is due in 1970."""
    if "remove_job" in job.options:
        return 1
    if job.fail_count:
        pause = 300 * job.fail_count if job.fail_count <= 3 else 1800
        return now - 60 + pause if call.sim.nodes[job.target].online else 0
    return next_run(job.options.get("schedule", _DEFAULT_SCHEDULE), now if job.last_sync else 0, call.sim.zone) or 0


def _state(call: Call, job: ReplicationJob) -> dict[str, Any]:
    now = int(call.sim.clock.now())
    return (
        _row(call, job)
        | {"vmtype": call.sim.guests[job.vmid].kind, "last_sync": job.last_sync, "duration": job.duration}
        | {"last_try": now - 60 if job.error else job.last_sync, "fail_count": job.fail_count}
        | {"next_sync": _next_sync(call, job, now)}
        | ({"error": job.error} if job.error else {})
    )


@route("GET", "/cluster/replication", "List replication jobs.", "all", returns="array")
def list_jobs(call: Call) -> list[dict[str, Any]]:
    return [_row(call, job) for job in _visible(call)]


@route("GET", "/cluster/replication/{id}", "Read a replication job.", "all", _ID, returns="object")
def read_job(call: Call) -> dict[str, Any]:
    return _row(call, _job(call))


@route(
    "POST",
    "/cluster/replication",
    "Replicate a guest's ZFS volumes to another node.",
    "all",
    {**_ID, **_OPTIONS, "target": required(NODE), "type": choice("local", required=True)},
)
def add_job(call: Call) -> None:
    sim, job = call.sim, ReplicationJob(call["id"], call["target"])
    _check_may_change(call, job.vmid)
    if job.vmid not in sim.guests:
        raise ApiError(f"Guest '{job.vmid}' does not exist.")
    guest = sim.guests[job.vmid]
    if job.target not in sim.nodes:
        raise ApiError(f"Target '{job.target}' does not exist.")
    if job.target == guest.node:
        raise ApiError(f"Source '{guest.node}' and target '{job.target}' must not be identical")
    disks = [disk for disk in volumes.data_disks(guest.config) if disk.storage and disk.options.get("replicate") != "0"]
    if not any(volumes.storage_of(sim, disk).type == "zfspool" for disk in disks):
        raise ApiError("No replicatable volumes found")
    if job.id in sim.replication:
        raise ApiError(f"replication job '{job.id}' already exists")
    _configure(call, job)
    sim.replication[job.id] = job


@route("PUT", "/cluster/replication/{id}", "Change a replication job.", "all", {**_ID, **_OPTIONS, "delete": DELETE})
def update_job(call: Call) -> None:
    job = _job(call)
    _check_may_change(call, job.vmid)
    _configure(call, job)


@route(
    "DELETE",
    "/cluster/replication/{id}",
    "Mark a replication job for removal, with its replica.",
    "all",
    {**_ID, "keep": boolean("Leave the replica."), "force": boolean("Remove the job at once, and clean nothing up.")},
)
def remove_job(call: Call) -> None:
    sim, job = call.sim, _job(call)
    _check_may_change(call, job.vmid)
    job.options["remove_job"] = "local" if call.get("keep") else "full"

    def remove() -> None:
        sim.replication.pop(job.id, None)

    sim.clock.after(0 if call.get("force") else 3 * sim.task_seconds, remove)


@route(
    "GET",
    "/nodes/{node}/replication",
    "List the state of the jobs that a node sends.",
    "all",
    {"guest": VMID},
    returns="array",
)
def list_states(call: Call) -> list[dict[str, Any]]:
    jobs = (job for job in _visible(call) if call.get("guest", job.vmid) == job.vmid)
    return [_state(call, job) for job in jobs if call.sim.guests[job.vmid].node == call["node"]]


@route("GET", "/nodes/{node}/replication/{id}/status", "Read a replication job's state.", "all", _ID, returns="object")
def read_state(call: Call) -> dict[str, Any]:
    return _state(call, _job(call))


@route(
    "GET",
    "/nodes/{node}/replication/{id}/log",
    "Read the log of a replication job's last run.",
    "all",
    {**_ID, "start": START, "limit": LIMIT},
    returns="array",
)
def read_log(call: Call) -> Reply:
    job = _job(call)
    lines = ["start replication job", "end replication job" + (f" with error: {job.error}" if job.error else "")]
    return call.page([{"n": number, "t": f"{job.id}: {line}"} for number, line in enumerate(lines, 1)])


@route(
    "POST", "/nodes/{node}/replication/{id}/schedule_now", "Run a replication job soon.", "all", _ID, returns="string"
)
def run_now(call: Call) -> None:
    sim, job = call.sim, _job(call)
    _check_may_change(call, job.vmid)

    def run() -> None:
        if sim.nodes[job.target].online:
            job.last_sync, job.fail_count, job.error = int(sim.clock.now()), 0, None
        else:
            job.fail_count += 1
            command = f"/usr/bin/ssh root@{sim.nodes[job.target].ip} -- pvesr prepare-local-job {job.id}"
            job.error = f"command '{command}' failed: exit code 255"

    sim.clock.after(sim.task_seconds, run)
