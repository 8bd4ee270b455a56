"""mcp-proxmox: finds a guest's node by itself, and answers in indented JSON."""

from typing import Any

from .. import jobs
from .peer import IP_CONFIG, Peer, each, flat, together
from .reading import Backup, Guest, parsed, size_of


class McpProxmox(Peer):
    cannot = {
        "addresses": "reads addresses only by running a command in each guest",
        "slow": "gives a peak without its time",
        "power": "shows no tags",
        "container": "cannot read a container's address",
        "clean_up": "cannot delete a backup",
    }

    async def get(self, tool: str, /, **arguments: Any) -> Any:
        return parsed(await self.call(tool, **arguments))

    async def verify_last_task(self, answer: dict[str, Any]) -> None:
        await self.tasks_ended()
        await self.call("list_tasks", node=answer.get("node") or answer["task_id"].split(":")[1], limit=1)

    async def nodes(self) -> dict[str, bool]:
        return {row["node"]: row["status"] == "online" for row in await self.get("list_nodes")}

    async def health(self) -> tuple[set[str], set[str], str]:
        nodes, storages = await together(self.nodes(), self.get("list_storages"))
        tasks = flat(answer["tasks"] for answer in await each(lambda node: self.get("list_tasks", node=node), nodes))
        full = {row["storage"] for row in storages["storages"] if float(row["usage"][:-1]) > 100 * jobs.FULL}
        failures = [task["upid"].split(":")[6] for task in tasks if task["status"] != "OK"]
        return {name for name, up in nodes.items() if not up}, full, str(failures)

    async def guests(self, **filters: str) -> list[dict[str, Any]]:
        return flat(await each(lambda tool: self.get(tool, **filters), ("list_vms", "list_containers")))

    async def vmids(self) -> list[int]:
        return [row["vmid"] for row in await self.guests()]

    async def running(self) -> list[Guest]:
        rows = await self.guests(status="running")
        return [Guest(row["vmid"], row["node"], memory=size_of(row["memory_used"])) for row in rows]

    async def backups(self) -> list[Backup]:
        answer = await self.get("list_storage_content", node=next(iter(await self.nodes())), storage_name=jobs.NAS)
        return [Backup(row["volid"], row["vmid"], row["created"], size_of(row["size"])) for row in answer["items"]]

    async def no_start(self) -> str:
        guest = await self.get("get_guest_status", vmid=jobs.WONT_START)
        return await self.call("list_tasks", node=guest["node"])

    async def clone(self) -> None:
        vmid = int((await self.get("clone_guest", vmid=jobs.TEMPLATE, new_name=jobs.CLONE))["new_vmid"])
        await self.tasks_ended()
        await self.get("configure_cloud_init", vmid=vmid, user=jobs.CLONE_USER, ip_config=IP_CONFIG)
        await self.verify_last_task(await self.get("start_guest", vmid=vmid))

    async def snapshot(self) -> None:
        await self.get("create_snapshot", vmid=jobs.SNAPSHOTTED, name=jobs.SNAPSHOT)
        await self.tasks_ended()
        answer = await self.get("rollback_snapshot", vmid=jobs.SNAPSHOTTED, name=jobs.SNAPSHOT, confirm=True)
        await self.verify_last_task(answer)

    async def grow(self) -> None:
        sizes = {"memory": jobs.MEMORY_GIB * 1024, "disk_size": f"+{jobs.MORE_DISK_GIB}G"}
        await self.verify_last_task(await self.get("resize_guest", vmid=jobs.GROWN, **sizes, confirm=True))
