"""Checks of guests. `DEEP_CHECKS` need requests for each guest."""

from collections import defaultdict
from collections.abc import Iterable

from pve_steward.errors import some
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.guest_config import config_in_force
from pve_steward.pve.health.decisions.findings import Finding, Findings
from pve_steward.pve.health.decisions.node_checks import fullness
from pve_steward.pve.health.evidence import Evidence
from pve_steward.pve.inventory.reads import Guest
from pve_steward.units import DAY, utc

FAULTS = ("io-error", "internal-error", "guest-panicked")
# These tasks are not filed under the guest that they lock.
UNNAMED_HOLDERS = {"backup": ("vzdump",), "clone": ("qmclone",), "create": ("vzclone",)}
JUST_ENDED_SECONDS = 15


def lock_holder(guest: Guest, tasks: Iterable[Task], now: float) -> Task | None:
    """A task that ended a moment ago counts, as the lock was read before the tasks."""
    for task in tasks:
        is_live = task.verdict is None or (not task.failed and (task.endtime or 0) > now - JUST_ENDED_SECONDS)
        is_console = task.type.endswith("proxy")
        may_hold = task.type in UNNAMED_HOLDERS.get(guest.lock or "", ()) and (
            task.type != "vzdump" or (task.node == guest.node and not task.id)
        )
        if is_live and not is_console and (task.vmid == guest.vmid or may_hold):
            return task
    return None


def stale_locks(evidence: Evidence) -> Findings:
    if evidence.recent_tasks is None:
        return
    for guest in evidence.inventory.guests:
        is_locked = guest.lock and guest.lock != "suspended" and guest.node not in evidence.inventory.down_nodes
        if is_locked and not lock_holder(guest, evidence.recent_tasks, evidence.now):
            yield Finding("warning", "stale_lock", guest, f"{guest.lock}, no task running")


def faults(evidence: Evidence) -> Findings:
    for guest in evidence.inventory.guests:
        if guest.status in FAULTS:
            yield Finding("critical", "guest_fault", guest, guest.status)


def container_disks(evidence: Evidence) -> Findings:
    """Proxmox cannot see into a VM's disks."""
    for guest in evidence.inventory.guests:
        if guest.kind == "lxc" and guest.status == "running":
            yield from fullness("guest_disk_full", guest, guest.disk, guest.maxdisk, evidence.limits)


def missed_starts(evidence: Evidence) -> Findings:
    for missed in evidence.missed_starts:
        detail = f"off since {missed.guest.node} booted at {utc(missed.booted)}, despite onboot; {missed.reason}"
        yield Finding("warning", "not_started_at_boot", missed.guest, detail)


def pending_changes(evidence: Evidence) -> Findings:
    for guest, settings in evidence.settings:
        if keys := sorted(row.key for row in settings if row.pending is not None or row.delete):
            yield Finding("info", "pending_changes", guest, f"{some(keys, 4)} after a restart")


def old_snapshots(evidence: Evidence) -> Findings:
    for guest, rows in evidence.snapshots:
        ages = [(row.name, (evidence.now - row.snaptime) / DAY) for row in rows if row.snaptime]
        if old := [f"{name} {age:.0f} d" for name, age in ages if age > evidence.limits.snapshot_age_days]:
            yield Finding("warning", "old_snapshot", guest, some(old, 2))


def unused_disks(evidence: Evidence) -> Findings:
    for guest, settings in evidence.settings:
        if volumes := [disk.volume for disk in config_in_force(settings).disks if disk.is_unused]:
            yield Finding("info", "unused_disk", guest, some(volumes, 2))


def duplicate_macs(evidence: Evidence) -> Findings:
    owners: defaultdict[str, dict[int, Guest]] = defaultdict(dict)
    for guest, settings in evidence.settings:
        for mac in config_in_force(settings).macs:
            owners[mac][guest.vmid] = guest
    for mac, guests in owners.items():
        if len(guests) > 1:
            yield from (Finding("warning", "duplicate_mac", guest, mac) for guest in guests.values())


def silent_agents(evidence: Evidence) -> Findings:
    for guest in evidence.silent_agents:
        yield Finding("warning", "agent_silent", guest, "enabled but not answering")


CHECKS = (stale_locks, faults, container_disks, missed_starts)
DEEP_CHECKS = (pending_changes, old_snapshots, unused_disks, duplicate_macs, silent_agents)
DEEP_CODES = ("pending_changes", "old_snapshot", "unused_disk", "duplicate_mac", "agent_silent", "disk_not_backed_up")
