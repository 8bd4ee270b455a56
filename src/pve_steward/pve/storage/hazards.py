"""Data that a step loses beyond what it names: another guest's disk, or what a restore cannot bring back."""

import asyncio
from collections.abc import Sequence

from pve_steward.pve.backups.hazards.restores import RestoreCheck
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.endpoints.lifecycle import DELETE
from pve_steward.pve.guests.hazards.guest_changes import GuestChange
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of


async def lost_data(proposal: Proposal, changes: Sequence[GuestChange]) -> list[Hazard]:
    checks = (RestoreCheck(proposal, change).hazards() for change in changes if change.event == "restore")
    return [*_lost_disks(proposal), *(hazard for hazards in await asyncio.gather(*checks) for hazard in hazards)]


def _lost_disks(proposal: Proposal) -> list[Hazard]:
    deleted = {guest_id_of(step) for step in proposal.steps if endpoint_of(step) is DELETE}
    hazards = []
    for number, reach in enumerate(proposal.reaches):
        uses = (use for use in reach.losses if use.guest.vmid not in deleted)
        lost = {f"{use.volume}, which is {use.describe(names_of([use.guest.vmid], proposal.scoped))}" for use in uses}
        verb = "Takes away" if "target-vmid" in proposal.steps[number].params else "Destroys"
        hazards += [Hazard(number, "destructive", f"{verb} {each}.") for each in sorted(lost)]
    return hazards
