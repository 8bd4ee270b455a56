"""Reads what the diagnosis of one guest needs: three waves, the last for its volumes and its failed task's log."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable

from pve_steward.errors import StewardError
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.client.tasks import Task, parse_upid, read_log, telling_lines
from pve_steward.pve.guests.guest_config import Disk
from pve_steward.pve.guests.reads.guest import read_config, read_status
from pve_steward.pve.health.decisions.cluster_checks import START_TASKS, is_worth_reporting
from pve_steward.pve.health.decisions.diagnosis import Case
from pve_steward.pve.health.reads.boot import GUEST_STARTS
from pve_steward.pve.health.reads.reading import Reading
from pve_steward.pve.inventory.ids import is_image, owner_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.nodes.reads import NetworkInterface
from pve_steward.pve.storage.reads.volumes import place_of
from pve_steward.pve.tasks.reads import read_tasks
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Json, recover_utf8

RECENT_TASKS = 30


async def read_case(reading: Reading, guest: Guest, general: list[Awaitable[object]]) -> Case:
    """`general` are the reads that the whole pass makes too."""
    case = Case(guest)
    is_reachable = guest.node not in (await reading.probe.inventory()).down_nodes
    case.evidence = await reading.collect([*general, _Examination(reading, case).run()] if is_reachable else general)
    if case.evidence.members is not None:
        case.examined.add("no_quorum")
    if case.status:
        case.examined |= {"stale_lock", "is_template", "ha_error"}
    if case.config and case.evidence.statuses:
        case.examined.add("too_many_cpus")
    return case


class _Examination:
    def __init__(self, reading: Reading, case: Case) -> None:
        self.reading = reading
        self.probe = reading.probe
        self.api = reading.api
        self.case = case
        self.guest = case.guest

    async def run(self) -> None:
        steps = {"state": self._status, "config": self._config, "bridges": self._bridges, "tasks": self._failure}
        await asyncio.gather(
            *(self.probe.warnings.attempt(what, step(), self.guest.label) for what, step in steps.items())
        )

    async def _status(self) -> None:
        self.case.status = await read_status(self.api, self.guest)

    async def _config(self) -> None:
        case = self.case
        case.config = await read_config(self.api, self.guest)
        # A cloud-init drive is made anew at each start.
        attached = [disk for disk in case.config.disks if disk.storage and not disk.is_unused]
        case.disks = [disk for disk in attached if "cloudinit" not in disk.volume]
        by_listing: defaultdict[tuple[str, bool, int | None], list[Disk]] = defaultdict(list)
        for disk in case.disks:
            by_listing[disk.storage or "", is_image(disk.volume), owner_of(disk.volume)].append(disk)
        case.examined |= {"storage_unreachable", "iso_missing", "volume_missing"}
        await asyncio.gather(*(self._look_for(disks, *listing) for listing, disks in by_listing.items()))

    async def _look_for(self, disks: list[Disk], storage: str, are_files: bool, owner: int | None) -> None:
        case, code = self.case, "iso_missing" if are_files else "volume_missing"
        path = api_path("nodes", self.guest.node, "storage", storage, "content")
        try:
            if not self.probe.scope.allows_storage(storage):
                raise StewardError("access_denied", "Its storage is outside the scope.", "")
            rows = await self.api.rows(path, Json, {"content": "iso"} if are_files else {"vmid": owner})
        except StewardError as error:
            if error.code in ("storage_unavailable", "not_found", "timeout"):
                case.storage_errors[storage] = error
            else:
                case.examined -= {"storage_unreachable", code}
                self.probe.warnings.unseen("volumes", error, self.guest.label)
            return
        present = {place_of(recover_utf8(str(row.get("volid"))), "") for row in rows}
        missing = [disk for disk in disks if place_of(disk.volume, "") not in present]
        if missing and not are_files and not _lists_disks(await self.reading.rights(), storage, owner):
            case.examined.discard(code)
            note = f"disks on {storage}: Proxmox hides them from a token that may not change them."
            self.probe.needs_write_rights.append(note)
        else:
            case.missing_disks += missing

    async def _bridges(self) -> None:
        """The list includes SDN networks, and leaves out what the token may not use."""
        path = api_path("nodes", self.guest.node, "network")
        listing = self.api.rows(path, NetworkInterface, {"type": "any_bridge"})
        rows, rights = await asyncio.gather(listing, self.reading.rights())
        if not rights or not any(rights.has_everywhere("/sdn", each) for each in ("SDN.Audit", "SDN.Use")):
            cure = grant_lines(self.api.principal, "/sdn", "PVEAuditor")
            raise StewardError("permission_denied", "This token may not see them all.", cure)
        self.case.bridges = {row.iface for row in rows if row.active or row.type != "bridge"}
        self.case.examined.add("bridge_missing")

    async def _failure(self) -> None:
        """HA moves a guest on when its start fails, so that task may lie on any node."""
        tasks = await read_tasks(self.probe, since=0, vmid=self.guest.vmid)
        task = self.case.failed_task = _outstanding(tasks[:RECENT_TASKS], self.guest)
        if task and (upid := parse_upid(task.upid)):
            # A start's log is short, and the line with the cause often has no word of alarm.
            log = await (read_log if task.type in START_TASKS else telling_lines)(self.api, upid)
            self.case.log = [line for line in log if line.strip() and not line.startswith("TASK ")]


def _outstanding(tasks: list[Task], guest: Guest) -> Task | None:
    """Its last start if that failed, or else its last failure since that nothing has made good. Newest come first."""
    worked: set[str] = set()
    failures = []
    for task in tasks:
        # `hastart` only files a request with HA. The start that follows is a task of its own, and has the cause.
        is_start = task.type in GUEST_STARTS
        if not task.failed:
            worked.add(task.type)
        elif task.type not in worked and is_worth_reporting(task, guest):
            if is_start:
                return task
            failures.append(task)
        if is_start:
            break
    return next(iter(failures), None)


def _lists_disks(rights: Rights | None, storage: str, owner: int | None) -> bool:
    return rights is not None and (
        rights.has(f"/storage/{storage}", "Datastore.Allocate") or rights.has(f"/vms/{owner}", "VM.Config.Disk")
    )
