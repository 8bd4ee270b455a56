"""Listing backups, and judging whether they suffice."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated

from pve_steward.errors import shorten, some
from pve_steward.pve.backups.decisions.retention import describe, from_proxmox
from pve_steward.pve.backups.reads.analysis import STALE_DAYS, analyze
from pve_steward.pve.backups.reads.backups import Backup, Backups, read_backups, total_size
from pve_steward.pve.backups.reads.jobs import BackupJob, Failure
from pve_steward.pve.inventory.arguments import NodeName, StorageName
from pve_steward.pve.inventory.reads import Guest, Inventory, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.storages import configured
from pve_steward.pve.storage.reads.volumes import Total
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.dashboard import ON_DASHBOARD
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing, Result, Table, table
from pve_steward.units import DAY, age_days, gib, id_ranges, one_line, percent, size_text, utc
from pve_steward.wire.secrets import redact_text

SHOWN_GUESTS = 12
SHOWN_BIGGEST = 3
SHOWN_RANGES = 40
SHOWN_FAILURES = 8
SHOWN_STORAGES = 30
COLUMNS = ("volume", "node", "guest", "age_days", "size_gib", "protected", "verification", "notes", "id", "time")


@tool("backups", "List backups", columns=COLUMNS, paging=("sort",), head=Total, wide=True)
async def list_backups(
    cluster: Cluster,
    *,
    guests: Annotated[list[str], about("Selectors as in list_guests, or a deleted guest's ID")] | None = None,
    storage: StorageName | None = None,
    node: NodeName | None = None,
    min_age_days: Annotated[float, about("Only older ones", ge=0)] | None = None,
    max_age_days: Annotated[float, about("Only newer ones", gt=0)] | None = None,
) -> Listing[Backup]:
    """Single backups on all storages, newest first. For totals and gaps use analyze_backups."""
    found = (await read_backups(cluster, guests=guests, storage=storage, node=node)).with_unfinished
    now = time.time()
    if min_age_days is not None:
        found = [backup for backup in found if now - backup.ctime > min_age_days * DAY]
    if max_age_days is not None:
        found = [backup for backup in found if now - backup.ctime <= max_age_days * DAY]
    columns = _columns(await cluster.inventory())
    is_shown = {
        "node": any(not backup.storage.shared for backup in found),
        "protected": any(backup.protected for backup in found),
        "verification": any(map(columns["verification"], found)),
        "notes": any(map(columns["notes"], found)),
        "size_gib": any(backup.size is not None for backup in found),
        "id": False,
        "time": False,
    }
    shown = [name for name in COLUMNS if is_shown.get(name, True)]
    finished = [backup for backup in found if not backup.unfinished]
    total = Total(gib(total_size(finished)) if finished else None)
    return Listing(found, columns, lambda backup: (backup.storage.label, backup.volid), shown, total)


def _columns(inventory: Inventory) -> Columns[Backup]:
    def name(backup: Backup) -> str | None:
        guest = inventory.by_id.get(backup.vmid or 0)
        return guest.name if guest and not backup.foreign else None

    return {
        "volume": lambda backup: backup.volid,
        "node": lambda backup: None if backup.storage.shared else backup.storage.node,
        "guest": name,
        "age_days": lambda backup: None if backup.renamed else age_days(backup.ctime or None),
        "size_gib": lambda backup: gib(backup.size),
        "protected": lambda backup: backup.protected,
        "verification": lambda backup: "unfinished" if backup.unfinished else backup.verification,
        "notes": lambda backup: "" if backup.notes == name(backup) else shorten(redact_text(backup.notes), 120),
        "id": lambda backup: backup.vmid,
        "time": lambda backup: None if backup.renamed else utc(backup.ctime or None),
    }


class BackupReport(Result, kw_only=True):
    backups: int | None
    """None if a storage could not be read and the others hold none."""
    storages: Table
    biggest: list[str] = []
    """For one storage: the guests whose backups take the most of it."""
    jobs: list[str] = []
    no_backup: list[str] = []
    stale: list[str] = []
    unconfirmed: list[str] = []
    failed: list[str] = []
    failed_verification: list[str] = []
    no_job: list[str] = []
    disks_left_out: list[str] = []
    guest_gone: list[str] = []


@tool("backups", "Analyze backups", answers_per_target=True, meta=ON_DASHBOARD, wide=True)
async def analyze_backups(
    cluster: Cluster,
    *,
    max_age_days: Annotated[int, about("`older` counts those older; default 30", ge=1)] = 30,
    storage: Annotated[str, about("Only its totals: what fills it")] | None = None,
) -> BackupReport:
    """Is everything backed up? Totals per storage, jobs, and guests whose backup is missing, stale (8 days), failed,
    unscheduled or partial. Start here, before list_backups or prune_backups."""
    if storage:
        there = await read_backups(cluster, storage=storage)
        return BackupReport(
            backups=_count(there),
            storages=_storages(cluster, there, max_age_days),
            biggest=_biggest(there, await cluster.inventory()),
        )
    found = await analyze(cluster, stale_days=min(max_age_days, STALE_DAYS))
    inventory = await cluster.inventory()
    backups = found.backups
    jobs = [job for job in found.jobs or () if cluster.scope.allows_storage(job.storage)]
    ages = {guest.vmid: age_days(newest.ctime) for guest, newest in found.stale}
    return BackupReport(
        backups=_count(backups),
        storages=_storages(cluster, backups, max_age_days),
        jobs=_capped([_job_line(job) for job in jobs], SHOWN_FAILURES),
        no_backup=_guest_lines(found.missing),
        stale=_guest_lines([guest for guest, _ in found.stale], lambda guest: f": {ages[guest.vmid]} days"),
        unconfirmed=_guest_lines(found.unconfirmed),
        failed=_capped([_failure_line(failure, inventory, backups) for failure in found.failed], SHOWN_FAILURES),
        failed_verification=_capped([f"{guest.label} on {each.storage.storage}" for guest, each in found.corrupt]),
        no_job=_guest_lines(found.no_job),
        disks_left_out=_capped([shorten(f"{guest.label}: {' '.join(keys)}", 80) for guest, keys in found.left_out]),
        guest_gone=_capped([_gone_line(vmid, own) for vmid, own in found.gone.items()]),
    )


def _biggest(backups: Backups, inventory: Inventory) -> list[str]:
    sizes = {vmid: size for vmid, own in backups.by_guest.items() if (size := total_size(own))}
    return [
        f"{inventory.label_of(vmid)}: {size_text(sizes[vmid])}"
        for vmid in sorted(sizes, key=lambda vmid: -sizes[vmid])[:SHOWN_BIGGEST]
    ]


def _count(backups: Backups) -> int | None:
    return len(backups.found) if backups.found or backups.complete else None


def _storages(cluster: Cluster, backups: Backups, max_age_days: int) -> Table:
    """Those that hold any, fullest first. A renamed backup has no known age."""
    held: defaultdict[str, list[Backup]] = defaultdict(list)
    for backup in backups.found:
        held[backup.storage.label].append(backup)
    dated = {label: [backup for backup in there if not backup.renamed] for label, there in held.items()}
    cutoff = time.time() - max_age_days * DAY
    older = {label: [backup for backup in there if backup.ctime < cutoff] for label, there in dated.items()}
    read: Columns[Storage] = {
        "storage": lambda each: each.label,
        "type": lambda each: each.plugintype,
        "backups": lambda each: len(held[each.label]),
        "size_gib": lambda each: gib(total_size(held[each.label])),
        "used_pct": lambda each: percent(each.disk, each.maxdisk, 1),
        "newest_days": lambda each: age_days(dated[each.label][0].ctime) if dated[each.label] else None,
        "oldest_days": lambda each: age_days(dated[each.label][-1].ctime) if dated[each.label] else None,
        "older": lambda each: len(older[each.label]),
        "older_gib": lambda each: gib(total_size(older[each.label])),
    }
    if cluster.target.purpose:
        read = {**read, "purpose": lambda each: configured(cluster.target.purpose, each)}
    storages = [each for each in backups.storages if each.label in held]
    storages.sort(key=lambda each: -(percent(each.disk, each.maxdisk, 1) or 0))
    if len(storages) > SHOWN_STORAGES:
        cluster.warnings.add(
            f"Only the {SHOWN_STORAGES} fullest of {len(storages)} storages are shown; see list_storage."
        )
    return table(storages[:SHOWN_STORAGES], read)


def _job_line(job: BackupJob) -> str:
    parts = [f"{job.id}: {job.schedule} to {job.storage}", describe(from_proxmox(job.prune_backups))]
    return shorten(", ".join(filter(None, [*parts, "" if job.enabled else "disabled"])), 160)


def _failure_line(failure: Failure, inventory: Inventory, backups: Backups) -> str:
    subject = inventory.by_id[failure.vmid].label if failure.vmid else f"the run on {failure.node}"
    newest = backups.newest(failure.vmid or 0)
    fallback = f"; last good one {age_days(newest.ctime)} days ago" if newest else ""
    return f"{subject} at {utc(failure.time)}: {failure.error}{fallback}"


def _gone_line(vmid: int, own: Sequence[Backup]) -> str:
    notes = shorten(one_line(redact_text(own[0].notes)), 30)
    label = f"{vmid} ({notes})" if notes else str(vmid)
    return f"{label}: {len(own)}, newest {age_days(own[0].ctime)} days"


def _guest_lines(guests: Sequence[Guest], detail: Callable[[Guest], str] = lambda guest: "") -> list[str]:
    """The first few by name, and the rest as ranges of IDs, which other tools take as selectors."""
    lines = _capped([guest.label + detail(guest) for guest in guests])
    if rest := guests[SHOWN_GUESTS:]:
        lines[-1] += ": " + some(id_ranges(guest.vmid for guest in rest), SHOWN_RANGES)
    return lines


def _capped(lines: list[str], limit: int = SHOWN_GUESTS) -> list[str]:
    return [*lines[:limit], f"… and {len(lines) - limit} more"] if len(lines) > limit else lines
