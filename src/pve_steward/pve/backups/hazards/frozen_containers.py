"""Containers that a backup in snapshot mode interrupts: where a volume takes no snapshot, Proxmox suspends them."""

import asyncio

from pve_steward.pve.backups.endpoints import BACK_UP
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_guest_config
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of
from pve_steward.pve.storage.abilities import TAKES_SNAPSHOTS


async def frozen_containers(proposal: Proposal) -> list[Hazard]:
    whole = proposal.scoped.whole
    running = [
        (number, guest)
        for number, (step, reach) in enumerate(zip(proposal.steps, proposal.reaches, strict=True))
        if step.params.get("mode") == "snapshot" and endpoint_of(step) is BACK_UP
        for vmid in sorted(filter(None, reach.others))
        if (guest := whole.by_id.get(vmid)) and guest.kind == "lxc" and guest.status != "stopped"
    ]
    configs = await asyncio.gather(*(read_guest_config(guest.path("config"), proposal.seen) for _, guest in running))
    frozen = [pair for pair, config in zip(running, configs, strict=True) if _may_freeze(config, whole)]
    names = names_of((guest.vmid for _, guest in frozen), proposal.scoped)
    says = f"Proxmox may freeze {names} for part of the backup: its storage takes no snapshots."
    return [Hazard(number, "disruptive", says) for number, _ in frozen]


def _may_freeze(config: GuestConfig, whole: Inventory) -> bool:
    # A storage that the token cannot see, or of a type that we do not know, may not take snapshots either.
    able = {storage.storage for storage in whole.storages if storage.plugintype in TAKES_SNAPSHOTS}
    return any(disk.storage and disk.is_backed_up and disk.storage not in able for disk in config.disks)
