"""pve-mcp: short Markdown, or JSON with a choice of fields that is cut at 8,000 characters. Its SSH tools stay off."""

import re
from typing import Any

from .. import jobs
from ..client import Failed
from .peer import ANY_NODE, Peer, each, flat, together
from .reading import Backup, Guest, backups_in, parsed

_MOST_BACKUPS = 1000


class PveMcp(Peer):
    cannot = {
        "addresses": "reads addresses only over SSH",
        "slow": "has no history",
        "container": "reads addresses only over SSH",
        "clone": "cannot set cloud-init",
        "grow": "cannot resize a disk",
        "clean_up": "cannot delete a backup",
    }

    async def text(self, tool: str, **params: Any) -> str:
        return await self.call(f"proxmox_{tool}", params=params)

    async def rows(self, tool: str, fields: str, **params: Any) -> list[dict[str, Any]]:
        rows = parsed(await self.text(tool, **params, response_format="json", fields=fields.split()))
        if rows and "_truncated_items" in rows[-1]:
            raise Failed(f"{tool} is cut at 8,000 characters")
        return rows

    async def change(self, tool: str, **params: Any) -> None:
        await self.text(tool, **params, confirm=True, wait_seconds=30)

    async def nodes(self) -> dict[str, bool]:
        return {row["node"]: row["status"] == "online" for row in await self.rows("list_nodes", "node status")}

    async def locate(self, vmid: int) -> str:
        [row] = await self.rows("list_vms", "node", vmid=vmid)
        return row["node"]

    async def by_node(self, fields: str, **filters: str) -> list[dict[str, Any]]:
        """Node by node, which keeps under the limit and saves a column."""

        async def listed(node: str) -> list[dict[str, Any]]:
            return [row | {"node": node} for row in await self.rows("list_vms", fields, node=node, **filters)]

        return flat(await each(listed, await self.nodes()))

    async def health(self) -> tuple[set[str], set[str], str]:
        nodes = await self.nodes()
        storages, failures = await together(
            each(lambda node: self.rows("list_storage", "storage used_fraction", node=node), nodes),
            each(lambda node: self.text("list_tasks", node=node, errors_only=True), nodes),
        )
        full = {row["storage"] for row in flat(storages) if row["used_fraction"] > jobs.FULL}
        return {name for name, up in nodes.items() if not up}, full, str(re.findall(r"id=\d+", str(failures)))

    async def vmids(self) -> list[int]:
        return [row["vmid"] for row in await self.rows("list_vms", "vmid")]

    async def coverage(self) -> set[int]:
        vmids = await self.vmids()
        backups = await self.newest_backups("vmid ctime", len(vmids))
        return set(vmids) - {backup.vmid for backup in backups if backup.ctime > backups[0].ctime - jobs.DAY / 2}

    async def backups(self) -> list[Backup]:
        return await self.newest_backups("ctime size", _MOST_BACKUPS)

    async def newest_backups(self, fields: str, limit: int) -> list[Backup]:
        return backups_in(await self.rows("list_backups", fields, node=ANY_NODE, storage=jobs.NAS, limit=limit))

    async def running(self) -> list[Guest]:
        return [Guest(r["vmid"], r["node"], memory=r["mem"]) for r in await self.by_node("vmid mem", status="running")]

    async def no_start(self) -> str:
        return await self.text("list_tasks", node=await self.locate(jobs.WONT_START), vmid=jobs.WONT_START)

    async def power(self) -> None:
        """It finds a guest's type by itself."""
        rows = await self.by_node("vmid tags", status="running")
        actions = [(row, "shutdown") for row in rows if jobs.TAG in row.get("tags", "").split(";")]
        actions += [(row, "reboot") for row in rows if row["vmid"] == jobs.RESTARTED]
        await together(
            *(self.change("vm_power", node=row["node"], vmid=row["vmid"], action=action) for row, action in actions)
        )

    async def snapshot(self) -> None:
        node = await self.locate(jobs.SNAPSHOTTED)
        for action in ("create", "rollback"):
            await self.change("snapshot", action=action, node=node, vmid=jobs.SNAPSHOTTED, snapname=jobs.SNAPSHOT)
