"""apply_plan, and plans and jobs as tools show them. None of it depends on the kind of target."""

import time
from typing import Annotated, Any

from pve_steward.config.settings import Risk
from pve_steward.gate import outcome
from pve_steward.gate.approval.verdicts import DEFAULT_WAIT_SECONDS
from pve_steward.gate.outcome import Change
from pve_steward.gate.plan import Progress, Step
from pve_steward.gate.records import JobRecord, PlanRecord
from pve_steward.toolkit.arguments import WaitSeconds, about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing, Result
from pve_steward.toolkit.toolbox import Call
from pve_steward.units import one_line


class JobHead(Result):
    status: str
    summary: str
    risk: Risk | None = None
    job_id: str | None = None
    tally: str | None = None
    next: str | None = None
    result: dict[str, Any] = {}
    warnings: list[str] = []


PLAN_STATUSES = {
    "draft": "planned",
    "pending": "needs_confirmation",
    "asked": "needs_confirmation",
    "operator": "needs_confirmation",
    "released": "approved",
}
NumberedStep = tuple[int, Step, Progress]
STEP_COLUMNS: Columns[NumberedStep] = {
    "step": lambda row: one_line(row[1].summary),
    "request": lambda row: f"{row[1].method} {row[1].path}",
    "status": lambda row: row[2].status,
    "detail": lambda row: row[2].detail or None,
}


def job_listing(job: JobRecord) -> Listing[NumberedStep]:
    change = outcome.of_job(job)
    head = JobHead(
        status=job.status,
        summary=change.summary,
        risk=change.risk,
        job_id=job.id,
        tally=outcome.tally(job),
        next=change.error["next"] if change.error else None,
        result=change.result,
    )
    rows = [(number, step, job.progress[number]) for number, step in enumerate(job.reviewed.plan.steps)]
    rows.sort(key=lambda row: row[2].status not in ("failed", "unknown"))
    return Listing(rows, STEP_COLUMNS, lambda row: row[0], ["step", "status", "detail"], head)


def plan_listing(plan: PlanRecord) -> Listing[NumberedStep]:
    status = PLAN_STATUSES.get(plan.state, plan.state)
    if plan.expires <= time.time() and plan.state != "declined":
        status = "expired"
    change = outcome.of_plan("planned", plan.reviewed)
    head = JobHead(status=status, summary=change.summary, risk=change.risk, warnings=change.warnings)
    rows = [(number, step, Progress()) for number, step in enumerate(plan.reviewed.plan.steps)]
    return Listing(rows, STEP_COLUMNS, lambda row: row[0], ["step", "request"], head)


@tool("always", "Apply a plan", risks=("safe", "destructive"))
async def apply_plan(
    call: Call,
    *,
    plan_id: Annotated[str, about("From a change tool")],
    confirm: Annotated[str, about("The plan's exact phrase, if it has one")] | None = None,
    wait_seconds: WaitSeconds = DEFAULT_WAIT_SECONDS,
) -> Change:
    """Run a plan, once the user has agreed to it."""
    decision = call.toolbox.gate.apply(plan_id, confirm, call.session)
    return await call.toolbox.jobs.carry_out(decision, call.session, wait_seconds)
