"""Which backups a retention policy removes, and why."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from msgspec.structs import asdict

from pve_steward.config.settings import Retention
from pve_steward.pve.backups.reads.backups import Backup
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.units import DAY, count
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.numbers import wholes
from pve_steward.wire.properties import is_on, parse_properties

# In the order in which Proxmox applies them, each with the period of which it keeps one backup.
PERIODS: dict[str, Callable[[datetime], Hashable]] = {
    "keep_last": datetime.timestamp,
    "keep_hourly": lambda moment: (moment.date(), moment.hour),
    "keep_daily": datetime.date,
    "keep_weekly": lambda moment: moment.isocalendar()[:2],
    "keep_monthly": lambda moment: (moment.year, moment.month),
    "keep_yearly": lambda moment: moment.year,
}


class Removal(NamedTuple):
    backup: Backup
    reason: str


def keep_rules(policy: Retention) -> dict[str, int]:
    return {rule: number for rule in PERIODS if (number := getattr(policy, rule))}


def describe(policy: Retention) -> str:
    """In the words of the arguments; empty for a policy that keeps everything."""
    return ", ".join(f"{rule}={number}" for rule, number in asdict(policy).items() if number)


def from_proxmox(option: Mapping[str, Any] | str | None) -> Retention:
    """From `prune-backups`, which comes as text or as an object."""
    given = parse_properties(option) if isinstance(option, str) else option or {}
    if is_on(given.get("keep-all")):
        return Retention()
    counts = wholes(given.get(rule.replace("_", "-"), 0) for rule in PERIODS)
    if len(counts) < len(PERIODS):
        raise not_proxmox(f"the retention {given}")
    return Retention(**dict(zip(PERIODS, counts, strict=True)))


def to_proxmox(policy: Retention) -> dict[str, int]:
    return {rule.replace("_", "-"): number for rule, number in keep_rules(policy).items()} or {"keep-all": 1}


def removals(backups: Iterable[Backup], policy: Retention, zone: tzinfo) -> list[Removal]:
    """Of one storage, oldest first. Without an age this is what Proxmox marks `remove`."""
    rules, now = keep_rules(policy), time.time()
    if not rules and policy.max_age_days is None:
        return []
    groups: defaultdict[Hashable, list[Backup]] = defaultdict(list)
    for backup in sorted(backups, key=lambda each: (-each.ctime, each.volid)):
        if backup.ctime and not backup.protected and not backup.renamed:
            groups[backup.kind, backup.vmid].append(backup)
    cutoff = now - policy.max_age_days * DAY if policy.max_age_days else float("inf")
    found = [
        Removal(backup, f"{count(int((now - backup.ctime) / DAY), 'day')} old{reason}")
        for group in groups.values()
        for backup, reason in _not_kept(group, rules, zone)
        if backup.ctime < cutoff
    ]
    return sorted(found, key=lambda removal: removal.backup.ctime)


def sparing_last(marked: Iterable[Removal], backups: Iterable[Backup]) -> list[Removal]:
    """Without each guest's newest backup and its newest sound one. A date in the future stands in for neither."""
    newest: dict[Hashable, str] = {}
    for backup in sorted(backups, key=lambda each: (-each.ctime, each.volid)):
        if not backup.renamed:
            group = backup.kind, backup.vmid, backup.is_dated
            newest.setdefault((group, "any"), backup.volid)
            if backup.is_sound:
                newest.setdefault((group, "sound"), backup.volid)
    kept = set(newest.values())
    return [removal for removal in marked if removal.backup.volid not in kept]


def coming_backup(guest: Guest, storage: Storage, when: float) -> Backup:
    """Stands for one that is yet to be made, and will take a place among those kept."""
    return Backup(storage, f"{storage.storage}:backup/vm/{guest.vmid}/coming", int(when), guest.vmid, guest.kind)


def _not_kept(newest_first: list[Backup], rules: dict[str, int], zone: tzinfo) -> list[tuple[Backup, str]]:
    """Each rule takes its turn on what the earlier ones left, and passes over periods that they already cover."""
    moments = {backup.volid: datetime.fromtimestamp(backup.ctime, zone) for backup in newest_first} if rules else {}
    kept: set[str] = set()
    outdone: dict[str, str] = {}
    for rule, number in rules.items():
        period_of = PERIODS[rule]
        covered = {period_of(moments[volid]) for volid in kept}
        filled: set[Hashable] = set()
        for volid, moment in moments.items():
            period = period_of(moment)
            if volid in kept or volid in outdone or period in covered:
                continue
            if period in filled:
                outdone[volid] = f", and {rule} keeps a newer one of that period"
            elif len(filled) < number:
                filled.add(period)
                kept.add(volid)
            else:
                break
    otherwise = ", and no keep rule holds it" if rules else ""
    return [(each, outdone.get(each.volid, otherwise)) for each in newest_first if each.volid not in kept]
