"""What a check can find, what to do about it, and how repeats are folded."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal

from msgspec import Struct

from pve_steward.errors import abridge, some
from pve_steward.pve.inventory.reads import Guest, Node, Storage
from pve_steward.units import one_line
from pve_steward.wire.secrets import redact_text

Severity = Literal["critical", "warning", "info"]
Subject = Guest | Node | Storage | str
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")
SHOWN_IN_GROUP = 3

# The next step for each code. Within one severity, findings come in this order: causes before their effects.
NEXT = {
    "no_quorum": "Bring nodes back or mend the corosync network",
    "node_down": "Check its power and network",
    "node_unresponsive": "Check its network and load, then pveproxy",
    "node_not_reporting": "Mend any hung storage, then `systemctl restart pvestatd`",
    "is_template": "clone_guest(guest={id})",
    "stale_lock": "`{tool} unlock {id}` on {node}",
    "guest_busy": "Wait; list_jobs(status=running)",
    "storage_unreachable": "`pvesm status` on {node}",
    "iso_missing": "Eject it with configure_guest, or download_image",
    "volume_missing": "restore_backup, or detach it with configure_disk",
    "bridge_missing": "Pick another with configure_guest, or create it on {node}",
    "device_missing": "Remove or remap the device, or migrate to the node that has it",
    "kvm_unavailable": "Enable virtualisation in the firmware of {node}",
    "too_many_cpus": "Lower cores with configure_guest, or migrate_guests",
    "not_enough_memory": "Lower memory with configure_guest, stop another guest, or migrate_guests",
    "hookscript_failed": "Mend the script, or remove it with `{tool} set {id} --delete hookscript`",
    "ceph_health": "`ceph health detail`",
    "zfs_unhealthy": "`zpool status -x` on {node}",
    "disk_failing": "Replace it; get_node(node={node},include=disks)",
    "storage_full": "list_volumes(storage={id})",
    "thin_metadata_full": "`lvextend --poolmetadatasize` on {node}",
    "root_disk_full": "Free space on {node}",
    "guest_fault": "check_health(guest={id})",
    "guest_paused": "power_guests(guests={id},action=resume)",
    "start_failed": "power_guests(guests={id},action=start)",
    "ha_error": "Mend the cause, then `ha-manager set {id} --state disabled` and start it",
    "not_started_at_boot": "power_guests(guests={id},action=start)",
    "ha_recovering": "Wait for fencing; `ha-manager status`",
    "ha_manager_down": "read_logs(node={node})",
    "service_down": "read_logs(node={node})",
    "qdevice_down": "Check corosync-qnetd on its host, and the way there; `pvecm status`",
    "quorum_at_risk": "Keep every node up; add a node or a QDevice",
    "storage_full_soon": "list_volumes(storage={id})",
    "backup_failed": "analyze_backups",
    "no_backup": "create_backup",
    "backup_stale": "analyze_backups",
    "backup_corrupt": "create_backup",
    "not_in_backup_job": "schedule_backup",
    "backup_job_disabled": "schedule_backup",
    "backup_job_no_retention": "schedule_backup",
    "replication_failing": "`pvesr status` on {node}",
    "task_failed": "list_jobs(status=failed)",
    "ha_local_disk": "Move it to shared storage with configure_disk, or replicate it",
    "ha_no_room": "Free memory, or take guests out of HA",
    "node_in_maintenance": "When the work is done, `ha-manager crm-command node-maintenance disable {node}`",
    "ha_disarmed": "`ha-manager crm-command arm-ha`",
    "disk_worn": "get_node(node={node},include=disks)",
    "certificate_expiring": "get_node(node={node},include=certificates)",
    "clock_drift": "`chronyc tracking` on {node}",
    "node_memory": "list_guests(guests=node:{node})",
    "node_swap": "get_metrics(node={node})",
    "node_cpu": "get_metrics(node={node})",
    "node_iowait": "get_metrics(node={node})",
    "guest_disk_full": "configure_disk(guest={id})",
    "thin_overcommitted": "list_volumes(storage={id})",
    "version_drift": "Upgrade the older nodes",
    "duplicate_mac": "configure_guest(guest={id})",
    "agent_silent": "Start qemu-guest-agent inside it",
    "old_snapshot": "list_snapshots",
    "pending_changes": "get_guest(guest={id},include=pending)",
    "unused_disk": "get_guest(guest={id},include=disks)",
    "orphaned_disk": "list_volumes(storage={id})",
    "orphaned_backups": "analyze_backups",
    "disk_not_backed_up": "analyze_backups",
    "updates_pending": "get_node(include=updates)",
    "admin_without_2fa": "Add one under Datacenter > Permissions > Two Factor",
    "firewall_off": "Add rules that keep you in, then enable it",
    "token_without_expiry": "`pveum user token modify USER TOKEN --expire TIME`",
    "privileged_container": "Restore a backup of it as unprivileged",
}
_RANK = {code: rank for rank, code in enumerate(NEXT)}


class Finding(Struct):
    severity: Severity
    code: str
    subject: Subject
    """Empty for the cluster as a whole."""
    evidence: str = ""
    next: str = ""
    """Where the code's usual step does not fit."""

    @property
    def label(self) -> str:
        subject = self.subject
        if isinstance(subject, str):
            return subject
        return subject.node if isinstance(subject, Node) else subject.label

    @property
    def names(self) -> list[str]:
        """What the ignore list may call its subject."""
        subject = self.subject
        if isinstance(subject, Guest):
            tags = (f"tag:{tag}" for tag in subject.tag_list)
            return [str(subject.vmid), subject.name or "", f"pool:{subject.pool or ''}", *tags]
        return [subject.storage, subject.label] if isinstance(subject, Storage) else [self.label]

    @property
    def next_step(self) -> str:
        subject = self.subject
        return self.next or NEXT[self.code].format(
            id=subject.vmid if isinstance(subject, Guest) else getattr(subject, "storage", self.label),
            node=getattr(subject, "node", ""),
            tool="pct" if getattr(subject, "kind", "") == "lxc" else "qm",
        )


Findings = Iterator[Finding]


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), _RANK[finding.code]))


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    return [list(group) for _, group in groupby(ranked(findings), lambda finding: (finding.severity, finding.code))]


def evidence_of(group: list[Finding]) -> str:
    """The first few cases and a count of the rest. Subjects with the same evidence share it."""
    alike: dict[str, list[str]] = {}
    for finding in group:
        alike.setdefault(finding.evidence, []).append(finding.label)
    shown = list(alike.items())[:SHOWN_IN_GROUP]
    parts = [
        ": ".join(filter(None, (some(labels, SHOWN_IN_GROUP), abridge(redact_text(evidence), 400))))
        for evidence, labels in shown
    ]
    more = len(group) - sum(len(labels) for _, labels in shown)
    return one_line("; ".join([*parts, f"{more} more"] if more else parts))
