"""proxmox-mcp-server: a tool for each endpoint and a raw one, all answering with Proxmox's JSON, indented."""

import re
from typing import Any

from .. import jobs
from ..tokens import minified
from .peer import ANY_NODE, IP_CONFIG, TEMPLATE_VOLUME, Peer, each, together
from .reading import Backup, Guest, backups_in, found, parsed, peak_in, running_in


class McpServer(Peer):
    async def get(self, tool: str, /, **arguments: Any) -> Any:
        return parsed(await self.call(tool, **arguments))

    async def raw(self, method: str, path: str, **params: Any) -> str:
        return await self.call(
            "proxmox_api_raw", method=method, path=path, **({"params": minified(params)} if params else {})
        )

    async def verify(self, node: str, upid: str) -> None:
        await self.tasks_ended()
        await self.call("get_task_status", node=node, upid=upid)

    async def nodes(self) -> dict[str, bool]:
        return {row["node"]: row["status"] == "online" for row in await self.get("list_nodes")}

    async def probe(self, node: str, vmid: int) -> None:
        await self.call("list_vm_snapshots", node=node, vmid=vmid)

    async def usage(self) -> list[tuple[str, float]]:
        rows = await self.get("get_cluster_resources", type="storage")
        return [(row["storage"], row["disk"] / row["maxdisk"]) for row in rows]

    async def failures(self) -> str:
        return str([(row["id"], row["status"]) for row in await self.get("get_cluster_tasks") if row["status"] != "OK"])

    async def coverage(self) -> set[int]:
        left_out, tasks = await together(
            self.raw("get", "/cluster/backup-info/not-backed-up"), self.get("get_cluster_tasks")
        )
        failed = [task for task in tasks if task["type"] == "vzdump" and task["status"] != "OK"]
        logs = await each(lambda task: self.call("get_task_log", node=task["node"], upid=task["upid"], limit=0), failed)
        named = re.findall(r"Backup of VM (\d+) failed", str(logs))
        return {row["vmid"] for row in parsed(left_out)} | set(map(int, named))

    async def running(self) -> list[Guest]:
        return running_in(await self.get("get_cluster_resources", type="vm"))

    async def backups(self) -> list[Backup]:
        return backups_in(await self.get("list_storage_content", node=ANY_NODE, storage=jobs.NAS))

    async def delete_backup(self, volid: str) -> None:
        await self.call("delete_storage_volume", node=ANY_NODE, storage=jobs.NAS, volume=volid)

    async def verify_deleted(self, backups: list[Backup]) -> None:
        await self.call("list_node_tasks", node=ANY_NODE, typefilter="imgdel", statusfilter="error")

    async def addresses_of(self, vm: Guest) -> str:
        return await self.call("vm_agent_get_info", node=vm.node, vmid=vm.vmid, info_type="network-get-interfaces")

    async def slow(self) -> tuple[float, float]:
        path = f"/nodes/{await self.locate(jobs.SLOW)}/qemu/{jobs.SLOW}/rrddata"
        return peak_in(parsed(await self.raw("get", path, timeframe="week", cf="MAX")))

    async def power(self) -> None:
        rows = await self.get("get_cluster_resources", type="vm")
        node = next(row["node"] for row in rows if row["vmid"] == jobs.RESTARTED)
        tagged = [row["vmid"] for row in rows if jobs.TAG in row.get("tags", "").split(";")]
        upids = await together(
            self.call("reboot_vm", node=node, vmid=jobs.RESTARTED),
            self.raw("post", "/cluster/bulk-action/guest/shutdown", vms=tagged),
        )
        await each(lambda upid: self.verify(upid.split(":")[1], upid), upids)

    async def container(self) -> str:
        node = jobs.HOME_NODE
        vmid, templates = await together(
            self.get("get_next_vmid"), self.call("list_storage_content", node=node, storage="local", content="vztmpl")
        )
        await self.call(
            "create_container",
            node=node,
            vmid=vmid,
            hostname=jobs.NEW_CONTAINER,
            ostemplate=found(TEMPLATE_VOLUME, templates),
            storage=jobs.DISKS,
            net0="name=eth0,bridge=vmbr0,ip=dhcp",
            start=True,
        )
        await self.tasks_ended()
        return await self.call("get_container_interfaces", node=node, vmid=vmid)

    async def clone(self) -> None:
        node, vmid = await together(self.locate(jobs.TEMPLATE), self.get("get_next_vmid"))
        await self.call("clone_vm", node=node, vmid=jobs.TEMPLATE, newid=vmid, name=jobs.CLONE)
        await self.tasks_ended()
        # Its own tool for this sends the settings to an endpoint that takes none.
        await self.raw("put", f"/nodes/{node}/qemu/{vmid}/config", ciuser=jobs.CLONE_USER, ipconfig0=IP_CONFIG)
        await self.verify(node, await self.call("start_vm", node=node, vmid=vmid))

    async def snapshot(self) -> None:
        place = {"node": await self.locate(jobs.SNAPSHOTTED), "vmid": jobs.SNAPSHOTTED, "snapname": jobs.SNAPSHOT}
        await self.call("create_vm_snapshot", **place)
        await self.tasks_ended()
        await self.verify(place["node"], await self.call("rollback_vm_snapshot", **place))

    async def grow(self) -> None:
        place = {"node": await self.locate(jobs.GROWN), "vmid": jobs.GROWN}
        await self.call("update_vm_config", **place, memory=jobs.MEMORY_GIB * 1024)
        await self.call("resize_vm_disk", **place, disk="scsi0", size=f"+{jobs.MORE_DISK_GIB}G")
        await self.tasks_ended()
        await self.call("get_vm_config", **place)
