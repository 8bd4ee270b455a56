"""Foresees which guests could not leave a node, by the same checks as a migration."""

import asyncio
from collections.abc import Sequence

from pve_steward.pve.inventory.planning import Skipped, inspect_each
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.decisions.assignment import assign
from pve_steward.pve.migration.preparing import inspect_mover, read_surroundings


async def find_stuck(cluster: Cluster, node: Node, guests: Sequence[Guest]) -> list[Guest]:
    """A guest that cannot be inspected is left out, since nothing is known of it."""
    if not guests:
        return []
    others = [each for each in (await cluster.scoped()).whole.nodes if not each.is_down and each.node != node.node]
    inspected, surroundings = await asyncio.gather(
        inspect_each(cluster, guests, lambda guest: inspect_mover(cluster, guest), Skipped()),
        read_surroundings(cluster, guests, others),
    )
    _, refused = assign([mover for _, mover in inspected], others, surroundings)
    return sorted((guest for guest, _ in refused), key=lambda guest: guest.vmid)
