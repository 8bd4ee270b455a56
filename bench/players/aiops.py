"""proxmox-aiops: compact JSON, a block for each row. It has a default node, and waits for its tasks."""

from typing import Any

from .. import jobs
from .peer import Peer
from .reading import Backup, Guest, backups_in, parsed, running_in


class Aiops(Peer):
    cannot = {
        "health": "lists no tasks",
        "no_start": "lists no tasks, and shows no CD drive",
        "addresses": "reads no addresses",
        "slow": "has no history",
        "power": "shows no tags",
        "container": "cannot create a container",
        "clone": "cannot set cloud-init",
        "clean_up": "cannot delete a backup",
    }

    async def rows(self, tool: str, /, **arguments: Any) -> list[dict[str, Any]]:
        return [parsed(line) for line in (await self.call(tool, **arguments)).splitlines()]

    async def nodes(self) -> dict[str, bool]:
        return {row["node"]: row["status"] == "online" for row in await self.rows("node_list")}

    async def probe(self, node: str, vmid: int) -> None:
        await self.rows("vm_get", vmid=vmid, node=node)

    async def vmids(self) -> list[int]:
        return [row["vmid"] for row in await self.rows("cluster_resources", resource_type="vm")]

    async def running(self) -> list[Guest]:
        return running_in(await self.rows("cluster_resources", resource_type="vm"))

    async def backups(self) -> list[Backup]:
        return backups_in(await self.rows("backup_list", storage=jobs.NAS))

    async def snapshot(self) -> None:
        node = await self.locate(jobs.SNAPSHOTTED)
        for tool in ("vm_snapshot_create", "vm_snapshot_rollback"):
            await self.rows(tool, vmid=jobs.SNAPSHOTTED, name=jobs.SNAPSHOT, node=node)

    async def grow(self) -> None:
        """The VM is on the default node, so no call is spent on finding it."""
        await self.rows("vm_reconfigure", vmid=jobs.GROWN, memory=jobs.MEMORY_GIB * 1024)
        await self.rows("vm_resize_disk", vmid=jobs.GROWN, disk="scsi0", size=f"+{jobs.MORE_DISK_GIB}G")
