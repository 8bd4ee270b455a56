"""Clean shutdowns that end in a kill when the guest takes too long.

Those of HA do, and a container's reboot. The others fail and leave the guest running: a plain shutdown, a VM's reboot,
a container's migration with restart, and a backup in stop mode.
"""

from collections import defaultdict

from pve_steward.gate.plan import Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.decisions.timeouts import SHUTDOWN_SECONDS
from pve_steward.pve.guests.endpoints.power import REBOOT_CONTAINER, SHUTDOWN
from pve_steward.pve.ha import endpoints as ha
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.migration.endpoints import BULK_MIGRATE, MIGRATE_ALL, MIGRATE_CONTAINER
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of

MOVES = (MIGRATE_CONTAINER, MIGRATE_ALL, BULK_MIGRATE, ha.MIGRATE)


def hard_stops(proposal: Proposal) -> list[Hazard]:
    known = proposal.scoped.whole.by_id
    alike: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for number, (step, reach) in enumerate(zip(proposal.steps, proposal.reaches, strict=True)):
        for vmid in [guest_id_of(step)] if guest_id_of(step) else reach.others:
            if vmid in known and (template := _how_it_is_killed(step, known[vmid])):
                alike[template].append((number, vmid))
    hazards = []
    for template, found in alike.items():
        says = template.replace("{guests}", names_of((vmid for _, vmid in found), proposal.scoped))
        hazards += [Hazard(number, "disruptive", says, action="stop") for number in sorted(dict(found))]
    return hazards


def _how_it_is_killed(step: Step, guest: Guest) -> str | None:
    endpoint, seconds = endpoint_of(step), step.params.get("timeout", SHUTDOWN_SECONDS)
    if endpoint is REBOOT_CONTAINER:
        return f"Proxmox kills a container that has not shut down for its reboot after {seconds} s: {{guests}}."
    if not guest.is_ha:
        return None
    if endpoint is SHUTDOWN:
        return (
            f"HA manages {{guests}}: it turns the shutdown into a hard stop after {seconds} s, "
            "and keeps the guest stopped."
        )
    moves_offline = endpoint is ha.RELOCATE or (guest.kind == "lxc" and endpoint in MOVES)
    if moves_offline and guest.status != "stopped":
        return "HA shuts down {guests} for the move, and turns that into a hard stop at its timeout."
    return None
