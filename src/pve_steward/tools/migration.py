"""Moving guests between nodes."""

import asyncio
from typing import Annotated

from msgspec.structs import replace

from pve_steward.changes.plan import Fact, Plan, Step
from pve_steward.cluster.guests import read_config, read_replications, read_status
from pve_steward.cluster.ha import read_ha_rules, read_ha_status
from pve_steward.cluster.inventory import Guest, Node
from pve_steward.cluster.migration import Move, Mover, Surroundings, assign
from pve_steward.cluster.selectors import Selector
from pve_steward.cluster.supplies import read_bridges
from pve_steward.cluster.units import size_text
from pve_steward.cluster.view import Cluster, node_offline
from pve_steward.errors import StewardError, some
from pve_steward.proxmox.options import parse_option
from pve_steward.proxmox.paths import api_path
from pve_steward.proxmox.properties import BARE
from pve_steward.tools.arguments import GuestList, about
from pve_steward.tools.planning import Skipped, inspect_each, locked, subject_of, unprotected
from pve_steward.tools.power import HA_SECONDS, state_fact
from pve_steward.tools.registry import tool

AT_ONCE = 2  # For each source node: migrations share its network, often with corosync.
SLOWEST_COPY = 10 << 20  # Bytes a second, to bound the wait for HA.


@tool("guests", "Migrate guests", risks=("disruptive",))
async def migrate_guests(
    cluster: Cluster,
    *,
    guests: GuestList,
    node: Annotated[str, about("Destination; default by free memory")] | None = None,
    storage: Annotated[str, about("For local disks; default same name")] | None = None,
) -> Plan:
    """Move guests to other nodes; node:x empties x. VMs move live, containers restart. dry_run shows blockers."""
    inventory, skipped = await cluster.inventory(), Skipped()
    nodes = _destinations(inventory.nodes, guests) if node is None else [inventory.node(node)]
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
        inspect_each(cluster, leaving, lambda guest: _inspect(cluster, guest), skipped),
        _surroundings(cluster, leaving, nodes, storage),
    )
    surroundings.destinations = {int(vmid): name for vmid, name in cluster.picks.get("nodes", {}).items()}
    # `protect` allows only a live migration.
    interrupted = await unprotected(cluster, [guest for guest, each in inspected if not each.is_live], guests, skipped)
    allowed = {guest.vmid for guest in interrupted}
    moves, refused = assign([m for guest, m in inspected if m.is_live or guest.vmid in allowed], nodes, surroundings)
    for guest, error in refused:
        skipped.blocked(guest, error)
    if not moves:
        return Plan(skipped.nothing_left())
    movers = [mover for move in moves for mover in move.movers]
    cluster.picks["nodes"] = {str(mover.guest.vmid): move.target for move in moves for mover in move.movers}
    warnings = skipped.warnings + [warning for move in moves for warning in move.warnings]
    if exposed := [m.guest.label for m in movers if m.is_live and _has_host_cpu(m)]:
        warnings.append(f"CPU type host: {', '.join(exposed)} may crash unless both nodes have the same processor.")
    summary = f"migrate {subject_of([mover.guest for mover in movers])} to {some(sorted({m.target for m in moves}), 4)}"
    summary += f", leaving {len(leaving) - len(movers)} behind" if len(movers) < len(leaving) else ""
    return Plan(summary, [migration_step(move) for move in moves], warnings, parallel=AT_ONCE)


def migration_step(move: Move, *, undoable: bool = True) -> Step:
    first, source = move.movers[0], move.movers[0].guest.node
    params: dict[str, object] = {"target": move.target}
    if first.is_on:
        params |= {"online": 1, "with-local-disks": 1} if first.is_live else {"restart": 1}
    if move.storage:
        params["targetstorage" if first.guest.kind == "qemu" else "target-storage"] = move.storage
    arrived = [Mover(replace(m.guest, node=move.target), m.config, m.state, m.is_ha) for m in move.movers]
    labels = ", ".join(mover.guest.label for mover in move.movers)
    step = Step(
        f"move {labels} from {source} to {move.target}: {_downtime(move)}",
        "POST",
        first.guest.path("migrate"),
        params,
        guards=[fact for mover in move.movers for fact in _is_there(mover)],
        expect=[fact for mover in arrived for fact in _is_there(mover)],
        patience=60,  # A container is started again after it has moved.
        earlier={"node": source},
    )
    if first.is_ha:
        step.patience = 5 * HA_SECONDS + (move.copied + sum(mover.memory for mover in move.movers)) / SLOWEST_COPY
        step.fails_if = [ha_gave_up(mover.guest) for mover in move.movers]
    if undoable and not move.storage:
        step.undo = [migration_step(Move(arrived, source, move.copied), undoable=False)]
    return step


def _is_there(mover: Mover) -> list[Fact]:
    """A node answers for a guest only once its config has moved there."""
    guest = mover.guest
    there = Fact(f"{guest.label} is on {guest.node}, unlocked", guest.path("config"), {"lock": None})
    return [there, state_fact(guest, mover.state)]


def ha_gave_up(guest: Guest) -> Fact:
    """Our own task only files a request. HA's task does the work, and leaves the guest in place if it fails."""
    task_type = "qmigrate" if guest.kind == "qemu" else "vzmigrate"
    return Fact(
        f"HA's migration of {guest.label} has failed; list_jobs shows its task",
        api_path("nodes", guest.node, "tasks"),
        params={"vmid": guest.vmid, "typefilter": task_type, "statusfilter": "error", "limit": 1},
        row={"type": task_type},
        recent=True,
    )


def _downtime(move: Move) -> str:
    if any(mover.is_on and not mover.is_live for mover in move.movers):
        how = "down until restarted there"
    else:
        how = "live" if any(mover.is_on for mover in move.movers) else "stopped"
    copying = f", copies {size_text(move.copied)}" if move.copied else ""
    return how + copying + (f" to {move.storage}" if move.storage else "")


def _has_host_cpu(mover: Mover) -> bool:
    return parse_option("cpu", mover.config.get("cpu", "")).get(BARE) in ("host", "max")


def _destinations(nodes: list[Node], selectors: list[str]) -> list[Node]:
    emptied = {term.lower() for term in Selector(selectors).terms}
    return [node for node in nodes if not node.is_down and f"node:{node.node.lower()}" not in emptied]


async def _inspect(cluster: Cluster, guest: Guest) -> Mover:
    config, status = await asyncio.gather(
        read_config(cluster.api, guest, current=True), read_status(cluster.api, guest)
    )
    if status.state == "hibernated":
        raise StewardError("wrong_state", "hibernated", "Start it first.")
    if lock := config.get("lock"):
        raise locked(guest, lock)
    if status.ha.state == "error":
        raise StewardError("wrong_state", "in HA's error state", "Disable it in HA, and mend the cause.")
    return Mover(guest, config, status.state, status.ha.managed)


async def _surroundings(cluster: Cluster, guests: list[Guest], nodes: list[Node], storage: str | None) -> Surroundings:
    async def under_ha() -> Surroundings:
        found = Surroundings((await cluster.scoped()).whole, {}, storage=storage)
        if any(guest.is_ha for guest in guests):
            # Without the rules, HA might take along a guest that the plan does not name.
            found.rules, rows = await asyncio.gather(read_ha_rules(cluster.api), read_ha_status(cluster.api))
            found.stay_put = frozenset(row.vmid for row in rows if not row.failback)
        return found

    found, bridges, replications = await asyncio.gather(
        under_ha(),
        read_bridges(cluster, nodes),
        cluster.attempt("the replication jobs", read_replications(cluster.api)),
    )
    found.bridges, found.replications = bridges, replications or []
    return found
