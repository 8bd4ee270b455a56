"""Cancelling, retrying and undoing a job. Each is a new plan, which meets the gate like any other."""

from typing import Annotated, Literal

from pve_steward.errors import StewardError, invalid, not_found
from pve_steward.gate import outcome
from pve_steward.gate.approval.verdicts import DEFAULT_WAIT_SECONDS
from pve_steward.gate.outcome import Change
from pve_steward.gate.plan import Fact, Plan, Step
from pve_steward.gate.records import JobRecord
from pve_steward.jobs.retrying import plan_retry
from pve_steward.pve.client.tasks import Upid, parse_upid
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.tasks.end_states import task_ended
from pve_steward.pve.tasks.lookup import cluster_view, cluster_with_task
from pve_steward.pve.tasks.undoing import plan_undo
from pve_steward.toolkit.arguments import DryRun, WaitSeconds, about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.toolbox import Call
from pve_steward.units import count


@tool("always", "Cancel, retry or undo a job", risks=("safe", "destructive"))
async def control_job(
    call: Call,
    *,
    job_id: Annotated[str, about("Job ID; cancel also takes a UPID")],
    action: Annotated[Literal["cancel", "retry", "undo"], about("retry plans what is left")],
    dry_run: DryRun = False,
    wait_seconds: WaitSeconds = DEFAULT_WAIT_SECONDS,
) -> Change:
    """Cancel a running job, retry a failed one, or undo a config, power or migration change."""
    toolbox, session = call.toolbox, call.session
    if upid := parse_upid(job_id.strip()):
        if action != "cancel":
            raise invalid(f"A Proxmox task has no {action}; only a job of ours has.", "Give a job ID from list_jobs.")
        cluster, verdict = await cluster_with_task(call, upid)
        plan = Plan(f"The task has already ended: {verdict}.") if verdict else _stop_tasks([upid], f"task {upid.type}")
    elif job := toolbox.jobs.find(job_id.strip(), session.caller):
        cluster = cluster_view(call, job.target)
        if action == "cancel":
            return await _cancel(call, cluster, job, dry_run, wait_seconds)
        job = await toolbox.jobs.settled(job, session)
        with toolbox.gate.recording_refusal(session, f"{action} job {job.id}", job.target):
            if job.status == "running":
                raise StewardError(
                    "job_running", "The job is still running.", "Wait with get_job, or cancel it.", "later"
                )
            if action == "retry":
                target = toolbox.targets.by_name[job.target]
                plan = await plan_retry(job, target, cluster, toolbox.draft_again, session)
            else:
                plan = await plan_undo(job, toolbox.draft_again, cluster, session)
    else:
        raise not_found("job of yours", job_id, [], "list_jobs shows them.")
    return await call.submit(plan, cluster, dry_run=dry_run, wait=wait_seconds)


async def _cancel(call: Call, cluster: Cluster, job: JobRecord, dry_run: bool, wait: float) -> Change:
    """Holding back what was not sent needs nobody's approval. Aborting a task halfway does."""
    running = [upid for step in job.progress if step.status == "running" and (upid := parse_upid(step.upid))]
    unsent = count(sum(step.status == "waiting" for step in job.progress), "step")
    if job.status != "running":
        plan = Plan(f"The job has already ended: {outcome.tally(job)}.")
    elif dry_run:
        plan = _stop_tasks(running, f"job {job.id}") if running else Plan("No task of it runs right now.")
        plan.warnings = [f"A cancel without dry_run also holds back the {unsent} not yet sent."]
    else:
        call.toolbox.jobs.cancel(job, call.session)
        if not running:
            return Change("done", f"cancel job {job.id}", "safe", [f"held back {unsent}"], job_id=job.id)
        plan = _stop_tasks(running, f"job {job.id}")
        plan.warnings = [f"The {unsent} not yet sent will not be sent, whatever becomes of this plan."]
    return await call.submit(plan, cluster, dry_run=dry_run, wait=wait)


def _stop_tasks(upids: list[Upid], what: str) -> Plan:
    steps = [
        Step(
            f"abort {upid.type} {upid.id} on {upid.node}, which may leave its work half done",
            "DELETE",
            upid.path(),
            guards=[Fact("the task runs", upid.path("status"), {"status": "running"})],
            end=task_ended(upid),
        )
        for upid in upids
    ]
    return Plan(f"abort {what}", steps)
