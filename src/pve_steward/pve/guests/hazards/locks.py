"""Which changes Proxmox refuses for the `lock` in a guest's config."""

from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.decisions.locks import passes_lock
from pve_steward.pve.guests.endpoints import config, lifecycle
from pve_steward.pve.guests.endpoints.power import POWER_CALLS
from pve_steward.pve.migration.endpoints import MIGRATIONS, TO_ANOTHER_CLUSTER
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.proposal import Hazard, Proposal
from pve_steward.pve.review.risk import effect_of
from pve_steward.pve.snapshots import endpoints as snapshots
from pve_steward.wire.properties import is_set

CHECK_THE_LOCK = (
    *POWER_CALLS,
    *config.CONFIG_EDITS,
    config.UNLINK,
    config.RESIZE,
    config.MOVE_DISK,
    lifecycle.CLONE,
    lifecycle.MAKE_TEMPLATE,
    lifecycle.DELETE,
    snapshots.CREATE,
    snapshots.EDIT,
    snapshots.ROLLBACK,
    snapshots.DELETE,
    *MIGRATIONS,
    TO_ANOTHER_CLUSTER,
)


def locked_guests(proposal: Proposal) -> list[Hazard]:
    """The tools leave a locked guest out. This tells of it in a raw write or an undo."""
    first_steps: dict[int | None, int] = {}  # A guest's first step may lift its lock for the later ones.
    for number, step in enumerate(proposal.steps):
        first_steps.setdefault(guest_id_of(step), number)
    hazards = []
    for vmid, guest_config in proposal.configs.items():
        if not guest_config.lock or vmid not in first_steps:
            continue
        step, guest = proposal.steps[first_steps[vmid]], proposal.scoped.whole.by_id[vmid]
        if endpoint_of(step) not in CHECK_THE_LOCK or is_set(step.params.get("skiplock")):
            continue
        if not passes_lock(guest.kind, guest_config.lock, effect_of(step.method, step.path, step.params).action):
            says = f"Proxmox will refuse this while {guest.label} is locked ({guest_config.lock})."
            hazards.append(Hazard(first_steps[vmid], "safe", says))
    return hazards
