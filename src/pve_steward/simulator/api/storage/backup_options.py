"""The options that a backup run and a backup job share, and the guests that they select."""

import re
from collections.abc import Mapping
from typing import Any

from ...call import Call
from ...cluster import Cluster
from ...editing import each
from ...errors import ApiError, bad_param
from ...formats import NODE, STORAGE
from ...params import array, boolean, choice, integer, split_list, string
from ...retention import POLICY

VARIABLE = re.compile(r"{{([^\s{}]+)}}")
OPTIONS = {
    "node": NODE,
    "vmid": string("Guests to back up.", format="pve-vmid-list"),
    "all": boolean("Back up every guest."),
    "exclude": string("Guests to leave out of all.", format="pve-vmid-list"),
    "pool": string("Back up this pool's guests."),
    "storage": STORAGE,
    "mode": choice("snapshot suspend stop", "How a running guest is made consistent."),
    "compress": choice("0 1 gzip lzo zstd", "Compression; none by default."),
    "remove": boolean("Prune the guest's older backups afterwards; on by default."),
    "prune-backups": POLICY,
    "protected": boolean("Protect the new backups."),
    "notes-template": string("Notes, with {{cluster}}, {{guestname}}, {{node}} and {{vmid}}.", max_length=1024),
    "exclude-path": array(string(), "Files to leave out of a container."),
    "mailto": string("Who is told of the outcome."),
    "mailnotification": choice("always failure", "When they are told."),
    "notification-mode": choice("auto legacy-sendmail notification-system", "How they are told."),
    "pbs-change-detection-mode": choice("legacy data metadata", "How a container's changed files are found."),
    "bwlimit": integer("Most KiB a second.", minimum=0),
    "ionice": integer("I/O priority.", minimum=0, maximum=8),
    "performance": string("Tuning, such as max-workers=8."),
    "fleecing": string("Buffer a VM's writes, such as enabled=1,storage=local-lvm."),
    **each("lockwait stopwait", integer("Minutes to wait.", minimum=0)),
    **each("zstd pigz", integer("Compression threads.")),
    "quiet": boolean("Log less."),
    "stdexcludes": boolean("Leave out temporary files and logs."),
    **each("script tmpdir dumpdir", string("A path on the node; for root alone.")),
}


def check_permission(call: Call) -> None:
    for key in ("tmpdir", "dumpdir", "script"):
        if key in call.params and not call.is_root:
            raise bad_param(key, "Only root may set this option.")
    if call.params.keys() & {"bwlimit", "ionice", "performance"}:
        call.rights.require("/", "Sys.Modify")
    for key in ("notes-template", "protected"):
        if key in call.params and "storage" not in call.params:
            raise bad_param("storage", f"missing property - '{key}' requires this property")


def check(options: dict[str, Any], complete: bool = True) -> None:
    """Also spells out that `exclude` means all the others."""
    for key in ("all", "exclude", "pool"):
        if options.get(key) and options.get("vmid"):
            raise bad_param(key, "option conflicts with option 'vmid'")
    template = options.get("notes-template", "")
    if "\n" in template:
        raise bad_param("notes-template", "contains a line feed\n")
    if unknown := [name for name in VARIABLE.findall(template) if name not in ("cluster", "guestname", "node", "vmid")]:
        raise bad_param("notes-template", f"found unknown: variable '{unknown[0]}'\n")
    if "exclude" in options and not options.get("pool"):
        options["all"] = 1
    if complete and not any(options.get(key) for key in ("all", "pool", "vmid")):
        raise bad_param("vmid", "property is missing")


def selected(cluster: Cluster, options: Mapping[str, Any]) -> list[int]:
    """IDs that were named but belong to no guest stay in, so that their backup fails visibly."""
    if pool := options.get("pool"):
        if pool not in cluster.pools:
            raise ApiError(f"pool '{pool}' does not exist")
        return sorted(vmid for vmid in cluster.pools[pool].vms if vmid in cluster.guests)
    if options.get("vmid") or not options.get("all"):
        return sorted(set(map(int, split_list(options.get("vmid")))))
    return sorted(cluster.guests.keys() - set(map(int, split_list(options.get("exclude")))))
