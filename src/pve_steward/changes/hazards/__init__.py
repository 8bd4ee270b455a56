"""What a step would do that its request alone does not show, because it depends on the cluster's state."""

import asyncio

from pve_steward.changes.hazards.freezes import frozen_containers
from pve_steward.changes.hazards.proposal import Hazard, Proposal

CHECKS = (frozen_containers,)


async def find_hazards(proposal: Proposal) -> list[Hazard]:
    found = await asyncio.gather(*(check(proposal) for check in CHECKS))
    return [hazard for hazards in found for hazard in hazards]
