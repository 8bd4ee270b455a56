"""Why one guest does not start, or is unwell: what blocks it now, and what its last failed task says."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from pve_steward.errors import StewardError, abridge, some
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG, Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import GuestStatus
from pve_steward.pve.health.decisions import cluster_checks, guest_checks, node_checks
from pve_steward.pve.health.decisions.findings import Finding, Findings
from pve_steward.pve.health.evidence import Evidence
from pve_steward.pve.inventory.ids import is_image
from pve_steward.pve.inventory.reads import Guest
from pve_steward.units import percent, size_text, utc
from pve_steward.wire.properties import is_on, parse_properties

LOG_SIGNS = {
    "no_quorum": r"no quorum",
    "is_template": r"if it's a template",
    "ha_error": r"in error state",
    "stale_lock": r"is locked \(",
    "storage_unreachable": r"storage '[^']*' (is disabled|is not|does not exist)| activate storage",
    "iso_missing": r"volume '[^']*:iso/[^']*' does not exist",
    "volume_missing": r"volume '(?![^']*:iso/)[^']*' does not exist|no such logical volume|zvol device link",
    "bridge_missing": r"bridge '[^']*' does not exist|Failed to create network device",
    "device_missing": r"no PCI device found|no IOMMU detected|IOMMU not present|device mapping .* not found|vfio.*busy",
    "kvm_unavailable": r"KVM virtuali[sz]ation configured, but not available|failed to initialize kvm",
    "too_many_cpus": r"vcpus allowed per VM",
    "not_enough_memory": r"Cannot allocate memory|hugepage allocation failed",
    "hookscript_failed": r"hookscript error",
    "storage_full": r"No space left on device|out of space|Disk quota exceeded",
}
SURROUNDINGS = (
    *("no_quorum", "node_down", "node_unresponsive", "node_not_reporting"),
    *("node_cpu", "node_memory", "node_swap", "node_iowait"),
)
"""The findings about the cluster and a guest's node that bear on the guest."""
CAUSES = {*LOG_SIGNS, *SURROUNDINGS} - {"ha_error"}
"""The findings that can explain a failed start. HA's error state is only its result."""


@dataclass
class Case:
    """What was read about one guest. The evidence has details of this guest and its node alone."""

    guest: Guest
    evidence: Evidence = field(init=False)
    status: GuestStatus | None = None
    config: GuestConfig = field(default_factory=lambda: EMPTY_CONFIG)
    """What it would start with."""
    bridges: set[str] | None = None
    disks: list[Disk] = field(default_factory=list)
    missing_disks: list[Disk] = field(default_factory=list)
    storage_errors: dict[str, StewardError] = field(default_factory=dict)
    failed_task: Task | None = None
    log: list[str] = field(default_factory=list)
    examined: set[str] = field(default_factory=set)
    """The causes that were checked just now. What an old log says of them is not reported as present."""

    @property
    def state(self) -> str:
        return self.status.state if self.status else self.guest.status

    @property
    def is_off(self) -> bool:
        return self.state in ("stopped", "hibernated", "unknown")


def diagnose(case: Case, general: list[Finding]) -> list[Finding]:
    """`general` is what the whole pass's checks found. All of it that is about this guest is kept or told better."""
    guest = case.guest
    own = [finding for check in CHECKS for finding in check(case)]
    around = [finding for finding in general if finding.code in SURROUNDINGS and finding.label in ("", guest.node)]
    about_it = [finding for finding in general if finding.subject == guest]
    retold = {finding.code for finding in own}
    about_it = [finding for finding in about_it if finding.code not in retold and not _is_its_failure(case, finding)]
    found = [*own, *around, *about_it]
    return [*found, *_last_failure(case, found)]


def _is_its_failure(case: Case, finding: Finding) -> bool:
    """The failed task that was examined is reported with its log or by its cause, instead of its bare verdict."""
    if finding.code != "task_failed" or not case.failed_task:
        return False
    is_start = case.failed_task.type in cluster_checks.START_TASKS
    return finding.evidence.partition(":")[0] in (cluster_checks.START_TASKS if is_start else (case.failed_task.type,))


def _state(case: Case) -> Findings:
    guest = case.guest
    is_template = case.status.is_template if case.status else guest.is_template
    if is_template:
        yield Finding("warning", "is_template", guest, "a template cannot run")
    elif case.state in guest_checks.FAULTS:
        next = "Free or mend its storage, then resume it" if case.state == "io-error" else "read_logs, then reset it"
        yield Finding("critical", "guest_fault", guest, case.state, next)
    elif case.state == "paused":
        yield Finding("warning", "guest_paused", guest)


def _lock(case: Case) -> Findings:
    lock = case.status.lock if case.status else None
    tasks = case.evidence.recent_tasks
    if not lock or lock == "suspended":
        return
    running = (task for task in tasks or () if task.verdict is None)
    holder = guest_checks.lock_holder(replace(case.guest, lock=lock), running, case.evidence.now)
    if holder or tasks is None:
        detail = f"{holder.type} since {utc(holder.starttime)}" if holder else "its task cannot be seen"
        yield Finding("warning", "guest_busy", case.guest, f"locked ({lock}), {detail}")
    else:
        yield Finding("critical" if case.is_off else "warning", "stale_lock", case.guest, f"{lock}, no task running")


def _volumes(case: Case) -> Findings:
    guest, evidence = case.guest, case.evidence
    for name, error in case.storage_errors.items():
        yield Finding("critical", "storage_unreachable", guest, f"needs {name}: {error.message}")
    for disk in case.missing_disks:
        code = "iso_missing" if is_image(disk.volume) else "volume_missing"
        yield Finding("critical" if case.is_off else "warning", code, guest, f"{disk.key} {disk.volume} does not exist")
    used = {disk.storage for disk in case.disks if not disk.is_cdrom}
    for storage in evidence.inventory.storages:
        if storage.node == guest.node and storage.storage in used:
            for finding in node_checks.fullness(
                "storage_full", storage, storage.disk, storage.maxdisk, evidence.limits
            ):
                # A storage that still has room stops no guest, so it must not outrank what does.
                is_full = (storage.disk or 0) >= 0.99 * (storage.maxdisk or 0)
                yield finding if is_full else replace(finding, severity="info")


def _bridges(case: Case) -> Findings:
    if case.bridges is None:
        return
    for key, nic in case.config.nics.items():
        bridge = parse_properties(nic).get("bridge")
        if bridge and bridge not in case.bridges:
            detail = f"{key} needs {bridge}; {case.guest.node} has {some(sorted(case.bridges)) or 'none'}"
            yield Finding("critical" if case.is_off else "warning", "bridge_missing", case.guest, detail)


def _size(case: Case) -> Findings:
    """A container's cores and memory are limits, and need not be there."""
    guest = case.guest
    if guest.kind != "qemu" or not case.is_off or not case.status or case.status.is_template:
        return
    for node, status in case.evidence.statuses:
        cores = case.config.total_cores
        if status.cpuinfo.cpus and cores > status.cpuinfo.cpus:
            yield Finding("critical", "too_many_cpus", guest, f"{cores} cores; {node.node} has {status.cpuinfo.cpus}")
        free = status.memory.total - (status.memory.used or 0) if status.memory.total else None
        if free is not None and (wanted := case.status.maxmem or 0) > free:
            cache = case.evidence.zfs_caches.get(node.node, 0)
            detail = f"needs {size_text(wanted)}; {node.node} has {size_text(free)} free"
            detail += f", and {size_text(cache)} in ZFS's cache" if cache else ""
            # Linux overcommits and ZFS gives way, if at times too slowly. Only a failed start makes this certain.
            if "not_enough_memory" in _signs(case):
                yield Finding("critical", "not_enough_memory", guest, detail)
            elif wanted > free + cache:
                yield Finding("warning", "not_enough_memory", guest, detail)


def _signs(case: Case) -> dict[str, str]:
    """The causes that the failed task names, each with its line."""
    lines = [case.failed_task.verdict or "", *case.log] if case.failed_task else []
    return {code: line for code, sign in LOG_SIGNS.items() for line in lines if re.search(sign, line, re.IGNORECASE)}


def _is_gone(case: Case, code: str, line: str) -> bool:
    """Whether a cause that the log names in this line is known to be there no longer."""
    config, evidence = case.config, case.evidence
    if code in case.examined:
        return True
    if not config:
        return False
    has_moved = case.failed_task is not None and case.failed_task.node != case.guest.node
    match code:
        case "not_enough_memory":
            # `_size` has compared it with the free memory. Huge pages come from a reserve that the API does not show.
            is_compared = case.guest.kind == "qemu" and case.status is not None and bool(evidence.statuses)
            return is_compared and "hugepages" not in config
        case "device_missing":
            devices = [str(value) for key, value in config.items() if key.startswith("hostpci")]
            return not _may_use(devices, line) or (has_moved and not case.guest.is_ha)
        case "kvm_unavailable":
            return not is_on(config.get("kvm", 1)) or (has_moved and not case.guest.is_ha)
        case "hookscript_failed":
            return "hookscript" not in config
        case "storage_full":
            return _has_room(case)
    return False


def _may_use(devices: list[str], line: str) -> bool:
    """Whether one of these `hostpci` settings may be the device that the line names. A mapping hides its address."""
    address = re.search(r"[0-9a-f]{2}:[0-9a-f]{2}(?=\.[0-7]|')", line, re.IGNORECASE)
    return any(not address or "mapping=" in device or address[0].lower() in device.lower() for device in devices)


def _has_room(case: Case) -> bool:
    """On its node's root disk, and on each storage that it uses."""
    evidence, used = case.evidence, {disk.storage for disk in case.disks}
    storages = [each for each in evidence.inventory.storages if each.node == case.guest.node and each.storage in used]
    shares = [percent(storage.disk, storage.maxdisk) for storage in storages]
    shares += [percent(status.rootfs.used, status.rootfs.total) for _, status in evidence.statuses]
    is_all_seen = len(storages) == len(used) and bool(evidence.statuses)
    return is_all_seen and all(share is not None and share <= evidence.limits.storage_critical_pct for share in shares)


def _last_failure(case: Case, found: list[Finding]) -> Findings:
    if not (task := case.failed_task):
        return
    guest, signs = case.guest, _signs(case)
    if any(finding.code in signs and finding.severity != "info" for finding in found):
        return
    where = "" if task.node == guest.node else f" on {task.node}"
    when = f"{task.type}{where} at {utc(task.starttime)}"
    said = " | ".join(dict.fromkeys(abridge(line, 150) for line in (task.verdict or "", *case.log[-2:])))
    if task.type not in cluster_checks.START_TASKS:
        yield Finding("warning", "task_failed", guest, f"{when}: {said}", f"get_job(job_id={task.upid})")
    elif unexamined := [code for code, line in signs.items() if not _is_gone(case, code, line)]:
        code = unexamined[0]
        next = "list_storage" if code == "storage_full" else ""
        yield Finding("critical", code, guest, f"{when}: {abridge(signs[code], 200)}", next)
    elif signs:
        yield Finding("warning", "start_failed", guest, f"{when}: {abridge(min(signs.values()), 200)}; not seen now")
    else:
        is_explained = any(finding.severity == "critical" and finding.code in CAUSES for finding in found)
        yield Finding(
            "warning" if is_explained else "critical",
            "start_failed",
            guest,
            f"{when}: {said}",
            f"get_job(job_id={task.upid})",
        )


CHECKS = (_state, _lock, _volumes, _bridges, _size)
