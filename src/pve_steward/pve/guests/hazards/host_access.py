"""A restored or cloned guest brings along what its saved config grants, so it is judged as if it were created so."""

from collections.abc import Sequence

from pve_steward.pve.guests.decisions.settings import hands_over_the_host
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG
from pve_steward.pve.guests.hazards.guest_changes import GuestChange
from pve_steward.pve.review.proposal import Hazard, Proposal


def copied_host_access(proposal: Proposal, changes: Sequence[GuestChange]) -> list[Hazard]:
    hazards = []
    for change in changes:
        if change.event not in ("restore", "clone"):
            continue
        guest, config = change.guest, change.after
        # A guest that is overwritten gains nothing by what it has already.
        replaced = proposal.configs.get(guest.vmid, EMPTY_CONFIG)
        effects = []
        was_privileged = guest.vmid in proposal.configs and replaced.is_privileged
        if guest.kind == "lxc" and config.is_privileged and not was_privileged:
            effects.append(f"{guest.label} will be a privileged container, whose root is the host's root.")
        gained = (key for key in sorted(change.before) if key in config and config[key] != replaced.get(key))
        if keys := [key for key in gained if hands_over_the_host(key, config[key])]:
            effects.append(f"{guest.label} will reach devices, files or commands of the host by {', '.join(keys)}.")
        hazards += [Hazard(change.step, "destructive", says, reaches_host=True) for says in effects]
    return hazards
