"""What each check for hazards is given, and what it returns."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pve_steward.config.settings import Action, Risk
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Step
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review.reach import Reach


class Proposal(NamedTuple):
    """Steps that have passed the policy, in their order, each with whom it reaches."""

    steps: Sequence[Step]
    reaches: Sequence[Reach]
    configs: dict[int, GuestConfig]
    """Of the existing guests that the steps name."""
    cluster: Cluster
    scoped: ScopedInventory
    seen: Observation


class Hazard(NamedTuple):
    step: int
    """Its place among the steps."""
    risk: Risk
    """The step is at least this risky."""
    says: str
    """For the approver. It names every guest concerned, and holds no figure that drifts."""
    harms: frozenset[int] = frozenset()
    """The guests that would suffer. It is refused if one of them is under `protect`, or outside `allow`."""
    action: Action | None = None
    """What it may amount to, which `allow.actions` must then allow too."""
    reaches_host: bool = False
    """It gives a guest a way to the host, and so out of any scope."""


def names_of(vmids: Iterable[int], scoped: ScopedInventory) -> str:
    """Every one of them, but for those that `allow` hides."""
    wanted = sorted(set(vmids))
    known = scoped.whole.by_id
    names = [known[vmid].label if vmid in known else str(vmid) for vmid in wanted if scoped.allows_id(vmid)]
    return ", ".join(names if len(names) == len(wanted) else [*names, "a guest outside `allow`"])
