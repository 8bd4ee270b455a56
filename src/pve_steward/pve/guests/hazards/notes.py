"""Notes are safe to replace because the old ones can be put back. Secrets are never kept, so those with one cannot."""

import asyncio
from collections.abc import Mapping

from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.endpoints.config import CONFIG_EDITS
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of
from pve_steward.wire.properties import split_list
from pve_steward.wire.secrets import redact_text


async def lost_notes(proposal: Proposal) -> list[Hazard]:
    checks = (
        _check(proposal, number, key)
        for number, step in enumerate(proposal.steps)
        if (key := endpoint_of(step).notes_field)
        and (key in step.params or key in split_list(step.params.get("delete")))
    )
    return [hazard for hazard in await asyncio.gather(*checks) if hazard]


async def _check(proposal: Proposal, number: int, key: str) -> Hazard | None:
    step = proposal.steps[number]
    vmid = guest_id_of(step)
    is_guests_own = vmid in proposal.configs and endpoint_of(step) in CONFIG_EDITS
    present: Mapping[str, object]
    if vmid and is_guests_own:
        present = proposal.configs[vmid]
    else:
        present = await proposal.seen.read(step.path, dict[str, object]) or {}
    old = str(present.get(key) or "").strip()
    new = str(step.params.get(key) or "")
    if old in new:
        return None
    owner = names_of([vmid], proposal.scoped) if vmid and is_guests_own else step.path
    if redact_text(old) != old:
        return Hazard(number, "destructive", f"The notes of {owner} hold a secret. No copy is kept, and no undo.")
    if redact_text(new) != new:
        return Hazard(number, "disruptive", f"The new notes of {owner} hold a secret, so there will be no undo.")
    return None
