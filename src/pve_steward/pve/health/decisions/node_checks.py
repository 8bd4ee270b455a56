"""Checks of each node: load, services, clock, certificates, updates and disks."""

from statistics import median_high, median_low

from pve_steward.errors import some
from pve_steward.pve.health.decisions.findings import Finding, Findings, Subject
from pve_steward.pve.health.evidence import Evidence
from pve_steward.pve.health.settings import Thresholds
from pve_steward.pve.nodes.reads import ZfsDevice
from pve_steward.units import DAY, count, percent, size_text, utc

VITAL_SERVICES = ("corosync", "pve-cluster", "pvedaemon", "pveproxy")
EXPECTED_SERVICES = (*VITAL_SERVICES, "pvestatd", "pvescheduler", "pve-firewall", "pve-ha-crm", "pve-ha-lrm", "chrony")
# Behind a RAID controller or USB, SMART gives no verdict.
NO_SMART_ALARM = (None, "", "PASSED", "OK", "UNKNOWN", "SMART Disabled")


def fullness(code: str, subject: Subject, used: float | None, total: float | None, limits: Thresholds) -> Findings:
    if used is not None and total and 100 * used / total > limits.storage_warning_pct:
        is_critical = 100 * used / total > limits.storage_critical_pct
        detail = f"{percent(used, total, 1)}%, {size_text(max(total - used, 0))} free"
        yield Finding("critical" if is_critical else "warning", code, subject, detail)


def load(evidence: Evidence) -> Findings:
    limits = evidence.limits
    for node, status in evidence.statuses:
        for code, share, limit in (
            ("node_cpu", percent(node.cpu), limits.cpu_pct),
            ("node_swap", percent(status.swap.used, status.swap.total), limits.swap_pct),
            ("node_iowait", percent(status.sampled_iowait), limits.iowait_pct),
        ):
            if share is not None and share > limit:
                yield Finding("warning", code, node, f"{share}%")


def memory(evidence: Evidence) -> Findings:
    limit = evidence.limits.memory_pct
    with_zfs = {storage.node for storage in evidence.inventory.storages if storage.plugintype == "zfspool"}
    for node, status in evidence.statuses:
        used, total = status.memory.used or 0, status.memory.total
        share, cache = percent(used, total) or 0, evidence.zfs_caches.get(node.node)
        if share <= limit:
            continue
        if not cache:
            is_untold = cache is None and node.node in with_zfs
            detail = f"{share}%, with ZFS's cache of unknown size" if is_untold else f"{share}%"
            yield Finding("warning", "node_memory", node, detail, f"`arc_summary` on {node.node}" if is_untold else "")
            continue
        detail = f"{share}%, of which {size_text(cache)} is ZFS's cache"
        if (percent(used - cache, total) or 0) > limit:
            yield Finding("warning", "node_memory", node, detail)
        else:
            yield Finding("info", "node_memory", node, detail, "None: ZFS gives it back when guests need it")


def root_disk(evidence: Evidence) -> Findings:
    for node, status in evidence.statuses:
        yield from fullness("root_disk_full", node, status.rootfs.used, status.rootfs.total, evidence.limits)


def services(evidence: Evidence) -> Findings:
    for node, rows in evidence.services:
        for service in rows:
            is_expected = service.name in EXPECTED_SERVICES and service.unit_state == "enabled"
            is_needless = service.name == "corosync" and not evidence.cluster_row
            has_failed = "failed" in (service.state, service.active_state)
            if has_failed or (is_expected and not is_needless and service.state in ("dead", "stopped")):
                detail = f"{service.name} {'failed' if has_failed else 'stopped'}"
                yield Finding("critical" if service.name in VITAL_SERVICES else "warning", "service_down", node, detail)


def clock_drift(evidence: Evidence) -> Findings:
    """Against the median of the nodes and this machine, whose own clock may be the wrong one."""
    offsets = [0.0, *(offset.seconds for _, offset in evidence.clocks)]
    reference = min(median_low(offsets), median_high(offsets), key=abs)
    doubt = max((offset.error for _, offset in evidence.clocks if offset.seconds == reference), default=0)
    for node, offset in evidence.clocks:
        drift = offset.seconds - reference
        if abs(drift) - offset.error - doubt > evidence.limits.clock_drift_seconds:
            yield Finding("warning", "clock_drift", node, f"{abs(drift):.0f} s {'ahead' if drift > 0 else 'behind'}")


def certificates(evidence: Evidence) -> Findings:
    for node, rows in evidence.certificates:
        for row in rows:
            if row.notafter and row.notafter < evidence.now + evidence.limits.certificate_days * DAY:
                is_over = row.notafter < evidence.now
                detail = f"{row.filename} {'expired' if is_over else 'expires'} {utc(row.notafter)}"
                yield Finding("critical" if is_over else "warning", "certificate_expiring", node, detail)


def updates(evidence: Evidence) -> Findings:
    for node, rows in evidence.updates:
        if rows:
            yield Finding("info", "updates_pending", node, count(len(rows), "package"))


def disks(evidence: Evidence) -> Findings:
    for node, rows in evidence.disks:
        for disk in rows:
            if disk.health not in NO_SMART_ALARM:
                yield Finding("critical", "disk_failing", node, f"{disk.devpath} SMART {disk.health}")
            elif disk.life_left_pct is not None and disk.life_left_pct < evidence.limits.disk_life_left_pct:
                left = disk.life_left_pct
                wear = f"{left:g}% life left" if left >= 0 else f"{100 - left:g}% of its rated life used"
                yield Finding("warning", "disk_worn", node, f"{disk.devpath} {wear}")


def zfs(evidence: Evidence) -> Findings:
    """A pool stays ONLINE while its redundancy makes up for a failing disk."""
    statuses = {(node.node, status.name): status for node, status in evidence.zfs_statuses}
    for node, pools in evidence.zfs_pools:
        for pool in pools:
            status = statuses.get((node.node, pool.name))
            devices = [each for top in status.children for each in top.with_descendants()] if status else []
            faults = [f"{device.name} {fault}" for device in devices if (fault := _zfs_fault(device))]
            is_critical = pool.health != "ONLINE"
            if status and status.has_lost_data:
                faults.insert(0, status.errors.partition(",")[0])
                is_critical = True
            if is_critical or faults:
                detail = f"{pool.name} {pool.health}" + (f" ({some(faults, 3)})" if faults else "")
                yield Finding("critical" if is_critical else "warning", "zfs_unhealthy", node, detail)


def _zfs_fault(device: ZfsDevice) -> str | None:
    if device.state == "INUSE":
        return "is a spare in use"
    # A group's state only repeats those of its disks.
    if not device.children and device.state not in (None, "ONLINE", "AVAIL"):
        return f"is {device.state}"
    # No counts are given, because Proxmox reads "1.2K" as 1.2.
    counters = {"read": device.read, "write": device.write, "checksum": device.cksum}
    kinds = [kind for kind, errors in counters.items() if errors]
    return f"has {' and '.join(kinds)} errors" if kinds else None


def thin_metadata(evidence: Evidence) -> Findings:
    for node, pools in evidence.thin_pools:
        for pool in pools:
            for found in fullness("thin_metadata_full", node, pool.metadata_used, pool.metadata_size, evidence.limits):
                found.evidence = f"{pool.vg}/{pool.lv} {found.evidence}"
                yield found


CHECKS = (load, memory, root_disk, services, clock_drift, certificates, updates, disks, zfs, thin_metadata)
