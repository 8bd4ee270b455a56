"""Proxmox's retention arithmetic: which backups of one guest a `prune-backups` policy keeps."""

from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo

# In the order of the passes, each with the format that names a backup's period.
PERIODS = {
    "keep-last": "%Y%m%d%H%M%S%z",
    "keep-hourly": "%Y%m%d%H",
    "keep-daily": "%Y%m%d",
    "keep-weekly": "%G%V",
    "keep-monthly": "%Y%m",
    "keep-yearly": "%Y",
}


def keeps_all(policy: Mapping[str, int]) -> bool:
    return bool(policy.get("keep-all")) or not any(policy.values())


def marks(times: Sequence[int], policy: Mapping[str, int], zone: tzinfo) -> list[str]:
    """`keep` or `remove` for each backup time. Of two equal times, the one given first counts as newer."""
    if keeps_all(policy):
        return ["keep"] * len(times)
    newest_first = sorted(range(len(times)), key=lambda index: -times[index])
    marked: dict[int, str] = {}
    for option, period_format in PERIODS.items():
        if not (count := policy.get(option)):
            continue
        periods = [datetime.fromtimestamp(time, zone).strftime(period_format) for time in times]
        covered = {periods[index] for index, mark in marked.items() if mark == "keep"}
        taken: set[str] = set()
        for index in newest_first:
            period = periods[index]
            if index in marked or period in covered:
                continue
            if period not in taken and len(taken) == count:
                break
            marked[index] = "remove" if period in taken else "keep"
            taken.add(period)
    return [marked.get(index, "remove") for index in range(len(times))]
