"""The whole cluster on one page."""

import asyncio
from collections import Counter
from typing import Annotated

from pve_steward.errors import some
from pve_steward.pve.access.cures import lines_to_grant, parse_need
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.access.sight import GUESTS, POOLS, STORAGES
from pve_steward.pve.ha.decisions import nodes_in_maintenance
from pve_steward.pve.ha.reads import HaRule, read_ha_rules, read_version
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.decisions.selectors import split_terms
from pve_steward.pve.inventory.ids import read_next_id
from pve_steward.pve.inventory.reads import Inventory, Node, Storage, state_of
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.nodes.reads import read_members
from pve_steward.pve.nodes.zfs_cache import read_zfs_caches
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.dashboard import ON_DASHBOARD
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Result, Table, table
from pve_steward.units import days, gib, percent, tidy

# What the token may do, by the privilege that decides it and where that applies.
ABILITIES = {
    "read": ("/vms", "VM.Audit"),
    "power": ("/vms", "VM.PowerMgmt"),
    "snapshot": ("/vms", "VM.Snapshot"),
    "backup": ("/vms", "VM.Backup"),
    "configure": ("/vms", "VM.Config.Options"),
    "create/delete": ("/vms", "VM.Allocate"),
    "migrate": ("/vms", "VM.Migrate"),
    "storage": ("/storage", "Datastore.Allocate"),
    "logs": ("/nodes", "Sys.Syslog"),
    "system": ("/nodes", "Sys.Modify"),
    "users": ("/access", "Permissions.Modify"),
}
STORAGE_COLUMNS: Columns[Storage] = {
    "storage": lambda storage: storage.storage,
    "node": lambda storage: "shared" if storage.shared else storage.node,
    "type": lambda storage: storage.plugintype,
    "size_gib": lambda storage: gib(storage.maxdisk) if storage.is_available else None,
    "used_pct": lambda storage: percent(storage.disk, storage.maxdisk, 1) if storage.is_available else None,
}
SHOWN_STORAGES = 30
FULL_PCT = 80


class Topology(Result):
    version: str | None
    quorum: str | None
    nodes: Table
    storage: Table
    guests: dict[str, int]
    next_id: int | None
    token: str
    token_may: str | None
    server_may: str
    ha_guests: str
    """Only these are restarted elsewhere when their node dies."""
    name: str | None = None
    pools: dict[str, int] = {}
    ha_rules: Table | None = None
    grant: list[str] = []


@tool("cluster", "Describe the cluster", answers_per_target=True, meta=ON_DASHBOARD)
async def describe_cluster(
    cluster: Cluster, *, grant: Annotated[str, about("Such as VM.Audit /vms/100", max_length=200)] | None = None
) -> Topology:
    """Version, quorum, nodes, storage, pools, guest counts, next free ID, HA guests (only those survive a node) and
    rules, and what this token may do (why a 403)."""
    api = cluster.api
    (inventory, zfs_caches), version, members, next_id, rights, rules = await asyncio.gather(
        _read_inventory_and_zfs_caches(cluster),
        cluster.warnings.attempt("the version", read_version(api)),
        cluster.warnings.attempt("the quorum", read_members(api)),
        cluster.warnings.attempt("the next free ID", read_next_id(api)),
        cluster.warnings.attempt("the token's rights", cluster.rights()),
        cluster.warnings.attempt("the HA rules", read_ha_rules(api)),
    )
    if rights:
        _warn_of_hidden(cluster, rights)
    head = next((member for member in members or () if member.type == "cluster"), None)
    quorum = None if members is None else "standalone"
    if head:
        online = sum(member.online for member in members or () if member.type == "node")
        quorum = f"{'ok' if head.quorate else 'LOST'}, {online} of {head.nodes} nodes online"
    guests_on = Counter(guest.node for guest in inventory.guests)
    in_pool = Counter(guest.pool for guest in inventory.guests)
    in_maintenance = nodes_in_maintenance(inventory)
    cache_column: Columns[Node] = {
        "of_which_zfs_cache_pct": lambda node: percent(zfs_caches.get(node.node), node.maxmem)
    }
    node_columns: Columns[Node] = {
        "node": lambda node: node.node,
        "status": lambda node: "maintenance" if node.node in in_maintenance else node.status,
        "cores": lambda node: None if node.maxcpu is None else tidy(node.maxcpu),
        "cpu_pct": lambda node: percent(node.cpu),
        "mem_gib": lambda node: gib(node.maxmem),
        "mem_pct": lambda node: percent(node.mem, node.maxmem),
        **(cache_column if any(zfs_caches.values()) else {}),
        "uptime_days": lambda node: days(node.uptime),
        "guests": lambda node: guests_on[node.node],
    }
    return Topology(
        name=head.name if head else None,
        version=version,
        quorum=quorum,
        nodes=table(inventory.nodes, node_columns),
        storage=table(_fullest(cluster, inventory.distinct_storages), STORAGE_COLUMNS),
        guests={**Counter(guest.guest_type for guest in inventory.guests), **Counter(map(state_of, inventory.guests))},
        pools={pool: in_pool[pool] for pool in inventory.pools if in_pool[pool] or not cluster.scope.hides_guests},
        ha_guests=some((f"{guest.label} on {guest.node}" for guest in inventory.guests if guest.is_ha), 12) or "none",
        ha_rules=await _rules_table(cluster, rules or []),
        next_id=next_id,
        token=api.principal,
        token_may=_abilities(rights) if rights else None,
        server_may=_server_limits(cluster, await cluster.scoped()),
        grant=await lines_to_grant(api, parse_need(grant)) if grant else [],
    )


async def _read_inventory_and_zfs_caches(cluster: Cluster) -> tuple[Inventory, dict[str, float]]:
    """The caches take a second round of requests, so they are read only where memory would look short."""
    inventory = await cluster.inventory()
    full = [node for node in inventory.nodes if (percent(node.mem, node.maxmem) or 0) > FULL_PCT]
    return inventory, await read_zfs_caches(cluster, full)


def _warn_of_hidden(cluster: Cluster, rights: Rights) -> None:
    partial = (each for each in (GUESTS, STORAGES, POOLS) if not rights.has_everywhere(each.root, each.privilege))
    if lacking := [f"{each.of} ({each.privilege})" for each in partial]:
        cluster.warnings.add(f"Proxmox may hide some from this token: {', '.join(lacking)}.")


def _fullest(cluster: Cluster, storages: list[Storage]) -> list[Storage]:
    if len(storages) <= SHOWN_STORAGES:
        return storages
    cluster.warnings.add(
        f"Of {len(storages)} storages the shared and fullest {SHOWN_STORAGES} are shown; see list_storage."
    )
    by_need = sorted(
        storages, key=lambda row: (not row.shared, row.is_available, -(row.disk or 0) / (row.maxdisk or 1))
    )
    return by_need[:SHOWN_STORAGES]


async def _rules_table(cluster: Cluster, rules: list[HaRule]) -> Table | None:
    scoped = await cluster.scoped()
    columns: Columns[HaRule] = {
        "rule": lambda rule: rule.name,
        "kind": lambda rule: rule.kind + (", strict" if rule.strict else "") + (", disabled" if rule.disabled else ""),
        "guests": lambda rule: some((vmid for vmid in rule.guests if scoped.allows_id(vmid)), 20),
        "nodes": lambda rule: ",".join(
            f"{node}:{priority}" if priority else node
            for node, priority in rule.nodes.items()
            if cluster.scope.allows_node(node)
        ),
    }
    visible = [rule for rule in rules if not cluster.scope.hides_guests or any(map(scoped.allows_id, rule.guests))]
    return table(visible, columns) if visible else None


def _abilities(rights: Rights) -> str:
    everywhere = [name for name, (root, privilege) in ABILITIES.items() if rights.has_everywhere(root, privilege)]
    if len(everywhere) == len(ABILITIES):
        return "everything but root-only calls"
    partly = [
        name for name, (_, privilege) in ABILITIES.items() if name not in everywhere and rights.has_anywhere(privilege)
    ]
    lacking = [f"{name} ({privilege})" for name, (_, privilege) in ABILITIES.items() if name not in everywhere + partly]
    parts = [", ".join(everywhere)] if everywhere else []
    if partly:
        parts.append(f"in part: {', '.join(partly)}")
    if lacking:
        parts.append(f"not: {', '.join(lacking)}")
    return "; ".join(parts)


def _server_limits(cluster: Cluster, scoped: ScopedInventory) -> str:
    """The limits of the config, without the terms that would name something outside the caller's scope."""
    scope, settings = cluster.scope, cluster.settings
    parts = [f"access {cluster.access}"]
    if cluster.access != "read":
        parts.append(f"changes from {settings.confirm} up need approval (mode {settings.approval})")
    for allow in scope.allows:
        if allow.guests is not None:
            terms = scoped.terms_to_show(allow.guests)
            has_exceptions = any(term.startswith("-") for term in split_terms(allow.guests))
            parts.append(f"only guests {some(terms) or 'none'}{', with exceptions' if has_exceptions else ''}")
        rules = {
            "nodes": allow.nodes and list(filter(scope.allows_node, allow.nodes)),
            "storages": allow.storages and list(filter(scope.allows_storage, allow.storages)),
            "types": allow.types,
            "actions": allow.actions,
        }
        parts += [f"only {name} {some(values) or 'none'}" for name, values in rules.items() if values is not None]
    for protect in scope.protects:
        if terms := scoped.terms_to_show(protect.guests):
            parts.append(f"protects {some(terms)}")
    return "; ".join(dict.fromkeys(parts))
