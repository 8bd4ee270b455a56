"""Checks of the cluster as a whole: membership, HA, replication, Ceph and tasks."""

from collections import defaultdict

from pve_steward.errors import abridge
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.ha.decisions import nodes_for_guests, nodes_in_maintenance
from pve_steward.pve.ha.reads import major_of
from pve_steward.pve.health.decisions.findings import Finding, Findings, Severity
from pve_steward.pve.health.evidence import Evidence
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.nodes.decisions import qdevice_fault
from pve_steward.pve.tasks.reads import CONSOLE_TASKS
from pve_steward.units import count, size_text
from pve_steward.wire.numbers import known_time, wholes

START_TASKS = ("qmstart", "vzstart", "hastart")
# A closed console ends with an error, and failed backups have their own check.
UNREPORTED_TASKS = (*CONSOLE_TASKS, "vzdump")
CANCELLED = ("received interrupt", "interrupted by signal")


def quorum(evidence: Evidence) -> Findings:
    head = evidence.cluster_row
    if cut_off := evidence.inventory.cut_off:
        yield Finding("critical", "no_quorum", "", f"{cut_off}; no guest can start there")
    elif head and not head.quorate:
        online = sum(member.online for member in evidence.members or ())
        yield Finding("critical", "no_quorum", "", f"{online} of {head.nodes} nodes online; no guest can start")
    elif evidence.votes and not evidence.votes.survives_any_node:
        now = evidence.votes.quorum
        detail = f"{now.left} of {now.total} votes; losing one more stops the cluster"
        yield Finding("warning", "quorum_at_risk", "", detail)


def qdevice(evidence: Evidence) -> Findings:
    if evidence.votes and (fault := qdevice_fault(evidence.votes.qdevice)):
        now = evidence.votes.quorum
        detail = f"{fault}; {now.left} of {now.total} votes are present, and it takes {now.needed}"
        yield Finding("warning", "qdevice_down", "", detail)


def nodes_down(evidence: Evidence) -> Findings:
    silent = evidence.silent_nodes
    for node in evidence.inventory.nodes:
        if node.status == "offline":
            guests = sum(guest.node == node.node for guest in evidence.inventory.guests)
            yield Finding("critical", "node_down", node, f"offline with {count(guests, 'guest')}")
        elif node.node in silent:
            yield Finding("critical", "node_unresponsive", node, "no answer")
        elif node.status == "unknown":
            yield Finding("warning", "node_not_reporting", node, "sends no statistics")


def version_drift(evidence: Evidence) -> Findings:
    versions = [(node, status.version) for node, status in evidence.statuses if status.version]
    newest = max((version for _, version in versions), key=_numbers, default="")
    for node, version in versions:
        if _numbers(version)[:2] != _numbers(newest)[:2]:
            severity: Severity = "info" if major_of(version) == major_of(newest) else "warning"
            yield Finding(severity, "version_drift", node, f"{version}, others {newest}")


def _numbers(version: str) -> list[int]:
    return wholes(version.replace("-", ".").split("."))


def ha_guests(evidence: Evidence) -> Findings:
    for guest in evidence.inventory.guests:
        if guest.hastate == "error":
            yield Finding("critical", "ha_error", guest, "HA gave up on it")
        elif guest.hastate in ("fence", "recovery"):
            yield Finding("critical", "ha_recovering", guest, f"in HA state {guest.hastate}")


def ha_managers(evidence: Evidence) -> Findings:
    for name in sorted(nodes_in_maintenance(evidence.inventory)):
        yield Finding("info", "node_in_maintenance", evidence.inventory.node(name), "HA keeps its guests off it")
    rows = evidence.ha or []
    if not any(row.type == "service" for row in rows):
        return
    live = {node.node: node for node in evidence.inventory.nodes if not node.is_down}
    for row in rows:
        if row.type == "fencing" and row.status.startswith("disarm"):
            yield Finding("warning", "ha_disarmed", "", "no guest is recovered after a failure")
        elif row.type in ("master", "lrm") and row.node in live:
            for sign in ("old timestamp", "lost_agent_lock", "unable to read"):
                if sign in row.status:
                    yield Finding("critical", "ha_manager_down", live[row.node], f"{row.type}: {sign}")


def room_to_lose_a_node(evidence: Evidence) -> Findings:
    """Packs each node's HA guests, largest first, into the memory that the others have free."""
    whole = evidence.scoped.whole
    live = nodes_for_guests(whole)
    free = {
        node.node: node.maxmem - node.mem + evidence.zfs_caches.get(node.node, 0)
        for node in live
        if node.maxmem and node.mem is not None
    }
    if len(free) < max(len(live), 2):
        return
    sizes: defaultdict[str, list[float]] = defaultdict(list)
    for guest in whole.guests:
        if guest.is_ha and guest.status == "running":
            sizes[guest.node].append(guest.maxmem or 0)
    for node in evidence.inventory.nodes:
        room = [size for name, size in free.items() if name != node.node]
        homeless = 0.0
        for size in sorted(sizes[node.node], reverse=True):
            room.sort()
            if size > room[-1]:
                homeless += size
            else:
                room[-1] -= size
        if homeless:
            yield Finding("warning", "ha_no_room", node, f"if it fails, {size_text(homeless)} of HA guests fit nowhere")


def replication(evidence: Evidence) -> Findings:
    for _, jobs in evidence.replication:
        for job in jobs:
            guest = evidence.inventory.by_id.get(job.guest)
            due = known_time(job.next_sync)
            late = (evidence.now - due) / 60 if due and not job.pid else 0
            # Proxmox runs the removal of a job even if that is disabled.
            if not guest or (job.disable and not job.remove_job):
                continue
            if job.fail_count or job.error:
                reason = abridge((job.error or "").strip(), 100)
                detail = f"{count(job.fail_count, 'failure')}, {reason}"
                if job.remove_job:
                    detail = f"its job cannot be removed: {detail}"
                yield Finding("warning", "replication_failing", guest, detail)
            elif late > evidence.limits.replication_late_minutes:
                yield Finding("warning", "replication_failing", guest, f"{late:.0f} min overdue")


def ceph(evidence: Evidence) -> Findings:
    if evidence.ceph is None:
        return
    for name, check in sorted(evidence.ceph.checks.items()):
        if not check.muted:
            # Ceph's words can name nodes and pools.
            detail = "" if evidence.scoped.scope.hides_anything else check.summary.message
            yield Finding("critical" if check.severity == "HEALTH_ERR" else "warning", "ceph_health", name, detail)


def failed_tasks(evidence: Evidence) -> Findings:
    """The latest failure of each kind, unless the same thing has worked since."""
    worked: dict[tuple[str, object], int] = {}
    for task in evidence.recent_tasks or ():
        if task.verdict and not task.failed:
            worked[_kind(task)] = max(task.starttime, worked.get(_kind(task), 0))
    latest: dict[tuple[str, object], Task] = {}
    for task in evidence.failed_tasks:
        latest.setdefault(_kind(task), task)
    for kind, task in latest.items():
        guest = evidence.inventory.by_id.get(task.vmid or 0)
        if is_worth_reporting(task, guest) and worked.get(kind, 0) < task.starttime:
            next = f"check_health(guest={guest.vmid})" if guest else ""
            detail = f"{task.type}: {abridge(task.verdict or '', 100)}"
            yield Finding("warning", "task_failed", guest or task.id or task.node, detail, next)


def is_worth_reporting(task: Task, guest: Guest | None) -> bool:
    has_started_since = guest is not None and task.type in START_TASKS and guest.status == "running"
    return not (has_started_since or task.type in UNREPORTED_TASKS or task.verdict in CANCELLED)


def _kind(task: Task) -> tuple[str, object]:
    return task.type, task.vmid or (task.node, task.id or "")


CHECKS = (
    quorum,
    qdevice,
    nodes_down,
    version_drift,
    ha_guests,
    ha_managers,
    room_to_lose_a_node,
    replication,
    ceph,
    failed_tasks,
)
