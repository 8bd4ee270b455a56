"""Whether everything is backed up. Its requests grow with storages, nodes and jobs, never with guests."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pve_steward.errors import StewardError, some
from pve_steward.pve.backups.reads.backups import Backup, Backups, is_backup_server, read_backups
from pve_steward.pve.backups.reads.jobs import BackupJob, Failure, read_failures, read_jobs, read_left_out
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.inventory.view import SURVEY_SECONDS, Cluster
from pve_steward.pve.storage.reads.volumes import sees_all_guests
from pve_steward.units import DAY

STALE_DAYS = 8  # A weekly job, and a day's grace.
TESTED_IDS = 20


@dataclass
class Analysis:
    """Only what was seen. Whatever could not be read is a warning on the cluster."""

    backups: Backups
    jobs: list[BackupJob] | None
    """None if they could not be read. Then `no_job` and `left_out` are empty."""
    missing: list[Guest] = field(default_factory=list)
    """No backup at all."""
    stale: list[tuple[Guest, Backup]] = field(default_factory=list)
    """With its newest sound backup, oldest first. A template never goes stale."""
    unconfirmed: list[Guest] = field(default_factory=list)
    """No recent backup was seen, but a storage was not, or those found are renamed or may be another guest's."""
    corrupt: list[tuple[Guest, Backup]] = field(default_factory=list)
    """Its newest backup failed verification."""
    no_job: list[Guest] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    """Each guest's latest failure that no backup has made good since, and runs that failed as a whole."""
    left_out: list[tuple[Guest, list[str]]] = field(default_factory=list)
    gone: dict[int, list[Backup]] = field(default_factory=dict)
    """Backups by ID, where no guest of this cluster has that ID."""


async def analyze(
    cluster: Cluster,
    *,
    stale_days: float = STALE_DAYS,
    disks: bool = True,
    seconds: float = SURVEY_SECONDS,
    only: Guest | None = None,
) -> Analysis:
    """Without `disks`, `left_out` stays empty: Proxmox reads every member's config to tell."""
    backups, (jobs, left_out), failures = await asyncio.gather(
        read_backups(cluster, guests=[str(only.vmid)] if only else None, seconds=seconds),
        _read_jobs(cluster, disks, seconds),
        read_failures(cluster, seconds),
    )
    scoped = await cluster.scoped()
    inventory = scoped.visible
    guests = [only] if only else inventory.guests
    if only:
        failures = [failure for failure in failures if failure.vmid == only.vmid]
    enabled = [job for job in jobs or () if job.enabled]
    if lost := sorted({job.storage for job in enabled} - {storage.storage for storage in scoped.whole.storages}):
        cluster.warnings.add(f"A backup job writes to {some(lost)}, which is disabled, gone or hidden from this token.")
        backups.hides_storages = True
    analysis = Analysis(backups, jobs, failed=_outstanding(failures, backups, enabled, inventory))
    _judge_guests(analysis, guests, time.time() - stale_days * DAY)
    if jobs is not None:
        candidates = (guest for guest in guests if not guest.is_template)
        analysis.no_job = [g for g in candidates if all(job.selects(g, inventory) is False for job in enabled)]
    analysis.left_out = [(guest, left_out[guest.vmid]) for guest in guests if guest.vmid in left_out]
    absent = sorted(backups.by_guest.keys() - scoped.whole.by_id.keys())
    if await sees_all_guests(cluster, backups.rights, absent[:TESTED_IDS]):
        analysis.gone = {vmid: backups.by_guest[vmid] for vmid in absent}
    if unclear := sorted({b.vmid or 0 for b in backups.found if b.foreign and is_backup_server(b.storage)}):
        cluster.warnings.add(
            f"On a backup server, some backups under the IDs {some(unclear)} have another type or name than the guest "
            "here, and were not counted for it. Another cluster may share that namespace."
        )
    return analysis


async def _read_jobs(
    cluster: Cluster, disks: bool, seconds: float
) -> tuple[list[BackupJob] | None, dict[int, list[str]]]:
    jobs, left_out = None, None
    try:
        async with asyncio.timeout(seconds):
            jobs = await cluster.warnings.attempt("the backup jobs and their runs", read_jobs(cluster.api))
            enabled = [job for job in jobs or () if job.enabled and disks]
            left_out = await cluster.warnings.attempt("which disks the jobs skip", read_left_out(cluster.api, enabled))
    except TimeoutError:
        cluster.warnings.unseen("the backup jobs", StewardError("timeout", f"no answer in {seconds:g} s", "Try again."))
    return jobs, left_out or {}


def _judge_guests(analysis: Analysis, guests: Sequence[Guest], cutoff: float) -> None:
    backups = analysis.backups
    unclear = {backup.vmid for backup in backups.found if backup.foreign and is_backup_server(backup.storage)}
    for guest in guests:
        own = backups.by_guest.get(guest.vmid, [])
        newest = backups.newest(guest.vmid)
        if own and not own[0].is_sound:
            analysis.corrupt.append((guest, own[0]))
        if newest and (newest.ctime >= cutoff or guest.is_template):
            continue
        if not backups.complete or guest.vmid in unclear or (own and not newest):
            analysis.unconfirmed.append(guest)
        elif newest:
            analysis.stale.append((guest, newest))
        else:
            analysis.missing.append(guest)
    analysis.stale.sort(key=lambda pair: pair[1].ctime)


def _outstanding(
    failures: Sequence[Failure], backups: Backups, jobs: Sequence[BackupJob], inventory: Inventory
) -> list[Failure]:
    """Any later backup makes a failure good, but where a job is meant to reach that storage, only one there does."""
    on_node: defaultdict[str, list[Backup]] = defaultdict(list)
    if any(failure.vmid is None for failure in failures):
        for guest in inventory.guests:
            on_node[guest.node] += backups.by_guest.get(guest.vmid, [])
    scheduled = {job.storage for job in jobs}
    latest: dict[int | str, Failure] = {}
    for failure in failures:
        own = on_node[failure.node] if failure.vmid is None else backups.by_guest.get(failure.vmid, [])
        later = {each.storage.storage for each in own if each.ctime > failure.time and each.is_dated}
        is_made_good = failure.storage in later if failure.storage in scheduled else bool(later)
        if not is_made_good:
            latest.setdefault(failure.vmid or failure.node, failure)
    return list(latest.values())
