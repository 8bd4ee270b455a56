"""Clean shutdowns that end in a kill when the guest takes too long.

Those of HA do, and a container's reboot. The others fail and leave the guest running: a plain shutdown, a VM's reboot,
a container's migration with restart, and a backup in stop mode.
"""

from collections import defaultdict

from pve_steward.gate.plan import Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of
from pve_steward.pve.review.risk import pattern

SHUTDOWN_SECONDS = 60  # Proxmox's default.

REBOOT = pattern(r"POST G/status/reboot")
SHUTDOWN = pattern(r"POST G/status/shutdown")
RELOCATION = pattern(r"POST /cluster/ha/resources/[^/]+/relocate")
MIGRATION = pattern(r"POST (G/migrate|N/migrateall|/cluster/(bulk-action/guest|ha/resources/[^/]+)/migrate)")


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
    request, seconds = f"{step.method} {step.path}", step.params.get("timeout", SHUTDOWN_SECONDS)
    if guest.kind == "lxc" and REBOOT.fullmatch(request):
        return f"Proxmox kills a container that has not shut down for its reboot after {seconds} s: {{guests}}."
    if not guest.is_ha:
        return None
    if SHUTDOWN.fullmatch(request):
        return (
            f"HA manages {{guests}}: it turns the shutdown into a hard stop after {seconds} s, "
            "and keeps the guest stopped."
        )
    moves_offline = RELOCATION.fullmatch(request) or (guest.kind == "lxc" and MIGRATION.fullmatch(request))
    if moves_offline and guest.status != "stopped":
        return "HA shuts down {guests} for the move, and turns that into a hard stop at its timeout."
    return None
