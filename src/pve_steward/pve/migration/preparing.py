"""Gathers the facts on which guests are assigned to nodes. Every tool that moves a guest, or foresees a move, does."""

import asyncio
from collections.abc import Sequence

from pve_steward.errors import StewardError
from pve_steward.pve.guests.decisions.placement import Bridges
from pve_steward.pve.guests.reads.guest import read_config, read_replications, read_status
from pve_steward.pve.ha.decisions import refusal_in
from pve_steward.pve.ha.reads import read_ha_rules, read_ha_status
from pve_steward.pve.inventory.planning import locked
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.decisions.movers import Mover, Surroundings, Ties
from pve_steward.pve.migration.reads import read_container_ties, read_vm_ties, with_linked_clones
from pve_steward.pve.network.reads.bridges import read_bridges
from pve_steward.pve.nodes.zfs_cache import read_zfs_caches
from pve_steward.pve.storage.reads.abilities import read_abilities


async def inspect_mover(cluster: Cluster, guest: Guest) -> Mover:
    async def ask_proxmox() -> Ties | StewardError:
        """Its refusal waits, since the guest's state may explain it better."""
        try:
            return await read_vm_ties(cluster.api, guest) if guest.kind == "qemu" else Ties()
        except StewardError as error:
            return error

    config, status, ties = await asyncio.gather(
        read_config(cluster.api, guest, current=True), read_status(cluster.api, guest), ask_proxmox()
    )
    if status.state == "hibernated":
        raise StewardError("wrong_state", "hibernated", "Start it first.")
    if lock := config.lock:
        raise locked(guest, lock)
    if refusal := refusal_in(status.ha.state):
        raise refusal
    if isinstance(ties, StewardError):
        raise ties
    if guest.kind == "lxc":
        ties = await read_container_ties(cluster.api, guest, config)
    elif config.is_template:
        ties = await with_linked_clones(cluster, guest, ties)
    return Mover(guest, config, status.state, status.ha.managed, ties)


async def read_surroundings(cluster: Cluster, guests: Sequence[Guest], nodes: list[Node]) -> Surroundings:
    async def under_ha() -> Surroundings:
        found = Surroundings((await cluster.scoped()).whole, {}, {})
        if any(guest.is_ha for guest in guests):
            # Without the rules, HA might take along a guest that the plan does not name.
            found.rules, rows = await asyncio.gather(read_ha_rules(cluster.api), read_ha_status(cluster.api))
            found.stay_put = frozenset(row.vmid for row in rows if not row.failback)
        return found

    async def bridges_there_and_here() -> Bridges:
        names = {each.node for each in nodes} | {guest.node for guest in guests}
        return await read_bridges(cluster, [node for node in (await cluster.inventory()).nodes if node.node in names])

    found, bridges, abilities, zfs_caches, replications = await asyncio.gather(
        under_ha(),
        bridges_there_and_here(),
        read_abilities(cluster),
        read_zfs_caches(cluster, nodes),
        cluster.warnings.attempt("the replication jobs", read_replications(cluster.api)),
    )
    found.bridges, found.abilities, found.replications = bridges, abilities, replications or []
    found.zfs_caches = zfs_caches
    return found
