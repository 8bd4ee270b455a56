"""Containers that a backup in snapshot mode interrupts: where a volume takes no snapshot, Proxmox suspends them."""

from collections.abc import Sequence

from pve_steward.changes.plan import Step
from pve_steward.changes.reach import Reach
from pve_steward.changes.risk import pattern
from pve_steward.cluster.guests import disks_of
from pve_steward.cluster.inventory import Guest, Inventory
from pve_steward.cluster.placement import TAKES_SNAPSHOTS
from pve_steward.proxmox.reader import Json

BACKUP = pattern(r"POST N/vzdump")


def backed_up_live(steps: Sequence[Step], reaches: Sequence[Reach], whole: Inventory) -> list[Guest]:
    """The running containers that these steps back up in snapshot mode."""
    vmids = {
        vmid
        for step, reach in zip(steps, reaches, strict=True)
        if step.params.get("mode") == "snapshot" and BACKUP.fullmatch(f"{step.method} {step.path}")
        for vmid in reach.others
    }
    return [
        guest for guest in whole.guests if guest.vmid in vmids and guest.kind == "lxc" and guest.status != "stopped"
    ]


def may_freeze(config: Json, whole: Inventory) -> bool:
    # A storage that the token cannot see, or of a type that we do not know, may not take snapshots either.
    able = {storage.storage for storage in whole.storages if storage.plugintype in TAKES_SNAPSHOTS}
    return any(disk.storage and disk.is_backed_up and disk.storage not in able for disk in disks_of(config))
