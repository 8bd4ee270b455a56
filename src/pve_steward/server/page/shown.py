"""A plan and its job as an approver gets them. Both come from the store, which holds no secret parameter."""

import time
from typing import Any, Literal

from msgspec import Struct

from pve_steward.config.settings import Risk
from pve_steward.errors import StewardError
from pve_steward.gate import outcome
from pve_steward.gate.plan import StepStatus
from pve_steward.gate.records import OPEN_STATES, UNDECIDED, JobStatus, PlanRecord, PlanState
from pve_steward.gate.showing import phrase_of, step_lines, step_texts
from pve_steward.store import locks
from pve_steward.toolkit.toolbox import Toolbox
from pve_steward.units import one_line, utc


class ShownStep(Struct):
    summary: str
    risk: Risk
    method: str
    path: str
    params: dict[str, Any]


class ShownPlan(Struct):
    plan_id: str
    state: PlanState
    caller: str
    client: str
    target: str
    address: str
    expires: str | None
    summary: str
    risk: Risk
    overview: list[str]
    """The worst first, with alike steps on one line."""
    steps: list[ShownStep]
    warnings: list[str]


class Pending(Struct):
    plans: list[ShownPlan]


class StepProgress(Struct):
    status: StepStatus
    detail: str


class PlanProgress(Struct):
    status: Literal["waiting", "approved", "declined", "expired", JobStatus]
    detail: str = ""
    seconds_left: int = 0
    """To decide in."""
    steps: list[StepProgress] = []


def in_full(record: PlanRecord) -> ShownPlan:
    """Nothing is cut short: the approver answers for every step."""
    plan = record.reviewed.plan
    return ShownPlan(
        plan_id=record.id,
        state=record.state,
        caller=record.caller,
        client=record.client,
        target=record.target,
        address=record.address,
        expires=utc(record.expires),
        summary=phrase_of(record.reviewed),
        risk=record.reviewed.risk,
        overview=step_lines(record.reviewed),
        steps=[
            ShownStep(text, judged.risk, step.method, step.path, step.params)
            for step, text, judged in zip(plan.steps, step_texts(record.reviewed), record.reviewed.judged, strict=True)
        ],
        warnings=[one_line(warning) for warning in plan.warnings],
    )


def progress_of(record: PlanRecord, toolbox: Toolbox) -> PlanProgress:
    # The holder of a plan's secrets records its job before it gives up the lock, so the lock is looked at first.
    has_lost_its_holder = record.state == "released" and not locks.is_held(toolbox.store, record.id)
    if job := toolbox.records.job(record.id):
        error = outcome.of_job(job).error
        steps = [StepProgress(step.status, one_line(step.detail)) for step in job.progress]
        return PlanProgress(job.status, one_line(error["message"]) if error else outcome.tally(job), steps=steps)
    if has_lost_its_holder:
        return PlanProgress("expired", "The process that knew this plan's secret has ended; nothing was sent.")
    if record.state == "declined":
        return PlanProgress("declined")
    if record.state in OPEN_STATES:
        try:
            toolbox.gate.check_can_run(record)
        except StewardError as error:
            return PlanProgress("expired", error.message)
    if record.state in UNDECIDED:
        return PlanProgress("waiting", seconds_left=int(record.expires - time.time()))
    return PlanProgress("approved")
