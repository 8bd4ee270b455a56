"""Refuses a script whose later call would reach guests that an earlier one puts in its way."""

from collections.abc import Sequence

from pve_steward.errors import StewardError, some
from pve_steward.gate.plan import Step
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.review.endpoint import Effect
from pve_steward.pve.review.reach import Reach
from pve_steward.wire.paths import node_of


def check_sequence(
    steps: Sequence[Step], effects: Sequence[Effect], reaches: Sequence[Reach], whole: Inventory
) -> None:
    """Each call is planned again before it runs, which would notice this too, but with the script half done."""
    arrivals: dict[int, str | None] = {}  # The node of each guest that an earlier step has started or moved.
    for step, effect, reach in zip(steps, effects, reaches, strict=True):
        node, reached = node_of(step.path), {vmid for vmid in reach.guests | reach.others if vmid}
        interrupts_all = reach.sweeps and effect.action not in ("start", "backup")
        if interrupts_all and (unnamed := [v for v in arrivals if node in (None, arrivals[v]) and v not in reached]):
            labels = some((whole.by_id[vmid].label if vmid in whole.by_id else vmid for vmid in unnamed), 20)
            raise StewardError(
                "script_conflict",
                f"Refused: an earlier call moves or starts {labels}, which '{step.summary}' would then interrupt.",
                "Run the earlier calls first, and then plan the rest; or move those guests to another node.",
            )
        actions = (effect.action, *effect.also)
        if "start" in actions:
            arrivals |= dict.fromkeys({reach.created.vmid} if reach.created else reached, node)
        elif "node" in reach.changes:
            running = (vmid for vmid in reached if vmid in arrivals or _runs(vmid, whole))
            arrivals |= dict.fromkeys(list(running), reach.changes["node"])
        elif effect.action in ("shutdown", "stop", "hibernate"):
            for vmid in reached:
                arrivals.pop(vmid, None)


def _runs(vmid: int, whole: Inventory) -> bool:
    return vmid in whole.by_id and whole.by_id[vmid].status != "stopped"
