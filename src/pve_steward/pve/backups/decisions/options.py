"""What the options of a backup, or of a backup job, amount to."""

import re

from pve_steward.config.settings import Action
from pve_steward.gate.access import highest
from pve_steward.pve.review.endpoint import Effect, Params
from pve_steward.wire.properties import is_set, split_list

# Of vzdump's parameters, those that leave the backup whole, and reach neither the host nor an outside address.
BACKUP_KEY = re.compile(
    r"vmid|pool|all|exclude|storage|mode|compress|zstd|pigz|remove|prune-backups|notes-template|protected|bwlimit"
    r"|ionice|performance|fleecing|lockwait|stopwait|stdexcludes|quiet|notification-mode|pbs-change-detection-mode"
)
JOB_KEY = re.compile(r"id|schedule|dow|starttime|repeat-missed|enabled|comment|node")


def prunes(params: Params) -> bool:
    """Proxmox prunes after a backup unless it is told not to."""
    keeps_all = str(params.get("prune-backups")) == "keep-all=1" and "maxfiles" not in params
    return is_set(params.get("remove", 1)) and not keeps_all


def takes_storages_retention(params: Params) -> bool:
    return "storage" in params and prunes(params) and not params.keys() & {"prune-backups", "maxfiles"}


def effect_of_backup(params: Params) -> Effect:
    interruptions: dict[str, tuple[Action, ...]] = {"stop": ("shutdown",), "suspend": ("pause",)}
    also = interruptions.get(str(params.get("mode")), ())
    if prunes(params):
        return Effect("destructive", "backup", ("delete", *also))
    if not all(map(BACKUP_KEY.fullmatch, params)):
        return Effect("destructive", "backup", also)
    # Without a mode the node's vzdump.conf decides, and it may say stop.
    # A VM's writes wait for the backup, so a limit on its speed slows the VM too.
    is_unfelt = params.get("mode") == "snapshot" and not is_set(params.get("bwlimit"))
    return Effect("safe" if is_unfelt else "disruptive", "backup", also)


def effect_of_new_job(params: Params) -> Effect:
    options = {key: value for key, value in params.items() if not JOB_KEY.fullmatch(key)}
    # Whether the storage has a retention is for `hazards.jobs` to find out.
    run = effect_of_backup(options | {"remove": 0} if takes_storages_retention(params) else options)
    return run._replace(risk=highest("disruptive", run.risk))


def effect_of_job_edit(params: Params) -> Effect:
    """What the edit takes away depends on the present job: see `hazards.jobs`."""
    removed = set(split_list(params.get("delete"))) - {"exclude-path"}
    known = all(BACKUP_KEY.fullmatch(key) or JOB_KEY.fullmatch(key) for key in params.keys() - {"delete"} | removed)
    return Effect("disruptive" if known and is_set(params.get("enabled", 1)) else "destructive", "backup")


def edits_whom_or_when(params: Params) -> bool:
    """Of a backup job, leaving alone how its backups are made and kept."""
    edited = {*params, *split_list(params.get("delete"))} - {"delete"}
    return all(key in ("vmid", "all", "exclude", "pool") or JOB_KEY.fullmatch(key) for key in edited)
