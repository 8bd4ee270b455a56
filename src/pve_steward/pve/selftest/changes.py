"""Takes throwaway guests through the change tools. Each step is named for its tool, and reads its end state raw."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

from pve_steward.errors import StewardError
from pve_steward.pve.guests.decisions.placement import free_space
from pve_steward.pve.guests.steps.creation import new_guest
from pve_steward.pve.network.reads.bridges import read_bridges
from pve_steward.pve.selftest.raw import Raw
from pve_steward.pve.selftest.site import Site, choose_site
from pve_steward.pve.selftest.throwaways import Throwaways
from pve_steward.selftest.comparing import expect
from pve_steward.selftest.run import Choices, Run, Skip
from pve_steward.units import GIB
from pve_steward.wire.reader import Json

NOT_TRIED = {
    "power_node": "it stops a node with all its guests",
    "schedule_backup": "it edits the cluster's own list of backup jobs",
    "download_image": "it fetches from the internet into the images that all guests share",
    "run_command": "it needs a real guest or a node, since a throwaway VM has no system",
}
FILE_STORAGES = ("dir", "nfs", "cifs", "glusterfs")
NO_KVM = re.compile(r"KVM virtuali[sz]ation configured, but not available")
SNAPSHOT = "selftest"
CONTAINER_GIB = 4


async def prepare_changes(run: Run, choices: Choices) -> "Steps | None":
    steps = None

    async def prepare() -> str:
        nonlocal steps
        raw = await Raw.of(run)
        try:
            site = await choose_site(run, raw, choices)
        except StewardError as error:
            if raw.is_excused(error):
                raise Skip(f"it cannot be told which IDs are unused: {error.message}") from None
            raise
        steps = Steps(run, raw, site)
        return f"the IDs {', '.join(map(str, site.ids.values()))} are unused"

    await run.check("changes", prepare(), lambda error: False)
    return steps


class Steps:
    def __init__(self, run: Run, raw: Raw, site: Site) -> None:
        self._run = run
        self._raw = raw
        self._site = site
        self._guests = Throwaways(run, raw, site)
        self._vm = site.ids["vm"]
        self._passed: set[str] = set()
        self._last_job = ""

    def describe(self) -> list[str]:
        site = self._site
        lines = [
            f"This makes up to {len(site.ids)} guests named {site.mark}-*, on {site.node} and storage "
            f"{site.disks.storage}, all without a network:",
            f"- VM {self._vm} with 64 MiB of memory and an empty disk of 64 MiB, which runs for a moment",
            f"- its clone {site.ids['clone']}",
            f"- guest {site.ids['new']} from a container template or an ISO, if one is there; it never runs",
        ]
        if site.backups:
            lines.append(
                f"- two backups of the VM on {site.backups.storage}, one restored as {site.ids['vm-restored']}"
            )
        if site.other_disks:
            lines.append(f"The VM migrates to {site.other_disks.node}, on storage {site.other_disks.storage}.")
        return [*lines, "All of it is removed at the end, and after Ctrl-C too."]

    async def make(self) -> None:
        steps: list[tuple[Callable[[], Awaitable[str]], list[str]]] = [
            (self.write_api, []),
            (self.configure_guest, ["write_api"]),
            (self.control_job, ["configure_guest"]),
            (self.apply_plan, ["write_api"]),
            (self.configure_disk, ["write_api"]),
            (self.create_snapshot, ["write_api"]),
            (self.rollback_snapshot, ["create_snapshot"]),
            (self.delete_snapshots, ["create_snapshot"]),
            (self.clone_guest, ["write_api"]),
            (self.create_backup, ["write_api"]),
            (self.restore_backup, ["create_backup"]),
            (self.prune_backups, ["create_backup"]),
            (self.delete_volumes, ["create_backup"]),
            (self.create_guest, []),
            # The VM then runs to the end: a start right after a stop keeps it locked for half a minute.
            (self.power_guests, ["write_api"]),
            (self.migrate_guests, ["write_api"]),
            (self.delete_guests, ["write_api"]),
        ]
        for step, needs in steps:
            if await self._run.check(step.__name__, self._after(needs, step), self._raw.is_excused):
                self._passed.add(step.__name__)

    async def clean_up(self) -> None:
        await self._guests.remove_all()

    async def _after(self, needs: list[str], step: Callable[[], Awaitable[str]]) -> str:
        if lacking := [name for name in needs if name not in self._passed]:
            raise Skip(f"it builds on {lacking[0]}")
        return await step()

    async def write_api(self) -> str:
        """create_guest needs an image, so the empty VM is made through the raw API."""
        site = self._site
        image_format = ",format=qcow2" if site.disks.plugintype in FILE_STORAGES else ""
        params = {
            "vmid": self._guests.claim("vm"),
            "name": site.name("vm"),
            "description": "Made by pve-steward selftest, which removes it again.",
            "memory": 64,
            "onboot": 0,
            "scsi0": f"{site.disks.storage}:0.0625{image_format}",
        }
        await self._run.change("write_api", method="POST", path=f"/nodes/{site.node}/qemu", params=params)
        await self._expect_made("vm", "scsi0")
        return f"made VM {self._vm}"

    async def configure_guest(self) -> str:
        self._last_job = (await self._change_vm("configure_guest", memory="96M"))["job_id"]
        await self._expect_setting("memory", "96")
        return "memory is 96 MiB"

    async def control_job(self) -> str:
        await self._guests.marked(self._vm)
        await self._run.change("control_job", job_id=self._last_job, action="undo")
        await self._expect_setting("memory", "64")
        return "undone: memory is 64 MiB"

    async def apply_plan(self) -> str:
        guest = await self._guests.marked(self._vm)
        plan = await self._run.call("configure_guest", guest=guest, notes="planned", dry_run=True)
        notes = (await self._guests.read(self._vm, "config"))["description"]
        expect("whether the dry run changed the notes", notes.strip() == "planned", False)
        await self._run.change("apply_plan", plan_id=plan["plan_id"])
        await self._expect_setting("description", "planned")
        return "a dry run changed nothing, and its plan did"

    async def configure_disk(self) -> str:
        before = await self._disk_size()
        await self._change_vm("configure_disk", disk="scsi0", size="+64M")
        expect("whether the disk has grown by 64 MiB", await self._disk_size() >= before + (64 << 20), True)
        return "the disk has grown"

    async def create_snapshot(self) -> str:
        if not int((await self._guests.read(self._vm, "feature", feature="snapshot"))["hasFeature"]):
            raise Skip(f"{self._site.disks.storage} takes no snapshots")
        await self._change_vms("create_snapshot", name=SNAPSHOT)
        expect("the list of snapshots", await self._snapshots(), [SNAPSHOT])
        return "the snapshot exists"

    async def rollback_snapshot(self) -> str:
        saved = str((await self._guests.read(self._vm, "config"))["memory"])
        await self._change_vm("configure_guest", memory="128M")
        await self._change_vm("rollback_snapshot", name=SNAPSHOT)
        await self._expect_setting("memory", saved)
        return "a later change is gone"

    async def delete_snapshots(self) -> str:
        await self._change_vms("delete_snapshots", name=SNAPSHOT)
        expect("the list of snapshots", await self._snapshots(), [])
        return "the snapshot is gone"

    async def clone_guest(self) -> str:
        vmid = self._guests.claim("clone")
        await self._change_vm("clone_guest", name=self._site.name("clone"), vmid=vmid, full=True)
        await self._expect_made("clone", "scsi0")
        return f"made VM {vmid}, with a disk of its own"

    async def create_backup(self) -> str:
        if not self._site.backups:
            raise Skip(f"{self._site.node} has no backup storage for this token, other than a backup server")
        self._run.need_tools("delete_volumes")
        await self._back_up()
        return f"the backup is on {self._site.backups.storage}"

    async def restore_backup(self) -> str:
        [backup] = await self._guests.backups()
        vmid, disks = self._guests.claim("vm-restored"), self._site.disks
        await self._run.change("restore_backup", backup=backup, new_id=vmid, node=disks.node, storage=disks.storage)
        await self._expect_made("vm-restored", "scsi0")
        return f"made VM {vmid}, with a disk of its own"

    async def prune_backups(self) -> str:
        assert self._site.backups
        await asyncio.sleep(1)  # A backup is named for its second.
        newest = await self._back_up()
        await self._change_vms("prune_backups", storage=self._site.backups.storage, node=self._site.node, keep_last=1)
        expect("the list of backups", await self._guests.backups(), [newest])
        return "of two backups the newer is left"

    async def delete_volumes(self) -> str:
        volumes = await self._guests.backups()
        await self._run.change("delete_volumes", volumes=volumes, node=self._site.node, include_last=True)
        expect("the list of backups", await self._guests.backups(), [])
        return "the last backup is gone"

    async def create_guest(self) -> str:
        site, cluster = self._site, self._run.view()
        kind, image = await self._image()
        # The tool looks for a bridge, although the option below leaves the guest without a network.
        bridges = await read_bridges(cluster, [self._raw.scoped.whole.node(site.node)])
        await self._run.change(
            "create_guest",
            name=site.name("new"),
            image=image,
            vmid=self._guests.claim("new"),
            node=site.node,
            storage=site.disks.storage,
            cores=1,
            memory="64M",
            disk_size=f"{CONTAINER_GIB}G" if kind == "lxc" else "64M",
            bridge=None if bridges.get(site.node) else "vmbr0",
            options={"net0": None},
        )
        await self._expect_made("new", "rootfs" if kind == "lxc" else "scsi0")
        return f"made {'container' if kind == 'lxc' else 'VM'} {site.ids['new']} from {image}"

    async def power_guests(self) -> str:
        if not self._raw.scoped.scope.allows_action("stop"):
            raise Skip("`allow.actions` leaves out stop, so a running VM could not be removed")
        try:
            await self._power("start", "running")
        except StewardError as error:
            if NO_KVM.search(error.message):
                raise Skip(f"{self._site.node} has no KVM") from None
            raise
        await self._power("pause", "paused")
        await self._power("resume", "running")
        return "started, paused and resumed"

    async def migrate_guests(self) -> str:
        there = self._site.other_disks
        if not there:
            raise Skip("no other node is online and has a storage for the disk")
        state = await self._state()
        storage = None if there.storage == self._site.disks.storage else there.storage
        await self._change_vms("migrate_guests", node=there.node, storage=storage)
        expect("its node", (await self._guests.row(self._vm) or {}).get("node"), there.node)
        expect("its state", await self._state(), state)
        return f"moved to {there.node}, {state}"

    async def delete_guests(self) -> str:
        if self._guests.may_have_backups and await self._guests.backups():
            raise Skip("the clean-up deletes the VM, after its backups")
        state = await self._state()
        await self._guests.delete_guest(self._vm)
        for storage in filter(None, (self._site.disks, self._site.other_disks)):
            disks = await self._raw.volumes(storage, content="images", vmid=self._vm)
            expect(f"the list of its disks on {storage.label}", [row["volid"] for row in disks], [])
        return f"VM {self._vm}, which was {state}, is gone with its disk"

    async def _change_vm(self, tool: str, **arguments: Any) -> Json:
        return await self._run.change(tool, guest=await self._guests.marked(self._vm), **arguments)

    async def _change_vms(self, tool: str, **arguments: Any) -> Json:
        return await self._run.change(tool, guests=[await self._guests.marked(self._vm)], **arguments)

    async def _power(self, action: str, state: str) -> None:
        await self._change_vms("power_guests", action=action)
        expect(f"the state after {action}", await self._state(), state)

    async def _back_up(self) -> str:
        assert self._site.backups
        if not self._raw.rights.has(f"/vms/{self._vm}", "VM.Backup"):
            raise Skip("the token lacks VM.Backup on /vms")
        before = await self._guests.backups()
        self._guests.may_have_backups = True
        try:
            answer = await self._change_vms("create_backup", storage=self._site.backups.storage)
        except StewardError as error:
            if error.code == "backup_limit" and before:
                raise Skip("the storage's retention allows this token no second backup") from None
            raise
        made: str = answer["result"]["volumes"][0]
        expect("the list of backups", await self._guests.backups(), [*before, made])
        return made

    async def _image(self) -> tuple[str, str]:
        """The kind of guest, and the smallest container template or else ISO that the node has."""
        site, scoped = self._site, self._raw.scoped
        container = new_guest("lxc", site.ids["new"], site.node, site.name("new"))
        has_room = site.disks.holds("rootdir") and (free_space(site.disks) or 0) > 2 * CONTAINER_GIB * GIB
        contents = {"lxc": "vztmpl"} if has_room and scoped.allows(container) else {}
        for kind, content in (contents | {"qemu": "iso"}).items():
            near = (each for each in scoped.visible.storages if each.node == site.node and each.is_available)
            images = [
                row for each in near if each.holds(content) for row in await self._raw.volumes(each, content=content)
            ]
            if images:
                return kind, min(images, key=lambda row: int(row.get("size", 0)))["volid"]
        raise Skip(f"{site.node} has no ISO, and no container template that {site.disks.storage} could take")

    async def _expect_made(self, role: str, disk: str) -> None:
        vmid = self._site.ids[role]
        config = await self._guests.read(int(await self._guests.marked(vmid)), "config")
        expect("its lock", config.get("lock"), None)
        expect("its network", config.get("net0"), None)
        expect(f"whether {disk} is its own", f"-{vmid}-" in config.get(disk, ""), True)

    async def _expect_setting(self, key: str, value: str) -> None:
        expect(key, str((await self._guests.read(self._vm, "config")).get(key)).strip(), value)

    async def _disk_size(self) -> int:
        """As the storage reports it, since the config only repeats what was asked for."""
        disks = await self._raw.volumes(self._site.disks, content="images", vmid=self._vm)
        return sum(int(row.get("size") or row.get("approximate-size") or 0) for row in disks)

    async def _snapshots(self) -> list[str]:
        rows: Any = await self._guests.read(self._vm, "snapshot")
        return [row["name"] for row in rows if row["name"] != "current"]

    async def _state(self) -> str:
        status = await self._guests.read(self._vm, "status/current")
        return str(status.get("qmpstatus", status["status"]))
