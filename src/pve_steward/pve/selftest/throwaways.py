"""The guests of one run: finding them, making sure of their mark, and removing them with all that they have."""

import asyncio
import contextlib
from collections.abc import Awaitable

from pve_steward.errors import StewardError, some
from pve_steward.gate.waiting import Wait
from pve_steward.pve.inventory.ids import id_is_free, is_backup, owner_of
from pve_steward.pve.inventory.reads import Storage
from pve_steward.pve.selftest.marks import guest_removal, mark_in, volume_removal
from pve_steward.pve.selftest.raw import Raw, guest_path
from pve_steward.pve.selftest.site import Site
from pve_steward.selftest.comparing import expect
from pve_steward.selftest.run import Line, Run, Skip, Wrong
from pve_steward.units import count
from pve_steward.wire.reader import Json

JOB_SECONDS = 600
LOCK_SECONDS = 120
SAMPLE_SECONDS = 30
REMOVAL_ATTEMPTS = 3
RETRY_SECONDS = 10


class Throwaways:
    def __init__(self, run: Run, raw: Raw, site: Site) -> None:
        self._run = run
        self._raw = raw
        self._site = site
        self._claimed: list[int] = []
        self._seen_with_mark: set[int] = set()
        self.may_have_backups = False

    def claim(self, role: str) -> int:
        """Before the request that makes it, whose answer may never come."""
        self._claimed.append(self._site.ids[role])
        return self._site.ids[role]

    async def row(self, vmid: int) -> Json | None:
        rows = await self._raw.get("/cluster/resources", type="vm")
        return next((row for row in rows if int(row["vmid"]) == vmid), None)

    async def read(self, vmid: int, part: str, **params: object) -> Json:
        """A part of the guest, such as `config`, from the node where it is now."""
        row = await self.row(vmid)
        if row is None:
            raise Wrong(f"guest {vmid} does not exist")
        answer: Json = await self._raw.get(f"{guest_path(row)}/{part}", **params)
        return answer

    async def marked(self, vmid: int) -> str:
        """The ID as a selector, once the guest is known to be this run's."""
        config = await self.read(vmid, "config")
        if mark_in(config.get("name", config.get("hostname"))) != self._site.mark:
            raise Wrong(f"guest {vmid} does not bear this run's mark, so it is left alone")
        self._seen_with_mark.add(vmid)
        if self._raw.scoped.scope.is_limited:
            await self._await_name(vmid)
        return str(vmid)

    async def _await_name(self, vmid: int) -> None:
        """`allow` and `protect` may go by the name, which Proxmox lists only with a new guest's first sample."""
        wait = Wait(SAMPLE_SECONDS)
        while not mark_in((await self.row(vmid) or {}).get("name")) and not wait.is_over:
            await wait.pause()

    async def backups(self) -> list[str]:
        """Those of the VM, oldest first. Should one lack the mark, no tool may be let loose on them."""
        rows = await self._backup_rows()
        if strangers := [row["volid"] for row in rows if mark_in(row.get("notes")) != self._site.mark]:
            raise Skip(f"{some(strangers)} has the VM's ID, but not this run's mark")
        return sorted(row["volid"] for row in rows)

    async def _backup_rows(self) -> list[Json]:
        assert self._site.backups
        return await self._raw.volumes(self._site.backups, content="backup", vmid=self._site.ids["vm"])

    async def delete_guest(self, vmid: int) -> None:
        await self._run.change("delete_guests", guests=[await self.marked(vmid)], stop=True)
        expect(f"whether ID {vmid} is free", await id_is_free(self._run.view().api, vmid), True)

    async def remove_all(self) -> None:
        if self._claimed:
            await self._run.check("clean-up", self._remove_all(), lambda error: False)

    async def _remove_all(self) -> str:
        # A step that had left when the test was stopped may still make something.
        await self._run.toolbox.worker.drain(JOB_SECONDS)
        left = []
        if self.may_have_backups:
            left += await self._failure_of(self._remove_backups())
        for vmid in reversed(self._claimed):
            left += await self._failure_of(self._remove_guest(vmid), guest_removal(self._run, vmid))
        if left:
            raise Wrong(f"not all could be removed: {'; '.join(left)}")
        return f"nothing is left of {count(len(self._claimed), 'guest')}"

    async def _failure_of(self, removal: Awaitable[None], *cure: str) -> list[str]:
        """One removal that fails does not keep the others from being tried."""
        try:
            await removal
        except (StewardError, Wrong, Skip) as error:
            if cure:
                self._run.show(Line("note", "left over", "If it is this run's, remove it with:", cure=cure))
            return [str(error)]
        return []

    async def _remove_backups(self) -> None:
        assert self._site.backups
        await self._await_rest(self._site.ids["vm"])
        own = [row["volid"] for row in await self._backup_rows() if mark_in(row.get("notes")) == self._site.mark]
        await self._remove_volumes(self._site.backups, own)

    async def _remove_guest(self, vmid: int) -> None:
        for attempts_left in reversed(range(REMOVAL_ATTEMPTS)):
            try:
                await self._await_rest(vmid)
                if not await id_is_free(self._run.view().api, vmid):
                    await self.delete_guest(vmid)
                break
            except StewardError:
                if not attempts_left:
                    raise
                await asyncio.sleep(RETRY_SECONDS)
        # A migration or a clone that failed may leave a disk. The ID had none before it was this run's.
        for storage in filter(None, (self._site.disks, self._site.other_disks)):
            if vmid in self._seen_with_mark:
                volumes = [row["volid"] for row in await self._raw.volumes(storage, vmid=vmid)]
                disks = [volume for volume in volumes if not is_backup(volume)]
                if disks and await id_is_free(self._run.view().api, vmid):
                    await self._remove_volumes(storage, disks)

    async def _await_rest(self, vmid: int) -> None:
        """A task whose answer was lost is nobody's job, and shows only as a lock."""
        wait = Wait(LOCK_SECONDS)
        with contextlib.suppress(Wrong):
            while (await self.read(vmid, "config")).get("lock") and not wait.is_over:
                await wait.pause()

    async def _remove_volumes(self, storage: Storage, volumes: list[str]) -> None:
        try:
            if volumes:
                await self._run.change("delete_volumes", volumes=volumes, node=storage.node, include_last=True)
                listed = {row["volid"] for row in await self._raw.volumes(storage, vmid=owner_of(volumes[0]))}
                expect("what is left", sorted(listed & set(volumes)), [])
        except (StewardError, Wrong, Skip):
            cure = tuple(volume_removal(self._run, volume, storage.node) for volume in volumes)
            self._run.show(Line("note", "left over", "Remove this run's volumes with:", cure=cure))
            raise
