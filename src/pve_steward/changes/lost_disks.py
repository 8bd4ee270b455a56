"""Guests that lose a volume which a step deletes by its ID, or destroys with another guest."""

from pve_steward.changes.hazards.proposal import Hazard, Proposal, names_of
from pve_steward.changes.holders import DELETES_GUEST


def lost_disks(proposal: Proposal) -> list[Hazard]:
    deleted = {step.vmid for step in proposal.steps if DELETES_GUEST.fullmatch(f"{step.method} {step.path}")}
    hazards = []
    for number, reach in enumerate(proposal.reaches):
        uses = (use for use in reach.losses if use.guest.vmid not in deleted)
        lost = {f"{use.volume}, which is {use.describe(names_of([use.guest.vmid], proposal.scoped))}" for use in uses}
        verb = "Takes away" if "target-vmid" in proposal.steps[number].params else "Destroys"
        hazards += [Hazard(number, "destructive", f"{verb} {each}.") for each in sorted(lost)]
    return hazards
