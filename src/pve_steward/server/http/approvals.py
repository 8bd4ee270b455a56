"""The approver right: other callers' plans that wait, and a yes or no to each."""

from pve_steward.errors import StewardError, not_found
from pve_steward.gate.access import OWNER_ONLY
from pve_steward.gate.approval.gate import Gate
from pve_steward.gate.callers import Caller, Session
from pve_steward.server.http.rest import CLIENT
from pve_steward.server.page.shown import Pending, PlanProgress, ShownPlan, in_full, progress_of
from pve_steward.toolkit.toolbox import Toolbox

DECISIONS = ("approve", "start", "decline")


def pending(gate: Gate, caller: Caller) -> Pending:
    _check_right(gate, caller, "list plans to approve")
    return Pending([in_full(plan) for plan in gate.waiting_plans() if gate.may_decide(caller, plan)])


def progress(toolbox: Toolbox, caller: Caller, plan_id: str) -> PlanProgress:
    _check_right(toolbox.gate, caller, "follow a plan")
    record = toolbox.records.plan(plan_id)
    if record is None or not toolbox.gate.may_decide(caller, record):
        raise not_found("plan for you to approve", plan_id, [], "Nobody approves their own plan.")
    return progress_of(record, toolbox)


async def decide(toolbox: Toolbox, caller: Caller, plan_id: str, decision: str) -> ShownPlan:
    """`start` approves, and runs the plan at once if this process knows its caller's rights."""
    _check_right(toolbox.gate, caller, f"{decision} a plan")
    record = toolbox.gate.decide(plan_id, caller, CLIENT, approve=decision != "decline")
    decisions = toolbox.jobs.decisions
    if decision == "start" and (its_caller := decisions.caller_of(plan_id)):
        await decisions.start_approved(plan_id, its_caller)
    return in_full(toolbox.records.plan(plan_id) or record)


def _check_right(gate: Gate, caller: Caller, what: str) -> None:
    if not caller.grant.approver:
        with gate.recording_refusal(Session(caller, CLIENT), what):
            raise StewardError("access_denied", "Refused: you are not an approver.", OWNER_ONLY, "no")
