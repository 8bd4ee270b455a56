"""Pruning backups by age and by keep rules."""

import asyncio
from collections.abc import Sequence
from datetime import tzinfo
from typing import Annotated, Any

from msgspec.structs import replace

from pve_steward.config.settings import Retention
from pve_steward.errors import invalid, some
from pve_steward.gate.plan import Plan
from pve_steward.pve.backups.arguments import (
    IncludeLast,
    KeepDaily,
    KeepHourly,
    KeepLast,
    KeepMonthly,
    KeepWeekly,
    KeepYearly,
    given_rules,
)
from pve_steward.pve.backups.decisions.retention import describe, removals, sparing_last
from pve_steward.pve.backups.reads.backups import Backup, is_backup_server, read_backups_on, size_claimed
from pve_steward.pve.backups.reads.job_retention import read_zone
from pve_steward.pve.backups.steps import amount, backup_deletion, removable
from pve_steward.pve.inventory.arguments import GuestFilter, LocalNode, StorageName
from pve_steward.pve.inventory.decisions.selectors import split_terms
from pve_steward.pve.inventory.reads import Inventory, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.storages import configured
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import count, gib, percent

TIGHTER_AGES = (365, 180, 90, 30, 14, 7, 3, 1)
TIGHTER_COUNTS = (14, 7, 3, 2, 1)
KEEP_RULES = ("keep_last", "keep_hourly", "keep_daily", "keep_weekly", "keep_monthly", "keep_yearly")


@tool("backups", "Prune backups", risks=("destructive",), wide=True, narrowing=("guests", "max_age_days", *KEEP_RULES))
async def prune_backups(
    cluster: Cluster,
    *,
    storage: StorageName,
    max_age_days: Annotated[int, about("Delete only older ones; 1 or more", ge=1, le=100_000)] | None = None,
    keep_last: KeepLast | None = None,
    keep_hourly: KeepHourly | None = None,
    keep_daily: KeepDaily | None = None,
    keep_weekly: KeepWeekly | None = None,
    keep_monthly: KeepMonthly | None = None,
    keep_yearly: KeepYearly | None = None,
    guests: GuestFilter | None = None,
    node: LocalNode | None = None,
    include_last: IncludeLast = False,
) -> Plan:
    """Delete old backups on one storage. keep_* hold one per period and guest, as in Proxmox. No rule: the configured
    retention. Protected and each guest's newest stay. For chosen ones use delete_volumes."""
    rules = given_rules(keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly, keep_yearly)
    if max_age_days is not None:
        rules["max_age_days"] = max_age_days
    inventory = await cluster.inventory()
    place = inventory.storage(storage, node)
    policy = Retention(**rules) if rules else _configured_policy(cluster, place)
    if not describe(policy):
        return Plan("Keep rules that are all 0 keep everything, as in Proxmox.")
    by_configured_retention = not rules and not include_last
    listed, zone = await asyncio.gather(
        read_backups_on(cluster, place, guests), read_zone(cluster.api, place.node, policy)
    )
    if listed.unfinished:
        unfinished = count(len(listed.unfinished), "unfinished snapshot")
        cluster.warnings.add_left_alone(
            f"Skipped {unfinished}, not counted among the backups. delete_volumes removes chosen ones."
        )
    ours = _ours(cluster, listed.found, inventory, guests)
    marked = removals(ours, policy, zone)
    doomed = marked if include_last else sparing_last(marked, ours)
    if spared := len(marked) - len(doomed):
        cluster.warnings.add_left_alone(
            f"Skipped {count(spared, 'backup')}: a guest's newest, or newest sound one; see include_last."
        )
    doomed = await removable(cluster, doomed, listed.rights, by_configured_retention=by_configured_retention)
    if purpose := configured(cluster.target.purpose, place):
        cluster.warnings.add(f"The purpose of {place.storage}: {purpose}")
    if not doomed:
        scoped = await cluster.scoped()
        open_to_rules = [backup for backup in ours if not scoped.protects_id(backup.vmid or 0)]
        summary = (
            f"Nothing goes under {describe(policy)}: {place.label} keeps its {count(len(listed.found), 'backup')}."
        )
        return Plan(summary + _tighter_rules(open_to_rules, policy, zone))
    steps = [
        replace(backup_deletion(*each, inventory), configured_retention=by_configured_retention) for each in doomed
    ]
    backups = [removal.backup for removal in doomed]
    facts = {"rules": describe(policy), "deleted": len(doomed), "kept": len(listed.found) - len(doomed)}
    summary = f"delete {amount(backups)} from {place.label}"
    return Plan(summary, steps, facts=facts | _space(cluster, place, backups), include_last=include_last)


def _configured_policy(cluster: Cluster, storage: Storage) -> Retention:
    policy = configured(cluster.target.retention, storage)
    if policy is None:
        raise invalid(
            f"No rule was given, and the config has no retention for {storage.storage}.",
            f"Give max_age_days or a keep rule, or set retention.{storage.storage} in the config.",
        )
    return policy


def _ours(cluster: Cluster, backups: list[Backup], inventory: Inventory, guests: Sequence[str] | None) -> list[Backup]:
    """Other clusters may write to the same backup server, and nothing in a backup says whose it is."""
    if not backups or not is_backup_server(backups[0].storage):
        return backups
    named = set(split_terms(guests or ()))
    if strangers := {each.vmid for each in backups if each.vmid not in inventory.by_id and str(each.vmid) not in named}:
        ids = some(sorted(vmid or 0 for vmid in strangers))
        cluster.warnings.add_left_alone(
            f"Skipped the IDs {ids}: they may be another cluster's. Name them in `guests` to prune them."
        )
    if unclear := sorted({each.vmid or 0 for each in backups if each.foreign}):
        cluster.warnings.add_left_alone(
            f"Skipped the backups under the IDs {some(unclear)} whose type or notes do not fit the guest here. "
            "They may be another cluster's; delete_volumes removes chosen ones."
        )
    return [each for each in backups if each.vmid not in strangers and not each.foreign]


def _space(cluster: Cluster, storage: Storage, backups: Sequence[Backup]) -> dict[str, Any]:
    freed = size_claimed(backups)
    if is_backup_server(storage):
        cluster.warnings.add(
            "A backup server frees space only at its next garbage collection, and does not say how much."
        )
    if freed is None:
        return {}
    after = percent(max(storage.disk - freed, 0), storage.maxdisk, 1) if storage.disk is not None else None
    return {"freed_gib": gib(freed), "used_pct_after": after}


def _tighter_rules(backups: Sequence[Backup], policy: Retention, zone: tzinfo) -> str:
    """The mildest age and the mildest count that would remove anything."""
    ages = (replace(policy, max_age_days=days) for days in TIGHTER_AGES if days < (policy.max_age_days or 0))
    offers = []
    for policies in (ages, (Retention(keep_last=number) for number in TIGHTER_COUNTS)):
        for tighter in policies:
            if doomed := sparing_last(removals(backups, tighter, zone), backups):
                offers.append(f"{describe(tighter)} would delete {amount([each.backup for each in doomed])}")
                break
    return f" Instead, {'; '.join(offers)}." if offers else ""
