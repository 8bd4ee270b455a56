"""Deleting chosen volumes. Proxmox itself never checks whether a guest uses one."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, TypeVar

from pve_steward.errors import StewardError, invalid, not_found, shorten, some
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.pve.backups.arguments import IncludeLast
from pve_steward.pve.backups.reads.backups import Backup, read_backups, size_claimed
from pve_steward.pve.backups.steps import backup_deletion
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_config, read_replications
from pve_steward.pve.inventory.arguments import LocalNode
from pve_steward.pve.inventory.ids import is_backup, volume_name
from pve_steward.pve.inventory.planning import locked
from pve_steward.pve.inventory.reads import Guest, Inventory, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.holdings import GuestConfigs, Holdings, Use, read_definitions, read_snapshot_configs
from pve_steward.pve.storage.reads.sizes import Size, total_text
from pve_steward.pve.storage.reads.storages import unreadable
from pve_steward.pve.storage.reads.volumes import DISKS, FILES, Uses, Volume, read_uses, read_volumes
from pve_steward.pve.storage.steps import listed_fact
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import age_days, count

V = TypeVar("V", Backup, Volume)


@tool("storage", "Delete volumes", risks=("destructive",), wide=True)
async def delete_volumes(
    cluster: Cluster,
    *,
    volumes: Annotated[list[str], about("IDs from list_volumes or list_backups", min_length=1, max_length=500)],
    node: LocalNode | None = None,
    include_last: IncludeLast = False,
) -> Plan:
    """Delete chosen ISOs, templates, unused disks or backups. For backups by rule use prune_backups."""
    inventory = await cluster.inventory()
    wanted: defaultdict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    for volid in map(str.strip, volumes):
        storage = inventory.storages_named(_storage_in(volid), node)[0].storage
        wanted[storage, is_backup(volid)][f"{storage}:{volume_name(volid)}"] = None
    planned = await asyncio.gather(
        *((_backups if backups else _others)(cluster, name, node, list(ids)) for (name, backups), ids in wanted.items())
    )
    steps = [step for found, _ in planned for step in found]
    if not steps:
        return Plan("These volumes are gone.")
    sizes = [size for _, own in planned for size in own]
    size = f" ({total_text(sizes)})" if any(each.amount is not None for each in sizes) else ""
    [first, *_] = next(iter(wanted.values()))
    is_one = sum(map(len, wanted.values())) == 1
    places = some({name: None for name, _ in wanted}, 3)
    summary = f"delete {first}{size}" if is_one else f"delete {count(len(steps), 'volume')}{size} from {places}"
    return Plan(summary, steps, include_last=include_last)


def _storage_in(volid: str) -> str:
    storage = storage_of(volid)
    if not storage:
        raise invalid(f"'{shorten(volid, 80)}' is not a volume ID.", "Give it as it is listed: local:iso/name.iso.")
    if any(character.isspace() for character in volid):
        next = "Delete it in a shell on its node, with `pvesm free`."
        raise StewardError(
            "unsupported", f"Proxmox's API cannot address '{shorten(volid)}': it has a space.", next, "no"
        )
    return storage


def _pick(cluster: Cluster, volids: Sequence[str], found: Sequence[V], unseen: Sequence[Storage]) -> list[V]:
    """On local storage the same ID is different data on each node, so all of them must have been seen."""
    if unseen:
        raise unreadable(cluster, unseen[0])
    by_id: defaultdict[str, list[V]] = defaultdict(list)
    for each in found:
        by_id[each.volid].append(each)
    if cluster.drafting.guests_left is not None:  # A retry, whose first attempt deleted some of them.
        volids = [volid for volid in volids if volid in by_id]
    for volid in volids:
        if volid not in by_id:
            next = "list_volumes and list_backups show those that this token and scope may see."
            raise not_found("volume", volid, [] if is_backup(volid) else by_id, next)
        if len(by_id[volid]) > 1:
            nodes = some(each.storage.node for each in by_id[volid])
            raise StewardError("ambiguous", f"{nodes} each have their own {volid}.", "Give `node`.")
    return [by_id[volid][0] for volid in volids]


async def _backups(cluster: Cluster, storage: str, node: str | None, ids: list[str]) -> tuple[list[Step], list[Size]]:
    listed = await read_backups(cluster, storage=storage, node=node)
    backups = _pick(cluster, ids, listed.with_unfinished, listed.unseen)
    inventory = await cluster.inventory()
    if protected := [backup.volid for backup in backups if backup.protected]:
        next = "Its owner protected it in Proxmox. Lifting that is a change of its own."
        raise StewardError("protected", f"Protected, so never deleted: {some(protected, 3)}.", next, "no")
    steps = [backup_deletion(backup, _description(backup), inventory) for backup in backups]
    return steps, [Size(size_claimed(backups))]


def _description(backup: Backup) -> str:
    if backup.unfinished:
        return "unfinished"
    return "renamed" if backup.renamed else f"{age_days(backup.ctime)} days old"


async def _others(cluster: Cluster, storage: str, node: str | None, ids: list[str]) -> tuple[list[Step], list[Size]]:
    listed = await read_volumes(cluster, (*DISKS, *FILES), storage=storage, node=node)
    volumes = _pick(cluster, ids, listed.found, listed.unseen)
    uses = await read_uses(cluster, volumes, listed.rights, limit=None)
    steps = await asyncio.gather(*(_step(cluster, volume, uses) for volume in volumes))
    return steps, [volume.best_size for volume in volumes]


def _in_use(volume: Volume, by: str, next: str) -> StewardError:
    return StewardError("in_use", f"{volume.volid} is in use: {by}.", next)


def _way_to_free(volume: Volume, uses: Sequence[Use]) -> str:
    if all(use.snapshot for use in uses):
        return "Delete those snapshots first."
    if aliases := sorted({use.volume for use in uses if storage_of(use.volume) != volume.storage.storage}):
        return f"{some(aliases, 2)} is taken to be the same volume. If it is not, delete this one with `pvesm free`."
    return "Detach it first, with configure_disk or configure_guest. A pending removal takes a restart."


async def _step(cluster: Cluster, volume: Volume, uses: Uses) -> Step:
    inventory = await cluster.inventory()
    holders = uses.holders(volume)
    if blocking := [use for use in holders if not use.is_detached or use.guest.vmid != volume.vmid]:
        labels = {use.describe(use.guest.label if use.guest.vmid in inventory.by_id else "a guest") for use in blocking}
        raise _in_use(volume, some(sorted(labels), 5), _way_to_free(volume, blocking))
    if not uses.is_complete_for(volume.storage):
        message = f"It cannot be told whether a guest uses {volume.volid}. {' '.join(cluster.warnings.first[-1:])}"
        raise StewardError("partial_view", message, "Bring all nodes back, and grant VM.Audit on /vms.", "later")
    only = {"vmid": volume.vmid} if volume.is_disk and volume.vmid else {"content": volume.content}
    where = "" if volume.storage.shared else f" on {volume.storage.node}"
    step = Step(
        f"delete {volume.volid}{where}: {uses.state_of(volume)}",
        "DELETE",
        volume.storage.path("content", tail=volume.volid),
        guards=[listed_fact(f"{volume.volid} exists", volume.storage, volume.volid, only)],
        end=EndState(expect=[listed_fact(f"{volume.volid} is gone", volume.storage, volume.volid, only, absent=True)]),
    )
    owner = uses.inventory.by_id.get(volume.vmid or 0) if volume.is_disk else None
    if owner is None:
        if volume.is_disk and volume.vmid:
            says, row = f"no guest has the ID {volume.vmid}", {"vmid": volume.vmid}
            step.guards.append(Fact(says, "/cluster/resources", params={"type": "vm"}, row=row, absent=True))
            if volume.storage.shared:
                cluster.warnings.add(f"Another cluster that uses {volume.storage.storage} could own an orphan there.")
        return step
    config = await _check_owner(cluster, volume, owner, uses.inventory, listed_as_unused=bool(holders))
    digest = config.digest
    if len({use.key for use in holders}) > 1:
        entries = some(sorted({use.key for use in holders}))
        raise _in_use(volume, f"{owner.label} lists it twice, as {entries}", "Remove one line from its config file.")
    if holders:  # Through the config, so that no entry is left that points at nothing.
        step.method, step.path = "PUT", owner.path("config")
        key = holders[0].key
        step.params = {"delete": key, "digest": digest}
        # Proxmox gives a freed slot to the next disk that is detached, and a retry has no digest to notice that.
        step.guards.append(Fact(f"{key} is still that disk", step.path, {key: config.get(key)}))
    else:
        step.guards.append(Fact(f"the config of {owner.label} is unchanged", owner.path("config"), {"digest": digest}))
    return step


async def _check_owner(
    cluster: Cluster, volume: Volume, owner: Guest, inventory: Inventory, *, listed_as_unused: bool
) -> GuestConfig:
    """Refuses a disk that its guest holds in any less obvious way. Returns the guest's config."""
    api = cluster.api
    running, snapshots = await asyncio.gather(read_config(api, owner, current=True), read_snapshot_configs(api, owner))
    if running.lock is not None:
        raise locked(owner, running.lock)
    same_node = volume.storage.shared or volume.storage.node == owner.node
    replicas = set() if same_node else {(job.guest, job.target) for job in await read_replications(api)}
    if (owner.vmid, volume.storage.node) in replicas:
        raise _in_use(volume, f"it is the replica of {owner.label}", "Delete the replication job instead.")
    # A mount or a SAN that every node reaches need not be marked as shared. These types are each node's own.
    if not same_node and volume.storage.plugintype in ("zfspool", "lvmthin", "btrfs"):
        return running
    # Two storages can be one folder through a symlink, which their definitions do not show. So all storages of a type
    # count as one, unless the guest itself lists the disk as unused.
    holdings = Holdings(inventory, await read_definitions(api) if listed_as_unused else ())
    holdings.add(GuestConfigs(owner, running, snapshots=snapshots))
    if held := [use for use in holdings.holders(volume.volid, owner.node) if not use.is_detached]:
        next = "Delete that snapshot or detach the disk first. If that is elsewhere, check both in a shell."
        raise _in_use(volume, f"{held[0].describe(owner.label)} names such a disk", next)
    return running
