"""Listing storages and the volumes on them."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pve_steward.errors import some
from pve_steward.pve.access.sight import STORAGES
from pve_steward.pve.backups.decisions.retention import describe
from pve_steward.pve.guests.decisions.placement import free_space
from pve_steward.pve.inventory.arguments import NodeName, StorageName
from pve_steward.pve.inventory.reads import Inventory, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.storages import Growth, configured, read_growth, storages_holding
from pve_steward.pve.storage.reads.volumes import (
    DISKS,
    FILES,
    MAX_CONFIGS,
    Total,
    Uses,
    Volume,
    read_uses,
    read_volumes,
)
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing
from pve_steward.units import GIB, count, gib, percent, tidy

CONTENT = {"disk": DISKS, "iso": ("iso",), "template": ("vztmpl",), "import": ("import",), "snippet": ("snippets",)}
STORAGE_COLUMNS: Columns[Storage] = {
    "storage": lambda storage: storage.storage,
    "node": lambda storage: "shared" if storage.shared else storage.node,
    "type": lambda storage: storage.plugintype,
    "content": lambda storage: ",".join(sorted(storage.content.split(","))),
    "used_pct": lambda storage: percent(storage.disk, storage.maxdisk, 1) if storage.is_available else None,
    "free_gib": lambda storage: gib(free_space(storage)) if storage.is_available else None,
    "size_gib": lambda storage: gib(storage.maxdisk or None),
}
GROWTH_COLUMNS: Columns[Growth] = {
    "gib_per_day": lambda growth: tidy(growth.bytes_per_day / GIB, 2),
    "days_until_full": lambda growth: None if growth.days_until_full is None else tidy(growth.days_until_full),
    "window_days": lambda growth: tidy(growth.window_days),
}


@tool("storage", "List storage", columns=[*STORAGE_COLUMNS, "purpose", "retention", *GROWTH_COLUMNS], paging=("sort",))
async def list_storage(
    cluster: Cluster,
    *,
    storage: StorageName | None = None,
    node: NodeName | None = None,
    growth: Annotated[bool, about("Add growth and days until full")] = False,
) -> Listing[Storage]:
    """Usage of each storage, fullest first. For what fills one use list_volumes or analyze_backups."""
    inventory, target = await _inventory_of(cluster, storage), cluster.target
    storages = storages_holding(inventory, None, storage, node)
    names = {each.storage for each in storages}
    rows = (row for row in inventory.storages if row.storage in names and row.node not in inventory.down_nodes)
    if silent := [f"{row.storage} on {row.node}" for row in rows if not row.is_available]:
        cluster.warnings.add(f"Not available, so usage there is unknown: {some(silent)}. Check with `pvesm status`.")
    columns = dict(STORAGE_COLUMNS)
    if target.purpose:
        columns["purpose"] = lambda each: configured(target.purpose, each)
    if target.retention:
        columns["retention"] = lambda each: (policy := configured(target.retention, each)) and describe(policy)
    if growth:
        trends = await read_growth(cluster, storages)
        columns |= {name: _of_trend(trends, read) for name, read in GROWTH_COLUMNS.items()}
    return Listing(sorted(storages, key=lambda each: -(columns["used_pct"](each) or 0)), columns, lambda s: s.label)


async def _inventory_of(cluster: Cluster, storage: str | None) -> Inventory:
    """A list that names no storage would pass for one of them all."""
    if storage:
        return await cluster.inventory()
    inventory, _ = await asyncio.gather(cluster.inventory(), cluster.warn_if_hidden(STORAGES))
    return inventory


def _of_trend(trends: dict[str, Growth], read: Callable[[Growth], Any]) -> Callable[[Storage], Any]:
    return lambda storage: read(trends[storage.label]) if storage.label in trends else None


@tool("storage", "List volumes", columns=("volume", "node", "size_gib", "state", "used_by"), head=Total, wide=True)
async def list_volumes(
    cluster: Cluster,
    *,
    storage: StorageName | None = None,
    node: NodeName | None = None,
    content: Annotated[Literal["disk", "iso", "template", "import", "snippet"], about("Default all")] | None = None,
    unused: Annotated[bool, about("Only unused and orphaned ones; reads every guest's config")] = False,
) -> Listing[Volume]:
    """Disks, ISOs, templates and imports, biggest first, and who uses them. For backups use analyze_backups."""
    kinds = CONTENT[content] if content else (*DISKS, *FILES)
    (volumes, _, rights), _ = await asyncio.gather(
        read_volumes(cluster, kinds, storage=storage, node=node), _inventory_of(cluster, storage)
    )
    uses = await read_uses(cluster, volumes, rights, limit=None if unused else MAX_CONFIGS)
    if unused:
        volumes = [volume for volume in volumes if uses.state_of(volume) not in ("in_use", None)]
    if storage and not content and storages_holding(await cluster.inventory(), None, storage, node)[0].holds("backup"):
        cluster.warnings.add("Backups are left out; analyze_backups(storage) gives their totals.")
    visible = set((await cluster.inventory()).by_id)
    columns: Columns[Volume] = {
        "volume": lambda volume: volume.volid,
        "node": lambda volume: None if volume.storage.shared else volume.storage.node,
        "size_gib": lambda volume: gib(volume.size),
        "state": uses.state_of,
        "used_by": lambda volume: _users(uses, volume, visible),
    }
    if rough := [volume.volid for volume in volumes if volume.size_is_approximate]:
        cluster.warnings.add(f"Only about that size, since no guest has them open: {some(rough, 3)}.")
    sizes = [volume.size for volume in volumes if volume.size is not None]
    if sizes and len(sizes) < len(volumes):
        cluster.warnings.add(f"The total leaves out {count(len(volumes) - len(sizes), 'volume')} of unknown size.")
    total = Total(gib(sum(sizes)) if sizes else None)
    return Listing(volumes, columns, lambda volume: (volume.storage.label, volume.volid), head=total)


def _users(uses: Uses, volume: Volume, visible: set[int]) -> str | None:
    guests = (use.guest for use in uses.holders(volume) if use.guest.vmid in visible)
    return some({guest.name or guest.vmid: None for guest in guests}, 3) or None
