"""The thresholds and the ignore list, from the configuration's `[health]`."""

from fnmatch import fnmatchcase

from msgspec import Struct

from pve_steward.config.settings import Health
from pve_steward.config.typed import bad_config
from pve_steward.errors import did_you_mean, shorten
from pve_steward.pve.backups.reads.analysis import STALE_DAYS
from pve_steward.pve.health.decisions.findings import NEXT, Finding


class Thresholds(Struct, frozen=True):
    storage_warning_pct: float = 80
    storage_critical_pct: float = 90
    storage_full_days: float = 14
    thin_provisioned_pct: float = 100
    cpu_pct: float = 90
    memory_pct: float = 90
    swap_pct: float = 80
    iowait_pct: float = 20
    clock_drift_seconds: float = 5
    certificate_days: float = 10  # Proxmox renews its own at 14.
    disk_life_left_pct: float = 10
    failed_task_hours: float = 48
    replication_late_minutes: float = 60
    backup_age_days: float = STALE_DAYS
    snapshot_age_days: float = 30


class HealthSettings:
    """Refuses a name that it does not know, because a mistyped one would silently change nothing."""

    def __init__(self, written: Health) -> None:
        self.limits = _thresholds(written.thresholds)
        self._ignored = [_ignore_entry(entry) for entry in written.ignore]

    def wants(self, *codes: str) -> bool:
        """False if all of these are ignored for every subject, so that their requests need not be sent."""
        return any((code, "*") not in self._ignored for code in codes)

    def ignores(self, finding: Finding) -> bool:
        return any(
            code in ("*", finding.code) and any(fnmatchcase(name.lower(), pattern) for name in finding.names)
            for code, pattern in self._ignored
        )


def _thresholds(written: dict[str, float]) -> Thresholds:
    known = Thresholds.__struct_fields__
    for name, value in written.items():
        if name not in known:
            message = f"`health.thresholds` has no '{shorten(name, 60)}'.{did_you_mean(name, known)}"
            raise bad_config(message, f"Use one of {', '.join(known)}.")
        is_share = name.endswith("_pct") and name != "thin_provisioned_pct"
        if not 0 <= value <= (100 if is_share else 100_000) or (is_share and 0 < value < 1):
            cure = "Write a percentage from 1 to 100, such as 80." if is_share else "Write a number from 0 to 100000."
            raise bad_config(f"`health.thresholds.{name}` cannot be {value:g}.", cure)
    limits = Thresholds(**written)
    if limits.storage_warning_pct > limits.storage_critical_pct:
        raise bad_config(
            f"`storage_warning_pct` ({limits.storage_warning_pct:g}) is above "
            f"`storage_critical_pct` ({limits.storage_critical_pct:g}).",
            "Set both in `health.thresholds`.",
        )
    return limits


def _ignore_entry(entry: str) -> tuple[str, str]:
    code, _, subject = (part.strip() for part in entry.lower().partition(":"))
    code = code.replace("-", "_")
    if code not in NEXT and not (code == "*" and subject):
        raise bad_config(
            f"`health.ignore` names no known code in '{shorten(entry, 60)}'.{did_you_mean(code, NEXT)}",
            "Write CODE, CODE:SUBJECT or *:SUBJECT, with a code that check_health reports.",
        )
    return code, subject or "*"
