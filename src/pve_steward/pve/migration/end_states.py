"""A raw migration returns before the guest is there, so it waits as the tools' own steps do."""

from msgspec.structs import replace

from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.steps import ha_gave_up
from pve_steward.pve.review.endpoint import path_values
from pve_steward.pve.review.reach import guest_ids

HA_MOVE_SECONDS = 3600


async def until_moved(cluster: Cluster, step: Step) -> EndState | None:
    """For the guest or the HA resource in its path."""
    vmid = guest_id_of(step) or min(guest_ids(path_values(step.method, step.path).get("sid")), default=0)
    guest, target = (await cluster.inventory()).by_id.get(vmid), step.params.get("target", step.params.get("node"))
    if not guest or not target:
        return None
    config = replace(guest, node=str(target)).path("config")
    there = Fact(f"{guest.label} is on {target}, unlocked", config, {"lock": None})
    return EndState([there], [ha_gave_up(guest)], HA_MOVE_SECONDS) if guest.is_ha else EndState([there])
