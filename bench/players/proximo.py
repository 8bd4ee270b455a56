"""Proximo: generic tools with a choice of fields. No setting lifts its limit of 1,152 bytes for a read."""

import re
from collections.abc import Awaitable, Iterable
from typing import Any
from urllib.parse import quote

from .. import jobs
from ..client import Failed
from .peer import ANY_NODE, IP_CONFIG, TEMPLATE_VOLUME, Peer, each, flat, together
from .reading import Backup, Guest, backups_in, found, parsed, peak_in, running_in

_LOG_LINES = 12


class Proximo(Peer):
    settings = {"PROXIMO_ENABLE_AGENT": "1", "PROXIMO_AGENT_ALLOWLIST": "*"}

    async def get(self, path: str, fields: str = "", **args: Any) -> Any:
        options = {name: value for name, value in (("fields", fields), ("args", args)) if value}
        try:
            answer = parsed(await self.call("proximo_read", plane="pve", path=path, **options))
        except Failed as failure:
            # How it reports an empty list.
            if "nothing to project" in str(failure):
                return []
            raise
        if "data" not in answer or answer.get("truncated"):
            raise Failed(f"{answer['address']} is over its size limit")
        return answer["data"]

    async def write(self, method: str, path: str, *, waits: bool = True, **args: Any) -> None:
        """It waits for the task and reports its verdict, unless told not to."""
        options = ({"args": args} if args else {}) | ({} if waits else {"wait": 0})
        await self.call("proximo_call", plane="pve", method=method, path=path, confirm=True, **options)

    async def submit(self, method: str, path: str, **args: Any) -> None:
        """For a step that a later one vouches for: without the verdict, the answer is shorter."""
        await self.write(method, path, waits=False, **args)
        await self.tasks_ended()

    async def nodes(self) -> dict[str, bool]:
        return {row["node"]: row["status"] == "online" for row in await self.get("/nodes", "node,status")}

    async def probe(self, node: str, vmid: int) -> None:
        await self.get(f"/nodes/{node}/qemu/{vmid}/snapshot", "name")

    async def guests(self, fields: str, kinds: tuple[str, ...] = ("qemu", "lxc")) -> list[dict[str, Any]]:
        """The cluster's list is over the limit even with 30 guests, so it goes by node and type."""

        async def listed(place: tuple[str, str]) -> list[dict[str, Any]]:
            node, kind = place
            return [row | {"node": node, "type": kind} for row in await self.get(f"/nodes/{node}/{kind}", fields)]

        return flat(await each(listed, [(node, kind) for node in await self.nodes() for kind in kinds]))

    async def running(self) -> list[Guest]:
        return running_in([row | {"status": "running"} for row in await self.guests("vmid,mem") if row["mem"]])

    async def running_vms(self) -> list[Guest]:
        return running_in(await self.guests("vmid,status", ("qemu",)))

    async def health(self) -> tuple[set[str], set[str], str]:
        nodes = await self.nodes()
        listed, failures = await together(
            each(lambda node: self.get(f"/nodes/{node}/storage", "storage,used_fraction"), nodes),
            self.failed_tasks("type,id", nodes),
        )
        full = {row["storage"] for row in flat(listed) if row["used_fraction"] > jobs.FULL}
        return {name for name, up in nodes.items() if not up}, full, str(failures)

    async def failed_tasks(self, fields: str, nodes: Iterable[str] = (), **filters: Any) -> list[dict[str, str]]:
        """The cluster's list is over the limit with many nodes; each node's can be filtered."""
        if not self.is_large:
            return [row for row in await self.get("/cluster/tasks", f"{fields},status") if row["status"] != "OK"]

        def listed(node: str) -> Awaitable[Any]:
            return self.get(f"/nodes/{node}/tasks", f"{fields},status", errors=1, **filters)

        return flat(await each(listed, nodes or await self.nodes()))

    async def no_start(self) -> str:
        if not self.is_large:
            return str(await self.failed_tasks("id"))
        return str(await self.get(f"/nodes/{await self.locate(jobs.WONT_START)}/tasks", "status", vmid=jobs.WONT_START))

    async def coverage(self) -> set[int]:
        left_out, tasks = await together(
            self.get("/cluster/backup-info/not-backed-up", "vmid"), self.failed_tasks("node,type", typefilter="vzdump")
        )
        nodes = [task["node"] for task in tasks if task["type"] == "vzdump"]
        return {row["vmid"] for row in left_out} | set(flat(await each(self.failed_backups, nodes)))

    async def failed_backups(self, node: str) -> list[int]:
        [task] = await self.get(f"/nodes/{node}/tasks", "upid", typefilter="vzdump", limit=1)
        log: list[dict[str, str]] = []
        while not (log and log[-1]["t"].startswith("TASK ")):
            # The first line names every guest, and may alone be over the limit.
            log += await self.get(f"/nodes/{node}/tasks/{task['upid']}/log", "t", start=len(log) + 1, limit=_LOG_LINES)
        return [int(vmid) for vmid in re.findall(r"Backup of VM (\d+) failed", str(log))]

    async def backups(self, fields: str = "ctime,size") -> list[Backup]:
        """Guest by guest, to stay under the limit."""
        vmids = [row["vmid"] for row in await self.get("/cluster/resources", "vmid", type="vm")]
        path = f"/nodes/{ANY_NODE}/storage/{jobs.NAS}/content"
        return backups_in(flat(await each(lambda vmid: self.get(path, fields, vmid=vmid), vmids)))

    async def backups_by_name(self) -> list[Backup]:
        return await self.backups("volid,ctime")

    async def delete_backup(self, volid: str) -> None:
        await self.submit(
            "DELETE", f"/nodes/{ANY_NODE}/storage/{jobs.NAS}/content/{quote(volid.partition(':')[2], safe='')}"
        )

    async def verify_deleted(self, backups: list[Backup]) -> None:
        await self.get(f"/nodes/{ANY_NODE}/tasks", typefilter="imgdel", errors=1)

    async def addresses_of(self, vm: Guest) -> str:
        return str(await self.get(f"/nodes/{vm.node}/qemu/{vm.vmid}/agent/network-get-interfaces"))

    async def slow(self) -> tuple[float, float]:
        node = await self.locate(jobs.SLOW)
        return peak_in(
            await self.get(f"/nodes/{node}/qemu/{jobs.SLOW}/rrddata", "time,cpu", timeframe="week", cf="MAX")
        )

    async def power(self) -> None:
        rows = await self.guests("vmid,tags")
        node = next(row["node"] for row in rows if row["vmid"] == jobs.RESTARTED)
        tagged = [row["vmid"] for row in rows if jobs.TAG in (row.get("tags") or "").split(";")]
        await together(
            self.write("POST", f"/nodes/{node}/qemu/{jobs.RESTARTED}/status/reboot"),
            self.write("POST", "/cluster/bulk-action/guest/shutdown", vms=tagged),
        )

    async def container(self) -> str:
        home = f"/nodes/{jobs.HOME_NODE}"
        vmid, templates = await together(
            self.get("/cluster/nextid"), self.get(f"{home}/storage/local/content", "volid", content="vztmpl")
        )
        await self.submit(
            "POST",
            f"{home}/lxc",
            vmid=int(vmid),
            hostname=jobs.NEW_CONTAINER,
            ostemplate=found(TEMPLATE_VOLUME, str(templates)),
            storage=jobs.DISKS,
            net0="name=eth0,bridge=vmbr0,ip=dhcp",
            start=1,
        )
        return str(await self.get(f"{home}/lxc/{vmid}/interfaces", "inet"))

    async def clone(self) -> None:
        node, vmid = await together(self.locate(jobs.TEMPLATE), self.get("/cluster/nextid"))
        await self.submit("POST", f"/nodes/{node}/qemu/{jobs.TEMPLATE}/clone", newid=int(vmid), name=jobs.CLONE)
        await self.write("PUT", f"/nodes/{node}/qemu/{vmid}/config", ciuser=jobs.CLONE_USER, ipconfig0=IP_CONFIG)
        await self.write("POST", f"/nodes/{node}/qemu/{vmid}/status/start")

    async def snapshot(self) -> None:
        path = f"/nodes/{await self.locate(jobs.SNAPSHOTTED)}/qemu/{jobs.SNAPSHOTTED}/snapshot"
        await self.submit("POST", path, snapname=jobs.SNAPSHOT)
        await self.write("POST", f"{path}/{jobs.SNAPSHOT}/rollback")

    async def grow(self) -> None:
        path = f"/nodes/{await self.locate(jobs.GROWN)}/qemu/{jobs.GROWN}"
        await self.write("PUT", f"{path}/config", memory=str(jobs.MEMORY_GIB * 1024))
        await self.write("PUT", f"{path}/resize", disk="scsi0", size=f"+{jobs.MORE_DISK_GIB}G")
