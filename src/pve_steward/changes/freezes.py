"""Containers that a backup in snapshot mode interrupts: where a volume takes no snapshot, Proxmox suspends them."""

import asyncio
from collections.abc import Sequence

from pve_steward.changes.facts import Observation
from pve_steward.changes.plan import Step
from pve_steward.changes.reach import Reach
from pve_steward.changes.risk import pattern
from pve_steward.cluster.guests import checked_config, disks_of
from pve_steward.cluster.inventory import Guest, Inventory
from pve_steward.cluster.placement import TAKES_SNAPSHOTS
from pve_steward.proxmox.properties import is_on

BACKUP = pattern(r"POST N/vzdump")


async def frozen_by(
    steps: Sequence[Step], reaches: Sequence[Reach], whole: Inventory, seen: Observation
) -> list[Guest]:
    backed_up = {
        vmid
        for step, reach in zip(steps, reaches, strict=True)
        if step.params.get("mode") == "snapshot" and BACKUP.fullmatch(f"{step.method} {step.path}")
        for vmid in reach.others
    }
    if not backed_up:
        return []
    containers = [
        guest for guest in whole.guests if guest.vmid in backed_up and guest.kind == "lxc" and guest.status != "stopped"
    ]
    # A storage that the token cannot see, or of a type that we do not know, may not take snapshots either.
    able = {storage.storage for storage in whole.storages if storage.plugintype in TAKES_SNAPSHOTS}
    storages = await asyncio.gather(*(_backed_up_storages(guest, seen) for guest in containers))
    return [guest for guest, used in zip(containers, storages, strict=True) if used - able]


async def _backed_up_storages(container: Guest, seen: Observation) -> set[str]:
    path = container.path("config")
    disks = disks_of(checked_config(await seen.read(path, {}), path))
    included = (disk for disk in disks if disk.key == "rootfs" or is_on(disk.properties.get("backup")))
    return {disk.storage for disk in included if disk.storage}
