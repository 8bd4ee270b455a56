"""The retention of a backup job or a storage, the time zone that it counts in, and what a job would prune next."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from pve_steward.config.settings import Retention
from pve_steward.errors import StewardError
from pve_steward.pve.backups.decisions.retention import coming_backup, from_proxmox, keep_rules, removals
from pve_steward.pve.backups.reads.backups import Backup, read_backups
from pve_steward.pve.backups.reads.jobs import BackupJob
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.nodes.reads import check_our_clock
from pve_steward.units import DAY
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Json, Reader


async def retention_of(cluster: Cluster, job: BackupJob) -> Retention:
    if not job.remove:
        return Retention()
    if job.prune_backups:
        return from_proxmox(job.prune_backups)
    if job.maxfiles is not None:
        return from_proxmox({"keep-last": job.maxfiles})
    places = (await cluster.inventory()).storages_named(job.storage)
    return await read_native_retention(cluster.api, min(places, key=lambda each: not each.is_available))


async def pruned_next(
    cluster: Cluster, job: BackupJob, policy: Retention, members: Sequence[tuple[Guest, Storage]]
) -> tuple[list[Backup], bool]:
    """As Proxmox prunes: each guest after its new backup, and with no regard for whose an older one is."""
    if not members:
        return [], True
    node = min((storage for _, storage in members), key=lambda each: not each.is_available).node
    listed, zone = await asyncio.gather(
        read_backups(cluster, storage=job.storage), read_zone(cluster.api, node, policy)
    )
    groups: defaultdict[tuple[str, str | None, int | None], list[Backup]] = defaultdict(list)
    for backup in listed.found:
        groups[backup.storage.label, backup.kind, backup.vmid].append(backup)
    when = job.next_run or time.time() + DAY
    met = [
        backup
        for guest, storage in members
        for backup in (*groups[storage.label, guest.kind, guest.vmid], coming_backup(guest, storage, when))
    ]
    return [removal.backup for removal in removals(met, policy, zone)], not listed.unseen


async def read_zone(api: Reader, node: str, policy: Retention) -> tzinfo:
    """Days and weeks are those of the node. It is asked only if the policy counts any, or ages."""
    if policy.max_age_days:
        await check_our_clock(api, node)
    if keep_rules(policy).keys() <= {"keep_last"}:
        return UTC
    name = str((await api.get(api_path("nodes", node, "time"), Json)).get("timezone"))
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"The time zone of {node}, {name[:60]}, is unknown here, so days and weeks cannot be counted."
        raise StewardError("unsupported", message, "Use max_age_days or keep_last, or update tzdata.") from None


class _Defaults(Struct, rename="kebab"):
    prune_backups: Json | str | None = None


async def read_native_retention(api: Reader, storage: Storage) -> Retention:
    """What Proxmox applies after a backup that names no retention: the storage's, or that of the node's vzdump.conf."""
    path = api_path("nodes", storage.node, "vzdump", "defaults")
    return from_proxmox((await api.get(path, _Defaults, {"storage": storage.storage})).prune_backups)
