"""cursor-proxmox-mcp: text for lists of guests, otherwise Proxmox's JSON, indented. Its SSH tools stay off."""

from typing import Any

from .. import jobs
from .peer import ANY_NODE, IP_CONFIG, Peer, each, flat, together
from .reading import (
    Backup,
    Guest,
    backups_in,
    listed_nodes,
    listed_running,
    listed_usage,
    listed_vmids,
    parsed,
    peak_in,
    running_in,
    upid_in,
)


class Cursor(Peer):
    cannot = {"container": "reads a container's lease only over SSH"}

    async def get(self, tool: str, /, **arguments: Any) -> Any:
        return parsed(await self.call(tool, **arguments))

    async def verify(self, node: str, answer: str) -> None:
        await self.tasks_ended()
        await self.call("get_task_status", node=node, upid=upid_in(answer))

    async def nodes(self) -> dict[str, bool]:
        return listed_nodes(await self.call("get_nodes"))

    async def probe(self, node: str, vmid: int) -> None:
        await self.call("list_snapshots", node=node, vmid=str(vmid))

    async def health(self) -> tuple[set[str], set[str], str]:
        nodes, storages = await together(self.nodes(), self.call("get_storage"))
        answers = await each(lambda node: self.get("list_tasks", node=node), nodes)
        failures = [task["id"] for task in flat(answers) if task["status"] != "OK"]
        full = {name for name, used in listed_usage(storages) if used > jobs.FULL}
        return {name for name, up in nodes.items() if not up}, full, str(failures)

    async def vmids(self) -> list[int]:
        if self.is_large:
            return [row["vmid"] for row in await self.get("get_cluster_resources", type="vm")]
        return listed_vmids("".join(await each(self.call, ("get_vms", "get_containers"))))

    async def running(self) -> list[Guest]:
        """Its shorter lists read each guest's config in turn, which takes half a minute with 2,000."""
        if self.is_large:
            return running_in(await self.get("get_cluster_resources", type="vm"))
        vms, containers = await each(self.call, ("get_vms", "get_containers"))
        return listed_running(vms, "qemu") + listed_running(containers, "lxc")

    async def running_vms(self) -> list[Guest]:
        return await super().running_vms() if self.is_large else listed_running(await self.call("get_vms"), "qemu")

    async def no_start(self) -> str:
        return await self.call("list_tasks", node=await self.locate(jobs.WONT_START))

    async def backups(self) -> list[Backup]:
        return backups_in(await self.get("list_backups", node=ANY_NODE, storage=jobs.NAS))

    async def delete_backup(self, volid: str) -> None:
        await self.call("delete_backup", node=ANY_NODE, storage=jobs.NAS, volume=volid)

    async def verify_deleted(self, backups: list[Backup]) -> None:
        await self.call("list_tasks", node=ANY_NODE)

    async def addresses_of(self, vm: Guest) -> str:
        return await self.call("get_vm_network", node=vm.node, vmid=str(vm.vmid))

    async def slow(self) -> tuple[float, float]:
        """It can ask only for averages, and those of a week flatten the peak."""
        node = await self.locate(jobs.SLOW)
        return peak_in(await self.get("get_vm_rrd_data", node=node, vmid=str(jobs.SLOW), timeframe="day"))

    async def power(self) -> None:
        rows = [row for row in await self.get("get_cluster_resources", type="vm") if row["status"] == "running"]
        calls = [(f"shutdown_{'vm' if r['type'] == 'qemu' else 'lxc'}", r) for r in rows if _is_tagged(r)]
        calls += [("reboot_vm", row) for row in rows if row["vmid"] == jobs.RESTARTED]

        async def act(tool: str, row: dict[str, Any]) -> None:
            await self.verify(row["node"], await self.call(tool, node=row["node"], vmid=str(row["vmid"])))

        await together(*(act(*call) for call in calls))

    async def clone(self) -> None:
        await self.call(
            "bootstrap_cloudinit_vm",
            node=await self.locate(jobs.TEMPLATE),
            name=jobs.CLONE,
            clone_from=str(jobs.TEMPLATE),
            ciuser=jobs.CLONE_USER,
            ipconfig0=IP_CONFIG,
        )

    async def snapshot(self) -> None:
        place = {"node": await self.locate(jobs.SNAPSHOTTED), "vmid": str(jobs.SNAPSHOTTED), "snapname": jobs.SNAPSHOT}
        await self.call("create_snapshot", **place)
        await self.tasks_ended()
        await self.verify(place["node"], await self.call("rollback_snapshot", **place))

    async def grow(self) -> None:
        place = {"node": await self.locate(jobs.GROWN), "vmid": str(jobs.GROWN)}
        await self.call("update_vm_config", **place, memory=jobs.MEMORY_GIB * 1024)
        await self.call("resize_vm_disk", **place, disk="scsi0", size=f"+{jobs.MORE_DISK_GIB}G")
        await self.tasks_ended()
        await self.call("get_vm_config", **place)


def _is_tagged(row: dict[str, Any]) -> bool:
    return jobs.TAG in row.get("tags", "").split(";")
