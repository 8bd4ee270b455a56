"""What a step would do that its request alone does not show, because it depends on the cluster's state."""

import asyncio

from pve_steward.pve.backups.hazards.frozen_containers import frozen_containers
from pve_steward.pve.backups.hazards.jobs import hollow_backups, weakened_jobs
from pve_steward.pve.guests.hazards.guest_changes import follow_guests
from pve_steward.pve.guests.hazards.hard_stops import hard_stops
from pve_steward.pve.guests.hazards.host_access import copied_host_access
from pve_steward.pve.guests.hazards.locks import locked_guests
from pve_steward.pve.guests.hazards.notes import lost_notes
from pve_steward.pve.guests.hazards.options import risky_options
from pve_steward.pve.ha.hazards import arrivals_in_maintenance, unheeded_requests
from pve_steward.pve.network.hazards import address_conflicts
from pve_steward.pve.review.proposal import Hazard, Proposal
from pve_steward.pve.storage.hazards import lost_data


async def find_hazards(proposal: Proposal) -> list[Hazard]:
    changes = await follow_guests(proposal)
    read = await asyncio.gather(
        frozen_containers(proposal),
        weakened_jobs(proposal),
        lost_notes(proposal),
        unheeded_requests(proposal),
        lost_data(proposal, changes),
        address_conflicts(proposal, changes),
    )
    return [
        *risky_options(changes),
        *copied_host_access(proposal, changes),
        *hollow_backups(proposal),
        *hard_stops(proposal),
        *locked_guests(proposal),
        *arrivals_in_maintenance(proposal),
        *(hazard for hazards in read for hazard in hazards),
    ]
