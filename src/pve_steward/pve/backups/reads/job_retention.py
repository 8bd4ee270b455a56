"""The retention that a backup job works under, and what its next run would prune."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence

from pve_steward.config.settings import Retention
from pve_steward.pve.backups.decisions.retention import (
    coming_backup,
    from_proxmox,
    read_native_retention,
    read_zone,
    removals,
)
from pve_steward.pve.backups.reads.backups import Backup, read_backups
from pve_steward.pve.backups.reads.jobs import BackupJob
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.units import DAY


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
