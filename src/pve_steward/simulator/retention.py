"""Proxmox's retention arithmetic: which backups of one guest a `prune-backups` policy keeps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo

from .errors import ApiError
from .params import FORMATS, boolean, integer, parse_properties, string
from .state.storage import Storage, Volume
from .volume_names import STANDARD_BACKUP

# In the order of the passes, each with the format that names a backup's period.
PERIODS = {
    "keep-last": "%Y%m%d%H%M%S%z",
    "keep-hourly": "%Y%m%d%H",
    "keep-daily": "%Y%m%d",
    "keep-weekly": "%G%V",
    "keep-monthly": "%Y%m",
    "keep-yearly": "%Y",
}
_KEYS = {"keep-all": boolean("Keep everything.")} | dict.fromkeys(PERIODS, integer("How many to keep.", minimum=0))
POLICY = string("Retention, such as keep-last=3,keep-weekly=4.", format="prune-backups")


def parse_policy(text: str) -> dict[str, int]:
    policy = {key: int(value) for key, value in parse_properties(_KEYS, text, "prune-backups").items()}
    if policy.get("keep-all") and any(policy.get(key) for key in PERIODS):
        raise ApiError("keep-all cannot be set together with other options.")
    return policy


FORMATS["prune-backups"] = parse_policy


def keeps_all(policy: Mapping[str, int]) -> bool:
    return bool(policy.get("keep-all")) or not any(policy.values())


def _mark_group(times: Sequence[int], policy: Mapping[str, int], zone: tzinfo) -> list[str]:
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


def marks(
    storage: Storage, node: str, policy: Mapping[str, int], zone: tzinfo, vmid: int | None, kind: str | None
) -> list[tuple[Volume, str]]:
    """Each backup on a storage, or those of one guest or kind, with what pruning would do to it."""
    backups = [
        volume
        for _, volume in sorted(storage.on(node).items())
        if volume.content == "backup" and vmid in (None, volume.vmid) and kind in (None, volume.subtype)
    ]
    marked = {}
    groups = defaultdict(list)
    for volume in backups:
        if volume.protected:
            marked[volume.name] = "protected"
        elif is_renamed(storage, volume):
            marked[volume.name] = "renamed"
        else:
            groups[volume.subtype, volume.vmid].append(volume)
    for group in groups.values():
        if storage.type == "pbs":
            # An unfinished snapshot takes no slot, and stays only while it is the newest.
            newest = max(group, key=lambda volume: volume.ctime)
            for volume in filter(is_unfinished, group):
                marked[volume.name] = "keep" if volume is newest or keeps_all(policy) else "remove"
            group = [volume for volume in group if not is_unfinished(volume)]
        names, times = [volume.name for volume in group], [volume.ctime for volume in group]
        marked.update(zip(names, _mark_group(times, policy, zone), strict=True))
    return [(volume, marked[volume.name]) for volume in backups]


def is_unfinished(snapshot: Volume) -> bool:
    """A backup server has no size for it, which Proxmox lists as 1."""
    return snapshot.size == 1


def is_renamed(storage: Storage, backup: Volume) -> bool:
    return storage.type != "pbs" and not STANDARD_BACKUP.fullmatch(backup.name)


def prune(
    storage: Storage, node: str, policy: Mapping[str, int], zone: tzinfo, vmid: int | None, kind: str | None
) -> list[str]:
    """Removes what the policy does not keep. Returns a log line for each."""
    names = [volume.name for volume, mark in marks(storage, node, policy, zone, vmid, kind) if mark == "remove"]
    for name in names:
        del storage.on(node)[name]
    return [f"removing backup '{storage.name}:{name}'" for name in names]
