"""ProxmoxMCP-Plus: text for lists, JSON for details, and a job for each task. Its code mode is measured apart."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from .. import jobs
from .peer import ANY_NODE, IP_CONFIG, TEMPLATE_VOLUME, Cannot, Peer, each, together
from .reading import (
    Backup,
    Guest,
    found,
    listed_nodes,
    listed_running,
    listed_usage,
    listed_vmids,
    moment,
    parsed,
    size_of,
)


class Plus(Peer):
    cannot = {"slow": "has no history", "grow": "cannot resize a VM's disk"}

    async def nodes(self) -> dict[str, bool]:
        return listed_nodes(await self.call("get_nodes"))

    async def probe(self, node: str, vmid: int) -> None:
        await self.call("get_vm_config", node=node, vmid=str(vmid))

    async def usage(self) -> list[tuple[str, float]]:
        return listed_usage(await self.call("get_storage"))

    async def failures(self) -> str:
        log = await self.call("get_cluster_log")
        return str(
            [ending for ending in re.findall(r"end task UPID:(?:\w+:){5}(.*)", log) if not ending.endswith("OK")]
        )

    async def vmids(self) -> list[int]:
        return listed_vmids("".join(await each(self.call, ("get_vms", "get_containers"))))

    async def running_vms(self) -> list[Guest]:
        return listed_running(await self.call("get_vms"), "qemu")

    async def running(self) -> list[Guest]:
        vms, containers = await together(self.running_vms(), self.call("get_containers"))
        return vms + listed_running(containers, "lxc")

    async def backups(self) -> list[Backup]:
        """Without a node, it lists a shared storage once for each."""
        text = await self.call("list_backups", node=next(iter(await self.nodes())), storage=jobs.NAS)
        rows = re.findall(r"VM/CT (\d+) - (\S+ \S+).*\n.*Size: (.*)\n.*\n.*\n.*Volume ID: (\S+)", text)
        return [Backup(volid, int(vmid), moment(made), size_of(size)) for vmid, made, size, volid in rows]

    async def delete_backup(self, volid: str) -> None:
        await self.call("delete_backup", node=ANY_NODE, storage=jobs.NAS, volid=volid)

    async def verify_deleted(self, backups: list[Backup]) -> None:
        await self.call("get_cluster_log", max_entries=2 * len(backups))

    async def addresses_of(self, vm: Guest) -> str:
        return await self.call("get_vm_ip_addresses", node=vm.node, vmid=str(vm.vmid))

    async def verify(self, tasks: int = 1) -> None:
        """The cluster's log gives verdicts in fewer tokens than its jobs do."""
        await self.tasks_ended()
        await self.call("get_cluster_log", max_entries=2 * tasks - 1)

    async def next_vmid(self) -> str:
        return parsed(await self.call("get_next_vmid"))["vmid"]

    async def power(self) -> None:
        if self.is_large:
            raise Cannot("not tried: shows tags only in each guest's config")
        guests = await self.running()

        async def is_tagged(guest: Guest) -> bool:
            tool = "get_vm_config" if guest.kind == "qemu" else "get_container_config"
            config = parsed(await self.call(tool, node=guest.node, vmid=str(guest.vmid)))
            return jobs.TAG in config.get("tags", "").split(";")

        tagged = [guest for guest, yes in zip(guests, await each(is_tagged, guests), strict=True) if yes]
        restarted = next(guest for guest in guests if guest.vmid == jobs.RESTARTED)
        vms = [guest for guest in tagged if guest.kind == "qemu"]
        await together(
            each(lambda vm: self.call("shutdown_vm", node=vm.node, vmid=str(vm.vmid)), [*vms, restarted]),
            self.call("stop_container", selector=",".join(str(guest.vmid) for guest in tagged if guest.kind == "lxc")),
        )
        await self.tasks_ended()
        await self.call("start_vm", node=restarted.node, vmid=str(restarted.vmid))
        await self.verify(len(tagged) + 2)

    async def container(self) -> str:
        vmid, templates = await together(self.next_vmid(), self.call("list_templates", node=jobs.HOME_NODE))
        await self.call(
            "create_container",
            node=jobs.HOME_NODE,
            vmid=vmid,
            ostemplate=found(TEMPLATE_VOLUME, templates),
            hostname=jobs.NEW_CONTAINER,
            storage=jobs.DISKS,
            start_after_create=True,
        )
        await self.tasks_ended()
        return await self.call("get_container_ip", node=jobs.HOME_NODE, vmid=vmid)

    async def clone(self) -> None:
        node, vmid = await together(self.locate(jobs.TEMPLATE), self.next_vmid())
        await self.call("clone_vm", node=node, source_vmid=str(jobs.TEMPLATE), target_vmid=vmid, name=jobs.CLONE)
        await self.tasks_ended()
        await self.call("update_vm_config", node=node, vmid=vmid, ciuser=jobs.CLONE_USER, ipconfig0=IP_CONFIG)
        await self.tasks_ended()
        await self.call("start_vm", node=node, vmid=vmid)
        await self.verify()

    async def snapshot(self) -> None:
        node = await self.locate(jobs.SNAPSHOTTED)
        for tool in ("create_snapshot", "rollback_snapshot"):
            await self.tasks_ended()
            await self.call(tool, node=node, vmid=str(jobs.SNAPSHOTTED), snapname=jobs.SNAPSHOT)
        await self.verify()


class PlusCodeMode(Peer):
    """Off by default. It replaces every tool with a sandbox of 25 calls and 1 MB a call, which sifts answers in place.

    The scripts are as short as they can be, and rest on formats that a model would first have to look at.
    """

    package = "proxmox-mcp-plus"
    settings = {"MCP_CODE_MODE": "true"}
    cannot = Plus.cannot | dict.fromkeys(
        ("addresses", "power", "container", "clone", "snapshot", "clean_up"), "not tried"
    )

    async def script(self, code: str) -> Any:
        prelude = 'async def t(n,**a):return(await call_tool(n,a))[0]["text"]\n'
        return parsed(await self.call("proxmox_code_execute", code=prelude + code))["data"]["result"]

    async def health(self) -> tuple[set[str], set[str], str]:
        nodes, full, failures = await self.script(
            '[[b.split()[1] for b in(await t("get_nodes")).split("\\n\\n")[1:] if"ONLINE"not in b],'
            '[b.split()[1] for b in(await t("get_storage")).split("\\n\\n")[1:] if float(b.split("(")[1][:-2])>90],'
            '[l.split(":",8)[8] for l in(await t("get_cluster_log")).split("\\n") if"end task"in l and l[-2:]!="OK"]]'
        )
        return set(nodes), set(full), str(failures)

    async def no_start(self) -> str:
        return str(
            await self.script(f'[l for l in(await t("get_cluster_log")).split("\\n") if":{jobs.WONT_START}:"in l]')
        )

    async def inventory(self) -> list[tuple[int, str]]:
        rows = await self.script(
            'r=[]\nfor b in(await t("get_vms")+await t("get_containers")).split("ID: ")[1:]:\n'
            ' m=b.split("Memory: ")[1].split()\n'
            ' if"RUNNING"in b:r.append((round(float(m[0])/(1 if m[1][0]=="G" else 1024),1),b.split(")")[0],'
            'b.split("Node: ")[1].split()[0]))\n'
            f"sorted(r)[::-1][:{jobs.BIGGEST}]"
        )
        return [(int(vmid), node) for _, vmid, node in rows]

    _BACKUPS = (
        'n=(await t("get_nodes")).split()[4]\n'
        f'r=[b.split() for b in(await t("list_backups",node=n,storage="{jobs.NAS}")).split("VM/CT ")[1:]]\n'
    )

    async def coverage(self) -> set[int]:
        missing = await self.script(
            self._BACKUPS + "s={b[0] for b in r if b[2]==r[0][2]}\n"
            'g=[b.split(")")[0] for b in(await t("get_vms")+await t("get_containers")).split("ID: ")[1:]]\n'
            "[i for i in g if i not in s]"
        )
        return set(map(int, missing))

    async def space(self) -> tuple[int, int, float]:
        limit = f"{datetime.now(UTC) - timedelta(jobs.OLD_DAYS):%Y-%m-%d}"
        total, old, gib = await self.script(
            self._BACKUPS + f'o=[float(b[5])/(1 if b[6][0]=="G" else 1024) for b in r if b[2]<"{limit}"]\n'
            "[len(r),len(o),round(sum(o))]"
        )
        return total, old, gib * jobs.GIB
