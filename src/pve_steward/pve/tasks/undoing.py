"""An undo is a plan of the steps that take a job back, last first."""

from collections import defaultdict
from itertools import groupby

from msgspec.structs import replace

from pve_steward.errors import StewardError, some
from pve_steward.gate.callers import Session
from pve_steward.gate.drafts import Drafter, joined
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Plan, Progress, Step, ToolCall
from pve_steward.gate.records import JobRecord
from pve_steward.pve.client.failures import FAILED_HOTPLUG
from pve_steward.pve.client.paths import GUEST_PATH, guest_id_of
from pve_steward.pve.ha.endpoints import MIGRATE
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.endpoints import MIGRATIONS
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.foresight import foresee
from pve_steward.wire.secrets import holds_mask


async def plan_undo(job: JobRecord, draft: Drafter, cluster: Cluster, session: Session) -> Plan:
    plan = job.reviewed.plan
    done = [step for step, progress in zip(plan.steps, job.progress, strict=True) if _has_acted(progress)]
    if not done:
        return Plan("No step of this job is known to be done, so there is nothing to undo.")
    lasting = some(step.summary for step in done if not _has_undo(step))
    if not (steps := _steps_back([step for step in done if _has_undo(step)])):
        next = "A snapshot or a backup may bring back the earlier state."
        raise StewardError("no_undo", f"This change has no undo: {lasting}.", next, "no")
    await _check_untouched(steps, cluster)
    drafts = []
    for are_moves, alike in groupby(steps, key=lambda step: endpoint_of(step) in (*MIGRATIONS, MIGRATE)):
        if are_moves:
            drafts += [await draft(call, cluster, session) for call in _moves_back(list(alike))]
        else:
            drafts.append(_as_stored(list(alike)))
            await foresee(cluster, drafts[-1].steps)
    undo = joined([each for each in drafts if each.steps] or drafts[:1])
    if len(undo.calls) == 1 and undo.steps:
        undo.summary = f"undo: {plan.summary}"
    if lasting:
        undo.warnings.append(f"These have no undo, and stay: {lasting}.")
    return replace(undo, parallel=plan.parallel, identities=job.identities)


def _has_acted(progress: Progress) -> bool:
    """Proxmox has written the config before a hotplug fails."""
    return progress.status == "done" or (progress.status == "failed" and bool(FAILED_HOTPLUG.search(progress.detail)))


def _has_undo(step: Step) -> bool:
    return bool(step.undo) and not any(holds_mask(value) for back in step.undo for value in back.params.values())


def _steps_back(done: list[Step]) -> list[Step]:
    last_stage = max((step.stage for step in done), default=0)
    return [
        replace(back, stage=last_stage - step.stage, chain=step.chain or str(guest_id_of(step) or step.path))
        for step in reversed(done)
        for back in step.undo
    ]


async def _check_untouched(steps: list[Step], cluster: Cluster) -> None:
    # Later steps of a chain rest on what the earlier ones leave, so only its first can be checked now.
    first_of_chain = {step.chain: step for step in reversed(steps)}
    guards = [fact for step in first_of_chain.values() for fact in step.guards]
    if unmet := await Observation(cluster.api).unmet(guards):
        message = f"Someone has changed it since: it is no longer so that {unmet[0].says}."
        raise StewardError("plan_stale", message, "Look at the present state, and make the change that you want.", "no")


def _as_stored(steps: list[Step]) -> Plan:
    summary = "; ".join(step.summary for step in steps)
    return Plan(summary, steps, calls=[ToolCall(summary=summary)])


def _moves_back(steps: list[Step]) -> list[ToolCall]:
    """The guest may have gained disks or a bridge that its old node lacks, so the way back is planned anew."""
    guests: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for step in steps:
        # The guards are about each guest that moves, those that HA takes along included.
        movers = (found["vmid"] for fact in step.guards if (found := GUEST_PATH.match(fact.path)))
        guests[step.params["target"]] |= dict.fromkeys(movers)
    return [ToolCall("migrate_guests", arguments={"guests": list(ids), "node": node}) for node, ids in guests.items()]
