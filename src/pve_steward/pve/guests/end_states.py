"""A raw power call returns before the guest is there, so it waits as the tools' own steps do."""

from msgspec.structs import replace

from pve_steward.gate.plan import EndState, Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.reads.guest import read_status
from pve_steward.pve.guests.steps.power import TRANSITIONS, power_step
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review.risk import effect_of
from pve_steward.wire.paths import node_of


async def until_powered(cluster: Cluster, step: Step) -> EndState | None:
    listed = (await cluster.inventory()).by_id.get(guest_id_of(step) or 0)
    if listed is None:
        return None
    guest = replace(listed, node=node_of(step.path) or "")
    named = effect_of(step.method, step.path, step.params).action
    action = next(action for action in TRANSITIONS if action == named)
    # HA's start is known by a fresh uptime, which a guest that already runs never shows.
    through_ha = guest.is_ha and not (action == "start" and (await read_status(cluster.api, guest)).state == "running")
    timeout = str(step.params.get("timeout", ""))
    own = power_step(guest, action, "", is_ha=through_ha, timeout=int(timeout) if timeout.isdecimal() else None)
    return own.end
