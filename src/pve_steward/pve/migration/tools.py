"""Moving guests between nodes."""

import asyncio
from typing import Annotated

from pve_steward.errors import some
from pve_steward.gate.plan import Plan
from pve_steward.pve.client.options import parse_option
from pve_steward.pve.ha.decisions import nodes_for_guests
from pve_steward.pve.inventory.arguments import GuestList
from pve_steward.pve.inventory.decisions.selectors import Selector
from pve_steward.pve.inventory.planning import Skipped, inspect_each, names_or_count, unprotected
from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.migration.decisions.assignment import assign
from pve_steward.pve.migration.decisions.movers import Mover
from pve_steward.pve.migration.preparing import inspect_mover, read_surroundings
from pve_steward.pve.migration.steps import migration_step
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.wire.properties import BARE

AT_ONCE = 2  # For each source node: migrations share its network, often with corosync.


@tool("guests", "Migrate guests", risks=("disruptive",))
async def migrate_guests(
    cluster: Cluster,
    *,
    guests: GuestList,
    node: Annotated[str, about("Destination; default by free memory")] | None = None,
    storage: Annotated[str, about("For local disks; default same name")] | None = None,
) -> Plan:
    """Move guests to other nodes; node:x empties x. VMs move live, containers restart. dry_run shows blockers."""
    inventory = await cluster.inventory()
    skipped = Skipped()
    nodes = _destinations(nodes_for_guests(inventory), guests) if node is None else [inventory.node(node)]
    if node and nodes[0].is_down:
        raise node_offline(nodes[0].node)
    leaving = []
    for guest in await cluster.guests(guests):
        if node and guest.node == nodes[0].node:
            skipped.needless(guest, f"already on {guest.node}")
        else:
            leaving.append(guest)
    storage = storage and inventory.storages_named(storage)[0].storage
    inspected, surroundings = await asyncio.gather(
        inspect_each(cluster, leaving, lambda guest: inspect_mover(cluster, guest), skipped),
        read_surroundings(cluster, leaving, nodes),
    )
    surroundings.storage = storage
    surroundings.is_node_named = surroundings.may_stay_off = node is not None
    surroundings.destinations = {int(vmid): name for vmid, name in cluster.drafting.picks.get("nodes", {}).items()}
    # `protect` allows only a live migration.
    interrupted = await unprotected(cluster, [guest for guest, each in inspected if not each.is_live], guests, skipped)
    allowed = {guest.vmid for guest in interrupted}
    moves, refused = assign([m for guest, m in inspected if m.is_live or guest.vmid in allowed], nodes, surroundings)
    for guest, error in refused:
        skipped.blocked(guest, error)
    if not moves:
        return Plan(skipped.nothing_left())
    movers = [mover for move in moves for mover in move.movers]
    cluster.drafting.picks["nodes"] = {str(mover.guest.vmid): move.target for move in moves for mover in move.movers}
    warnings = skipped.warnings + [warning for move in moves for warning in move.warnings]
    if exposed := [m.guest.label for m in movers if m.is_live and _has_host_cpu(m)]:
        warnings.append(f"CPU type host: {', '.join(exposed)} may crash unless both nodes have the same processor.")
    summary = (
        f"migrate {names_or_count([mover.guest for mover in movers])} to {some(sorted({m.target for m in moves}), 4)}"
    )
    if len(movers) < len(leaving):
        summary += f", leaving {len(leaving) - len(movers)} behind"
    return Plan(
        summary, [migration_step(move) for move in moves], warnings, parallel=AT_ONCE, left_alone=skipped.warnings
    )


def _has_host_cpu(mover: Mover) -> bool:
    return parse_option("cpu", mover.config.get("cpu", "")).get(BARE) in ("host", "max")


def _destinations(nodes: list[Node], selectors: list[str]) -> list[Node]:
    emptied = {term.lower() for term in Selector(selectors).terms}
    return [node for node in nodes if f"node:{node.node.lower()}" not in emptied]
