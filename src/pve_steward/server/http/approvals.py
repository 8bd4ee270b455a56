"""The approver right: other callers' open plans, and a yes or no to each."""

from typing import Any

from msgspec import Struct

from pve_steward.config.settings import Risk
from pve_steward.errors import StewardError
from pve_steward.gate.access import OWNER_ONLY
from pve_steward.gate.approval import Gate
from pve_steward.gate.callers import Caller, Session
from pve_steward.gate.records import PlanRecord, PlanState
from pve_steward.gate.showing import phrase_of, step_lines, step_texts
from pve_steward.server.http.rest import CLIENT
from pve_steward.units import one_line, utc

DECISIONS = ("approve", "decline")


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
    expires: str | None
    summary: str
    risk: Risk
    overview: list[str]
    """The worst first, with alike steps on one line."""
    steps: list[ShownStep]
    warnings: list[str]


class Pending(Struct):
    plans: list[ShownPlan]


def pending(gate: Gate, caller: Caller) -> Pending:
    _check_right(gate, caller, "list plans to approve")
    return Pending([_in_full(plan) for plan in gate.awaiting(caller)])


def decide(gate: Gate, caller: Caller, plan_id: str, decision: str) -> ShownPlan:
    _check_right(gate, caller, f"{decision} a plan")
    return _in_full(gate.decide(plan_id, caller, CLIENT, approve=decision == "approve"))


def _check_right(gate: Gate, caller: Caller, what: str) -> None:
    if not caller.grant.approver:
        with gate.recording_refusal(Session(caller, CLIENT), what):
            raise StewardError("access_denied", "Refused: you are not an approver.", OWNER_ONLY, "no")


def _in_full(record: PlanRecord) -> ShownPlan:
    """Nothing is cut short: the approver answers for every step. The store holds no secret parameter."""
    plan = record.reviewed.plan
    return ShownPlan(
        plan_id=record.id,
        state=record.state,
        caller=record.caller,
        client=record.client,
        target=record.target,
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
