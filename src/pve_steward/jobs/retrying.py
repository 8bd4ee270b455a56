"""A retry is a fresh plan of what a job left undone, with today's facts and warnings."""

from typing import Any, get_args

from msgspec.structs import replace

from pve_steward.config.settings import PowerAction
from pve_steward.errors import StewardError, some
from pve_steward.gate.callers import Session
from pve_steward.gate.drafts import Drafter, joined
from pve_steward.gate.kinds import Target, View
from pve_steward.gate.plan import Plan, Step, ToolCall
from pve_steward.gate.records import JobRecord
from pve_steward.gate.replanning import already_done, only_sets_up_new_guests
from pve_steward.units import count
from pve_steward.wire.secrets import holds_mask

CALL_ANEW = "Call the change tool anew."
# Which node or storage has room is decided anew. Which backup is restored, and under which ID, is not.
LASTING_PICKS = ("backup", "vmid")


async def plan_retry(job: JobRecord, target: Target[Any], view: View, draft: Drafter, session: Session) -> Plan:
    if job.status == "unknown":
        message = "Whether a step of this job was carried out is unknown, so it is not sent again."
        raise StewardError("outcome_unknown", message, "Look at the cluster, then call the change tool anew.", "no")
    if job.status == "done":
        return Plan("Every step of this job is done.")
    if not job.reviewed.plan.calls:
        raise StewardError("plan_expired", "This job was planned by an earlier release.", CALL_ANEW)
    drafts = []
    for call in range(len(job.reviewed.plan.calls)):
        drafts.append(await _what_is_left(job, call, target, view, draft, session))
        await target.foresee(view, drafts[-1].steps)
    if not any(each.steps for each in drafts):
        return Plan(" ".join(["Nothing of this job can be planned again.", *(each.summary for each in drafts)]).strip())
    return replace(joined([each for each in drafts if each.steps]), identities=job.identities)


async def _what_is_left(
    job: JobRecord, number: int, target: Target[Any], view: View, draft: Drafter, session: Session
) -> Plan:
    call = job.reviewed.plan.calls[number]
    done: list[Step] = []
    left: list[Step] = []
    has_created = False
    guests_left: set[int] = set()
    finished = set(call.finished)
    for step, progress, judged in zip(job.reviewed.plan.steps, job.progress, job.reviewed.judged, strict=True):
        if step.call == number and progress.status == "done":
            done.append(step)
            # A finished step is not repeated, or "+2G" of memory would be added twice. Power actions are the
            # exception: if someone has started the guest since, the retry must stop it again.
            if judged.action not in get_args(PowerAction):
                finished.add((target.subject_of(step), step.request))
            has_created |= judged.creates is not None
        elif step.call == number:
            left.append(step)
            guests_left.update(judged.guests)
    if not left:
        return Plan("")
    if not call.tool or has_created or only_sets_up_new_guests(job.reviewed, number):
        # No tool could plan these again: they are an undo, or set up the guest that the job made.
        plan = _same_steps(left, call.summary or job.reviewed.plan.summary)
    else:
        finished -= {(target.subject_of(step), step.request) for step in left}
        plan = await draft(_narrowed(call, guests_left, finished), view, session)
        subjects = {target.subject_of(step) for step in left}
        steps = [step for step in plan.steps if target.subject_of(step) in subjects]
        if dropped := await _left_out(left, steps, target, view):
            if number < len(job.reviewed.plan.calls) - 1:
                # What follows in a script may rest on it, as a deletion does on a backup.
                raise StewardError("plan_stale", f"A fresh plan leaves this out: {some(dropped)}.", CALL_ANEW)
            view.warnings.add_left_alone(f"Skipped, as a fresh plan leaves it out: {some(dropped)}.")
        if not steps:
            return Plan("" if plan.steps else plan.summary)
        plan = replace(plan, steps=steps, facts=plan.facts if steps == plan.steps and not done else {})
    plan.summary = plan.calls[0].summary = f"retry {count(len(plan.steps), 'step')} of: {plan.summary}"
    return plan


async def _left_out(left: list[Step], planned: list[Step], target: Target[Any], view: View) -> list[str]:
    """The steps of the subjects that are no longer planned, unless their result is there."""
    subjects = {target.subject_of(step) for step in planned}
    missing = {number: step for number, step in enumerate(left) if target.subject_of(step) not in subjects}
    needless = set(await already_done(missing, view))
    return [step.summary for number, step in missing.items() if number not in needless]


def _same_steps(steps: list[Step], summary: str) -> Plan:
    if any(holds_mask(value) for step in steps for value in step.params.values()):
        raise _held_a_secret()
    return Plan(summary, [replace(step, call=0) for step in steps], calls=[ToolCall()])


def _narrowed(call: ToolCall, guests_left: set[int], finished: set[tuple[str, str]]) -> ToolCall:
    if call.arguments is None:
        raise _held_a_secret()
    picks = {name: value for name, value in call.picks.items() if name in LASTING_PICKS}
    return replace(call, picks=picks, guests_left=sorted(guests_left), finished=sorted(finished))


def _held_a_secret() -> StewardError:
    return StewardError("plan_expired", "This job held a secret, which was not stored.", CALL_ANEW)
