"""Checks of storage and of backups."""

from collections import defaultdict

from pve_steward.errors import abridge, some
from pve_steward.pve.backups.decisions.retention import from_proxmox, keep_rules
from pve_steward.pve.backups.reads.backups import is_backup_server, total_size
from pve_steward.pve.backups.reads.jobs import BackupJob
from pve_steward.pve.client.workload import StorageHangs
from pve_steward.pve.guests.guest_config import config_in_force, pending_values
from pve_steward.pve.health.decisions.findings import Finding, Findings, Severity
from pve_steward.pve.health.decisions.node_checks import fullness
from pve_steward.pve.health.evidence import Evidence, StorageDefinition
from pve_steward.pve.health.reads.probe import SILENCE
from pve_steward.pve.inventory.ids import volume_name
from pve_steward.pve.storage.reads.holdings import GuestConfigs, Holdings
from pve_steward.pve.storage.reads.volumes import Uses, Volume
from pve_steward.units import DAY, count, percent, size_text, tidy

THIN_TYPES = ("lvmthin", "zfspool", "rbd")
STORAGE_READS = ("backups", "volumes")
"""Those that touch the storage itself, unlike its history."""


def unreachable(evidence: Evidence) -> Findings:
    reporting = {node.node for node in evidence.inventory.nodes if node.status == "online"}
    inactive = [row for row in evidence.inventory.storages if row.node in reporting and not row.is_available]
    for storage in inactive:
        yield Finding(
            "critical", "storage_unreachable", storage, f"inactive on {storage.node}" if storage.shared else ""
        )
    errors = {gap.subject: gap.error for gap in evidence.gaps if gap.what in STORAGE_READS}
    explained = evidence.silent_nodes | evidence.inventory.down_nodes
    named = {storage.label for storage in inactive}
    for storage, fault in evidence.stalling_storages:
        if storage.node not in explained:
            named.add(storage.label)
            where = f" on {storage.node}" if storage.shared else ""
            yield Finding("critical", "storage_unreachable", storage, fault + where)
    for storage in evidence.inventory.distinct_storages:
        error = errors.get(storage.label)
        if not error or storage.label in named or storage.node in explained:
            continue
        if error.code == "timeout" and storage.is_available and not isinstance(error, StorageHangs):
            # A backup server's large datastore always takes long to list. One that is down shows as inactive.
            if not is_backup_server(storage):
                yield Finding("warning", "storage_unreachable", storage, "no answer in time, so it is slow or hangs")
        elif error.code in SILENCE:
            yield Finding("critical", "storage_unreachable", storage, "no answer")
        elif error.code == "storage_unavailable":
            yield Finding("critical", "storage_unreachable", storage, error.message)


def space(evidence: Evidence) -> Findings:
    limits = evidence.limits
    available = (storage for storage in evidence.inventory.distinct_storages if storage.is_available)
    for storage in sorted(available, key=lambda storage: -(storage.disk or 0) / (storage.maxdisk or 1)):
        growth = evidence.growth.get(storage.label)
        left = growth.days_until_full if growth else None
        soon = ""
        if left is not None and left < limits.storage_full_days:
            soon = f"full in {tidy(left)} d at last week's rate"
        step = f"analyze_backups(storage={storage.storage})" if storage.content == "backup" else ""
        if full := next(fullness("storage_full", storage, storage.disk, storage.maxdisk, limits), None):
            full.evidence += f", {soon}" if soon else ""
            full.next = step
            yield full
        elif soon:
            yield Finding(
                "warning", "storage_full_soon", storage, f"{percent(storage.disk, storage.maxdisk)}%, {soon}", step
            )


def overcommitted(evidence: Evidence) -> Findings:
    promised: defaultdict[str, int] = defaultdict(int)
    for volume in evidence.volumes:
        promised[volume.storage.label] += volume.size or 0
    for storage in evidence.inventory.distinct_storages:
        share, used = percent(promised[storage.label], storage.maxdisk), percent(storage.disk, storage.maxdisk) or 0
        if storage.plugintype in THIN_TYPES and share and share > evidence.limits.thin_provisioned_pct:
            severity: Severity = "warning" if used > 50 else "info"
            yield Finding(severity, "thin_overcommitted", storage, f"{share}% promised, {used}% used")


def orphans(evidence: Evidence) -> Findings:
    """Another guest may use a disk that bears a former guest's ID, which only the deeper pass can see."""
    whole = evidence.scoped.whole
    uses = Uses(whole, evidence.sees_all_guests, Holdings(whole))
    ownerless = [volume for volume in evidence.volumes if volume.vmid and volume.vmid not in whole.by_id]
    if not ownerless:
        return
    for guest, settings in evidence.settings:
        uses.holdings.add(GuestConfigs(guest, config_in_force(settings), pending_values(settings)))
    for volume in ownerless:
        if uses.state_of(volume) == "orphaned":
            detail = f"{volume_name(volume.volid)}, {size_text(volume.size or 0)}, no guest {volume.vmid}"
            yield Finding("info", "orphaned_disk", volume.storage, detail)


def ha_on_local_disks(evidence: Evidence) -> Findings:
    replicated = {job.guest for _, jobs in evidence.replication for job in jobs if job.keeps_a_replica}
    unknown = {gap.subject for gap in evidence.gaps if gap.what == "replication"}
    local: defaultdict[int, set[str]] = defaultdict(set)
    for volume in (*evidence.volumes, *_configured_disks(evidence)):
        guest, storage = evidence.inventory.by_id.get(volume.vmid or 0), volume.storage
        if guest and guest.is_ha and guest.node == storage.node and not storage.shared:
            is_covered = storage.plugintype == "zfspool" and (guest.vmid in replicated or unknown & {"", guest.node})
            if not is_covered and "cloudinit" not in volume.volid:
                local[guest.vmid].add(storage.storage)
    for vmid, names in sorted(local.items()):
        yield Finding("warning", "ha_local_disk", evidence.inventory.by_id[vmid], f"on {some(sorted(names))}")


def _configured_disks(evidence: Evidence) -> list[Volume]:
    """A config shows a guest's disks even to a token from which storage listings hide them."""
    storages = {(storage.node, storage.storage): storage for storage in evidence.inventory.storages}
    return [
        Volume(storage, disk.volume, "images", vmid=guest.vmid)
        for guest, settings in evidence.settings
        if guest.is_ha
        for disk in config_in_force(settings).disks
        if not disk.is_cdrom and (storage := storages.get((guest.node, disk.storage or "")))
    ]


def backups(evidence: Evidence) -> Findings:
    if not (analysis := evidence.backups):
        return
    for failure in analysis.failed:
        guest = evidence.inventory.by_id.get(failure.vmid or 0)
        # A whole run's error can name a storage or a guest outside the scope.
        error = "" if not guest and evidence.scoped.scope.hides_anything else abridge(failure.error, 100)
        yield Finding("warning", "backup_failed", guest or failure.node, error)
    missing = {guest.vmid for guest in analysis.missing}
    jobless = {guest.vmid for guest in analysis.no_job}
    for guest in analysis.missing:
        severity: Severity = "info" if guest.is_template else "warning"
        if guest.vmid in jobless:
            yield Finding(severity, "no_backup", guest, "in no job", "schedule_backup")
        else:
            yield Finding(severity, "no_backup", guest)
    for guest, newest in analysis.stale:
        yield Finding("warning", "backup_stale", guest, f"{(evidence.now - newest.ctime) / DAY:.0f} d old")
    for guest, backup in analysis.corrupt:
        yield Finding("critical", "backup_corrupt", guest, f"newest on {backup.storage.storage} failed verification")
    for guest in analysis.no_job:
        if guest.vmid not in missing:
            yield Finding("warning", "not_in_backup_job", guest)
    for guest, keys in analysis.left_out:
        yield Finding("info", "disk_not_backed_up", guest, some(keys))
    for vmid, left in analysis.gone.items():
        size = total_size(left)
        detail = count(len(left), "backup") + (f", {size_text(size)}" if size else "")
        yield Finding("info", "orphaned_backups", str(vmid), detail)


def backup_jobs(evidence: Evidence) -> Findings:
    definitions = {row.storage: row for row in evidence.storage_definitions}
    if evidence.backups is None:
        return
    for job in evidence.backups.jobs or ():
        if not evidence.scoped.scope.allows_storage(job.storage):
            continue
        storage = None if job.storage in evidence.pruned_by_us else definitions.get(job.storage)
        if not job.enabled:
            yield Finding("info", "backup_job_disabled", job.id)
        elif storage and not _prunes(job, storage):
            yield Finding("warning", "backup_job_no_retention", job.id, f"to {job.storage}")


def _prunes(job: BackupJob, storage: StorageDefinition) -> bool:
    """A backup server usually prunes by itself, which Proxmox VE cannot see."""
    is_limited = bool(keep_rules(from_proxmox(job.prune_backups or storage.prune_backups)) or storage.maxfiles)
    return storage.type == "pbs" or (job.remove and is_limited)


CHECKS = (unreachable, space, overcommitted, orphans, ha_on_local_disks, backups, backup_jobs)
