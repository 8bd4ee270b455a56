"""Finds out what became of a request that has left. Submitted is not done."""

from typing import Any, NamedTuple

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.gate.kinds import EndedTask, Handover, View
from pve_steward.gate.plan import Fact, Progress, Step
from pve_steward.gate.read_back import Finished, Report, not_as_planned
from pve_steward.gate.waiting import Wait

LOST_ANSWER = "It was sent, but no answer came, and the cluster does not show whether it was carried out."


class Unknown(StewardError):
    """The request may or may not have had its effect."""

    def __init__(self, message: str) -> None:
        super().__init__(
            "outcome_unknown", message, "Do not repeat it blindly: get_job looks at the cluster again.", "no"
        )


class Sent(NamedTuple):
    """What came back for a request. Where its answer was lost, only the reason for that is known."""

    answer: Any = None
    task: EndedTask | None = None
    handover: Handover | None = None
    lost_because: str = ""


async def verify(view: View, step: Step, progress: Progress, sent: Sent, seen: Observation, patience: float) -> Report:
    """Raises unless the cluster shows what the step was to do."""
    lost = f"{LOST_ANSWER} {sent.lost_because}".strip()
    if not progress.answered and (progress.held_before or not step.end.expect):
        raise Unknown(lost)
    try:
        unmet = await _await_expected(view, step, progress, sent, seen, patience)
        if unmet and not progress.answered:
            raise Unknown(lost)
        if unmet and step.end.fails_if:
            raise Unknown(f"Proxmox accepted it and reports no failure, but it is not yet so that {unmet[0].says}.")
        if unmet:
            raise not_as_planned(f"Proxmox accepted it, but it is not so that {unmet[0].says}.")
        if sent.task and sent.task.only_requests and not step.end.expect:
            raise Unknown("HA has only taken the request; get_guest shows when it has acted.")
        if sent.handover:
            await sent.handover.wait_until_concluded()
        if step.end.read_back is None:
            return Report()
        return await step.end.read_back.read(Finished(view, step, progress.upid, sent.answer))
    except StewardError as error:
        if error.code in ("not_as_planned", "outcome_unknown"):
            raise
        raise Unknown(f"Its result could not be read back: {error.message}") from None


async def _await_expected(
    view: View, step: Step, progress: Progress, sent: Sent, seen: Observation, patience: float
) -> list[Fact]:
    wait = Wait(patience)
    while True:
        try:
            unmet = await seen.unmet(step.end.expect, progress.sent_at)
            for fact in step.end.fails_if if unmet else ():
                if await seen.holds(fact, sent.task.started if sent.task else progress.sent_at):
                    raise not_as_planned(f"Proxmox accepted it, but now {fact.says}.")
            if unmet and sent.handover:
                await sent.handover.check_not_dropped()
            if not unmet or wait.is_over:
                return unmet
        except StewardError as error:
            # A node that reboots, or a guest between two nodes, is silent for a while.
            is_silence = error.retry == "later" and error.code != "not_as_planned"
            if not is_silence or wait.is_over:
                raise
        await wait.pause()
        seen = Observation(view.api)
