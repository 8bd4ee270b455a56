"""Whom a request reaches through the volumes that it deletes or attaches. Their names alone do not tell."""

import asyncio

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Step
from pve_steward.pve.client.devices import DISK_KEY, storage_of
from pve_steward.pve.client.paths import STORAGE_PATH, guest_id_of
from pve_steward.pve.guests.endpoints.config import CONFIG_EDITS, MOVE_DISK, UNLINK
from pve_steward.pve.guests.endpoints.lifecycle import CREATIONS, DELETE
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG, GuestConfig, checked_config
from pve_steward.pve.inventory.ids import is_backup, owner_of, volume_name
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.reach import Reach
from pve_steward.pve.storage.reads.holder_scans import Scans
from pve_steward.pve.storage.reads.holdings import GuestConfigs, Use
from pve_steward.pve.storage.reads.ownership import Ownership
from pve_steward.wire.paths import node_of
from pve_steward.wire.properties import is_set, split_list
from pve_steward.wire.reader import Json, Reader


class Holders:
    """For one plan or job."""

    def __init__(self, api: Reader) -> None:
        self._ownership = Ownership(api)
        self._scans = Scans(api)

    async def add_to(self, reach: Reach, step: Step, inventory: Inventory, seen: Observation) -> None:
        node, endpoint = node_of(step.path) or "", endpoint_of(step)
        for volume in reach.copied:
            reach.sources.add(await self._ownership.owner_of(volume, node))
        for volume in reach.changed:
            reach.others.add(await self._ownership.owner_of(volume, node))
        found = STORAGE_PATH.fullmatch(step.path) if step.method == "DELETE" else None
        if found and found["volume"] and not is_backup(found["volume"]):
            volume = f"{found['storage']}:{volume_name(found['volume'])}"
            await self._volume_goes(reach, volume, node, None, inventory, seen)
        guest = inventory.by_id.get(guest_id_of(step) or 0)
        if endpoint in CREATIONS and reach.guests:  # It overwrites that guest.
            guest = inventory.by_id.get(min(reach.guests))
        if guest and endpoint in (DELETE, *CREATIONS):
            await self._guest_destroyed(reach, step, guest, inventory, seen)
        elif guest and (keys := _keys_given_up(step)):
            await self._disks_given_up(reach, step, keys, guest, inventory, seen)
        for volume in reach.attached:
            await self._volume_attached(reach, volume, node, guest, inventory, seen)

    async def _guest_destroyed(
        self, reach: Reach, step: Step, guest: Guest, inventory: Inventory, seen: Observation
    ) -> None:
        volumes = {disk.volume for disk in await self._ownership.disks_of(await _configs(guest, seen))}
        if is_set(step.params.get("destroy-unreferenced-disks")):
            scan = await self._scans.for_observation(seen, inventory)
            await scan.cover({node.node for node in inventory.nodes}, inventory)
            volumes |= {volume for volume in scan.holdings.volumes() if owner_of(volume) == guest.vmid}
        for volume in sorted(volumes):
            await self._volume_goes(reach, volume, guest.node, guest, inventory, seen)

    async def _disks_given_up(
        self, reach: Reach, step: Step, keys: set[str], guest: Guest, inventory: Inventory, seen: Observation
    ) -> None:
        configs = await _configs(guest, seen)
        going = configs.current.only(keys)
        for disk in await self._ownership.disks_of(GuestConfigs(guest, going)):
            uses = await self._volume_goes(reach, disk.volume, guest.node, guest, inventory, seen)
            # Proxmox checks that the guest no longer uses the disk, but compares only the names.
            for use in uses:
                is_still_attached = use.guest.vmid == guest.vmid and use.key not in keys and not use.is_detached
                if (
                    is_still_attached
                    and use.volume != disk.volume
                    and storage_of(use.volume) != storage_of(disk.volume)
                ):
                    raise StewardError(
                        "in_use",
                        f"{disk.volume} is in use: {use.describe(guest.label)} is the same disk, as {use.volume}.",
                        f"To drop only the entry {disk.key}, remove that line from the guest's config file.",
                    )

    async def _volume_attached(
        self, reach: Reach, volume: str, node: str, guest: Guest | None, inventory: Inventory, seen: Observation
    ) -> None:
        vmid = guest.vmid if guest else reach.created.vmid if reach.created else None
        present = (await _configs(guest, seen)).current.disks if guest else []
        own_entries = [disk for disk in present if disk.volume == volume]
        owner = await self._ownership.owner_of(volume, node)
        if owner is None and own_entries and storage_of(volume):
            owner = vmid
        reach.owners[volume] = owner
        if owner != vmid:
            reach.others.add(owner)
        if any(not disk.is_unused for disk in own_entries):
            return  # Only its options change.
        uses = await self._reach_holders(reach, volume, node, guest, inventory, seen)
        if borrowers := [use.guest.vmid for use in uses if use.guest.vmid != vmid]:
            reach.owners[volume] = min(borrowers)

    async def _volume_goes(
        self, reach: Reach, volume: str, node: str, owner: Guest | None, inventory: Inventory, seen: Observation
    ) -> list[Use]:
        uses = await self._reach_holders(reach, volume, node, owner, inventory, seen)
        reach.losses += [use for use in uses if owner is None or use.guest.vmid != owner.vmid]
        return uses

    async def _reach_holders(
        self, reach: Reach, volume: str, node: str, besides: Guest | None, inventory: Inventory, seen: Observation
    ) -> list[Use]:
        scan = await self._scans.for_observation(seen, inventory)
        nodes = {node}
        if scan.holdings.is_seen_from_other_nodes(storage_of(volume) or ""):
            nodes = {each.node for each in inventory.nodes}
        await scan.cover(nodes, inventory)
        uses = [use for use in scan.holdings.holders(volume, node) if use.guest.vmid in inventory.by_id]
        reach.others |= {use.guest.vmid for use in uses} - {besides.vmid if besides else None}
        if nodes & scan.nodes_unread:
            reach.others.add(None)
        return uses


def _keys_given_up(step: Step) -> set[str]:
    """The config keys whose disks a request destroys, or hands to another guest."""
    endpoint, params = endpoint_of(step), step.params
    if endpoint in (*CONFIG_EDITS, UNLINK):
        removed = filter(DISK_KEY.fullmatch, split_list(params.get("delete")) + split_list(params.get("idlist")))
        return {key for key in removed if key.startswith("unused") or is_set(params.get("force"))}
    if endpoint is MOVE_DISK and (is_set(params.get("delete")) or "target-vmid" in params):
        return {str(params.get("disk", params.get("volume")))}
    return set()


async def _configs(guest: Guest, seen: Observation) -> GuestConfigs:
    """Empty for a guest that is gone, which the gate's own check reports."""

    async def read(params: Json) -> GuestConfig:
        config = await seen.read(guest.path("config"), Json, params)
        return EMPTY_CONFIG if config is None else checked_config(config, guest.path("config"))

    current, pending = await asyncio.gather(read({"current": 1}), read({}))
    return GuestConfigs(guest, current, pending)
