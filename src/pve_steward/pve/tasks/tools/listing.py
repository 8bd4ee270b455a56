"""Plans and jobs: ours, and the cluster's own tasks."""

import asyncio
import contextlib
import time
from typing import Annotated, Any, Literal

from msgspec import Struct

from pve_steward.errors import StewardError, abridge, not_found, some
from pve_steward.gate import outcome
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.client.tasks import Task, Upid, parse_upid, read_log, read_verdict
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.tasks.lookup import cluster_with_task
from pve_steward.pve.tasks.reads import read_tasks, task_status
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing
from pve_steward.toolkit.toolbox import Call
from pve_steward.toolkit.tools import STEP_COLUMNS, JobHead, job_listing, plan_listing
from pve_steward.units import DAY, utc
from pve_steward.wire.secrets import redact_text

VAGUE_VERDICTS = ("job errors", "migration aborted", "migration problems")
EXPLAINED = 5


class Entry(Struct):
    job_id: str
    started: float
    what: str
    user: str
    status: str
    ended: float | None
    detail: str | None = None


JOB_COLUMNS: Columns[Entry] = {
    "started": lambda entry: utc(entry.started),
    "what": lambda entry: entry.what,
    "user": lambda entry: entry.user,
    "status": lambda entry: entry.status,
    "seconds": lambda entry: None if entry.ended is None else round(entry.ended - entry.started),
    "detail": lambda entry: entry.detail,
    "job_id": lambda entry: entry.job_id,
}


@tool("always", "List jobs and tasks", columns=JOB_COLUMNS, live=True)
async def list_jobs(
    call: Call,
    cluster: Cluster,
    *,
    status: Annotated[Literal["running", "failed"], about("Default all")] | None = None,
    guest: GuestRef | None = None,
    days: Annotated[float, about("Look back; default 7", gt=0, le=3650)] = 7,
) -> Listing[Entry]:
    """Who did what, and what failed: our jobs and Proxmox's tasks, newest first."""
    since = time.time() - days * DAY
    vmid = (await cluster.guest(guest)).vmid if guest else None
    tasks = await read_tasks(cluster, since=since, vmid=vmid, only=status)
    inventory = await cluster.inventory()
    causes = await _causes(cluster, tasks)

    def subject(task: Task) -> str:
        known = inventory.by_id.get(task.vmid or 0)
        return known.label if known else task.id or f"on {task.node}"

    entries = [
        Entry(
            task.upid,
            task.starttime,
            f"{task.type} {subject(task)}",
            task.owner,
            task_status(task),
            task.endtime,
            None if task.verdict in (None, "OK") else abridge(redact_text(causes.get(task.upid) or task.verdict or "")),
        )
        for task in tasks
    ]
    try:
        entries += await _our_jobs(call, cluster, since, vmid, status)
    except StewardError as error:
        cluster.warnings.unseen("our own jobs", error)
    entries.sort(key=lambda entry: -entry.started)
    return Listing(entries, JOB_COLUMNS, lambda entry: entry.job_id)


async def _causes(cluster: Cluster, tasks: list[Task]) -> dict[str, str]:
    """For the newest tasks whose verdict hides what went wrong, the errors in their logs."""
    vague = [upid for task in tasks if task.verdict in VAGUE_VERDICTS and (upid := parse_upid(task.upid))][:EXPLAINED]
    logs = await asyncio.gather(
        *(cluster.warnings.attempt("a task's log", read_log(cluster.api, upid)) for upid in vague)
    )
    return {upid.text: _errors_in(log or []) for upid, log in zip(vague, logs, strict=True)}


def _errors_in(log: list[str]) -> str:
    errors = (line.partition("ERROR: ")[2] for line in log if "ERROR: " in line and not line.startswith("TASK "))
    return some(dict.fromkeys(errors), 3)


async def _our_jobs(call: Call, cluster: Cluster, since: float, vmid: int | None, only: str | None) -> list[Entry]:
    if not call.toolbox.store.exists():
        return []
    caller = call.session.caller
    entries = []
    for row in call.toolbox.records.jobs(caller, call.toolbox.targets.address(cluster.name), since):
        entry = Entry(row["id"], row["started"], row["summary"], row["caller"], row["status"], row["ended"])
        if vmid or entry.status == "running":
            job = call.toolbox.jobs.find(entry.job_id, caller)
            if job is None or (vmid and all(guest_id_of(step) != vmid for step in job.reviewed.plan.steps)):
                continue
            job = await call.toolbox.jobs.settled(job, call.session)
            entry.status, entry.ended = job.status, job.ended
        if only in (None, entry.status) or (only == "failed" and entry.status in outcome.FAILED):
            entries.append(entry)
    return entries


@tool("always", "Get a job, plan or task", columns=[*STEP_COLUMNS, "line"], head=JobHead)
async def get_job(
    call: Call,
    *,
    job_id: Annotated[str, about("Job ID, plan ID or UPID")],
    wait_seconds: Annotated[float, about("Wait for its end; default 0", ge=0, le=3600)] = 0,
) -> Listing[Any]:
    """A job's or plan's steps, or a task's log, newest line first."""
    job_id, caller = job_id.strip(), call.session.caller
    if upid := parse_upid(job_id):
        return await _task(call, upid, wait_seconds)
    if job := call.toolbox.jobs.find(job_id, caller):
        job = await call.toolbox.jobs.settled(job, call.session)
        return job_listing(await call.toolbox.jobs.wait(job, wait_seconds, call.session))
    if plan := call.toolbox.gate.find_plan(job_id, caller):
        return plan_listing(plan)
    raise not_found("job, plan or task of yours", job_id, [], "list_jobs shows them.")


async def _task(call: Call, upid: Upid, wait: float) -> Listing[tuple[int, str]]:
    cluster, verdict = await cluster_with_task(call, upid)
    if verdict is None and wait:
        # Whether the task failed, or could not be followed, shows in its verdict below.
        with contextlib.suppress(TimeoutError, StewardError):
            async with asyncio.timeout(min(wait, call.session.deadline - time.monotonic())):
                await call.toolbox.targets.by_name[cluster.name].follow(upid.text)
        verdict = await read_verdict(cluster.api, upid)
    log = await read_log(cluster.api, upid)
    told = (_errors_in(log) if verdict in VAGUE_VERDICTS else "") or verdict or "running"
    lines = list(enumerate(log))[::-1]
    head = JobHead(
        status=task_status(Task(upid.text, status=verdict)),
        summary=abridge(redact_text(f"{upid.type} {upid.id or 'job'} on {upid.node} by {upid.user}: {told}"), 600),
    )
    return Listing(lines, {"line": lambda row: abridge(redact_text(row[1]), 500)}, lambda row: row[0], head=head)
