"""What each check for hazards is given, and what it returns."""

from collections.abc import Sequence
from typing import NamedTuple

from pve_steward.changes.facts import Observation
from pve_steward.changes.plan import Step
from pve_steward.changes.reach import Reach
from pve_steward.cluster.scope import ScopedInventory
from pve_steward.cluster.view import Cluster
from pve_steward.config.settings import Risk
from pve_steward.proxmox.reader import Json


class Proposal(NamedTuple):
    """Steps that have passed the policy, in their order, each with whom it reaches."""

    steps: Sequence[Step]
    reaches: Sequence[Reach]
    configs: dict[int, Json]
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
