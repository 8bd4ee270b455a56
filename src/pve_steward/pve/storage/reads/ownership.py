"""Whose a disk is. Proxmox destroys a guest's own disks with it, whoever else has them attached."""

import asyncio
from typing import NamedTuple

from pve_steward.errors import StewardError
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.guests.decisions.placement import DISK_CONTENT
from pve_steward.pve.guests.guest_config import Disk
from pve_steward.pve.inventory.ids import is_backup, is_image, owner_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.storage.reads.holdings import GuestConfigs, short_name
from pve_steward.pve.storage.reads.sizes import ListedVolume, Size, total_text
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader, recover_utf8


class OwnedDisk(NamedTuple):
    key: str
    volume: str
    size: Size

    @property
    def label(self) -> str:
        return f"{self.volume} ({'size unknown' if self.size.amount is None else total_text([self.size])})"


class Ownership:
    """Storage plugins name disks as they like, and then only a listing tells the owner. Each is read once."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._listings: dict[tuple[str, str, str | None], asyncio.Future[dict[str, ListedVolume]]] = {}

    async def owner_of(self, volid: str, node: str) -> int | None:
        owner = owner_of(volid)
        if owner is not None or is_backup(volid):
            return owner
        row = await self._listed(volid, node, None)
        return (row.vmid or None) if row else None

    async def disks_of(self, configs: GuestConfigs) -> list[OwnedDisk]:
        """Attached, unused and pending ones, without the cloud-init drive, which holds no data."""
        owned: dict[str, OwnedDisk] = {}
        for disk in (*configs.current.disks, *configs.pending.disks):
            if disk.volume not in owned and await self._is_own(disk, configs.guest):
                owned[disk.volume] = OwnedDisk(disk.key, disk.volume, await self._size(disk, configs.guest))
        return list(owned.values())

    async def _is_own(self, disk: Disk, guest: Guest) -> bool:
        if not disk.storage or disk.is_cloud_init or is_image(disk.volume):
            return False
        if owner := owner_of(disk.volume):
            return owner == guest.vmid
        # Where the listing is hidden or cannot be read, the config decides.
        row = await self._listed(disk.volume, guest.node, None)
        return row is None or row.vmid == guest.vmid

    async def _size(self, disk: Disk, guest: Guest) -> Size:
        """The config has no size for an unused disk."""
        if disk.size is not None:
            return Size(disk.size)
        row = await self._listed(disk.volume, guest.node, DISK_CONTENT[guest.kind])
        return row.best_size if row else Size(None)

    async def _listed(self, volid: str, node: str, content: str | None) -> ListedVolume | None:
        storage = storage_of(volid)
        if storage is None:
            return None
        if (node, storage, content) not in self._listings:
            self._listings[node, storage, content] = asyncio.ensure_future(self._list(node, storage, content))
        return (await self._listings[node, storage, content]).get(short_name(volid))

    async def _list(self, node: str, storage: str, content: str | None) -> dict[str, ListedVolume]:
        path = api_path("nodes", node, "storage", storage, "content")
        try:
            rows = await self._api.rows(path, ListedVolume, {"content": content} if content else None)
        except StewardError:
            return {}
        return {short_name(recover_utf8(row.volid)): row for row in rows}
