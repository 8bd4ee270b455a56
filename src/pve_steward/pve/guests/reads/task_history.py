"""What the nodes' task lists tell of a guest: when it last ran, and which guests are its copies or its original.

Nothing in a config says that a guest is a copy, but the task that restored or cloned it does.
"""

import asyncio
import re
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.pve.client.tasks import LogLine, Task
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.wire.numbers import Timestamp
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Json, Reader

T = TypeVar("T")

READ_SECONDS = 10
TASKS_PER_LIST = 500
LOG_LINES = 50
JUST_NOW_SECONDS = 60
TASK_PREFIX = {"qemu": "qm", "lxc": "vz"}
MIGRATION = {"qemu": "qmigrate", "lxc": "vzmigrate"}
NEW_LIFE = re.compile(r"(qm|vz)(create|restore|rollback|destroy)")
POWER = re.compile(r"(qm|vz)(start|stop|shutdown|reboot)|qmsuspend")
RESTORED_FROM = re.compile(r"vzdump-(?:qemu|lxc)-([0-9]{1,9})-|\b(?:vm|ct)/([0-9]{1,9})/[0-9]{4}-")
CLONED_TO = re.compile(r"with ID ([0-9]{1,9})$|\b(?:vm|subvol)-([0-9]{1,9})-disk")


class Life(NamedTuple):
    """Of a guest since it was last created, restored or rolled back. Times are its nodes'."""

    began: int | None = None
    """None for a clone, whose task is filed under its source, and for a guest older than the task list."""
    first_ran: int | None = None
    last_start: int | None = None
    last_ran: int | None = None

    def may_be_cloned_at(self, time: int) -> bool:
        return self.began is None and (self.first_ran or time) >= time


class Copying(NamedTuple):
    original: int
    copy: int | None
    """None where the log does not say, as for most clones of containers."""
    time: int


class _Clock(Struct):
    time: Timestamp


class History:
    """Each list is read once. One that cannot be read counts as empty, and is noted in `unread`."""

    def __init__(self, api: Reader, whole: Inventory) -> None:
        self._api, self._whole = api, whole
        self._reads: dict[str, asyncio.Future[Any]] = {}
        self.unread: set[str] = set()

    async def life_of(self, guest: Guest) -> Life:
        life = Life()
        for task in await self._tasks_of(guest):
            if task.type.endswith("destroy"):
                life = Life()
            elif NEW_LIFE.fullmatch(task.type):
                life = Life(began=task.starttime)
            elif POWER.fullmatch(task.type):
                started = task.starttime if task.type.endswith("start") else life.last_start
                life = Life(life.began, life.first_ran or task.starttime, started, task.starttime)
        return life

    async def _tasks_of(self, guest: Guest) -> list[Task]:
        """Oldest first. A task stays on the node where it ran, so the guest's former nodes are asked too."""
        others = [node.node for node in self._whole.nodes if not node.is_down and node.node != guest.node]

        async def from_former(node: str) -> list[Task]:
            # A failover leaves no task. The list of migrations is read once for all guests.
            if not guest.is_ha:
                migrations = await self._tasks(node, typefilter=MIGRATION[guest.kind])
                if not any(task.vmid == guest.vmid for task in migrations):
                    return []
            return await self._tasks(node, vmid=guest.vmid)

        lists = await asyncio.gather(*map(from_former, others), self._tasks(guest.node, vmid=guest.vmid))
        return sorted((task for tasks in lists for task in reversed(tasks)), key=lambda task: task.starttime)

    async def started_since(self, node: str, moment: int) -> set[int]:
        """The running guests whose run began after `moment` on that node's clock."""
        clock = await self._read(node, api_path("nodes", node, "time"), _Clock, {})
        if clock is None:
            return set(self._whole.by_id)
        age = clock.time - moment + JUST_NOW_SECONDS
        found = {guest.vmid for guest in self._whole.guests if guest.status != "stopped" and (guest.uptime or 0) < age}
        # The inventory may be ten seconds old, so the latest starts are taken from the task list.
        recent = await self._read(node, "/cluster/tasks", list[Task], {}) or []
        return found | {task.vmid for task in recent if task.vmid and task.type.endswith("start")}

    async def copyings(self, guest: Guest, since: int, *, may_be_copy: bool) -> list[Copying]:
        """Restores and clones since then that may concern this guest. Only the logs of those are read."""
        prefix = TASK_PREFIX[guest.kind]
        nodes = [node.node for node in self._whole.nodes if not node.is_down]
        lists = (self._tasks(node, typefilter=prefix + verb) for node in nodes for verb in ("restore", "clone"))
        tasks = [task for found in await asyncio.gather(*lists) for task in found if task.starttime >= since]

        def may_concern(task: Task) -> bool:
            subject = self._whole.by_id.get(task.vmid or 0)
            if subject is None or subject.is_template:
                return False
            if task.type.endswith("clone"):
                return subject.vmid == guest.vmid or may_be_copy
            return may_be_copy if subject.vmid == guest.vmid else subject.status != "stopped"

        found = await asyncio.gather(*map(self._copying, filter(may_concern, tasks)))
        return [copying for copying in found if copying]

    async def _copying(self, task: Task) -> Copying | None:
        path = api_path("nodes", task.node, "tasks", task.upid, "log")
        log = await self._read(task.node, path, list[LogLine], {"limit": LOG_LINES}) or []
        is_clone = task.type.endswith("clone")
        subject = task.vmid or 0
        pattern = CLONED_TO if is_clone else RESTORED_FROM
        mentioned = (int(found[1] or found[2]) for line in log for found in pattern.finditer(line.t))
        other = next((vmid for vmid in mentioned if vmid != subject), None)
        if is_clone:
            return Copying(subject, other, task.starttime)
        return Copying(other, subject, task.starttime) if other else None

    async def _tasks(self, node: str, **filters: object) -> list[Task]:
        """Those that have not failed, newest first."""
        params = {**filters, "source": "all", "limit": TASKS_PER_LIST}
        tasks = await self._read(node, api_path("nodes", node, "tasks"), list[Task], params) or []
        return [task for task in tasks if not task.failed]

    async def _read(self, node: str, path: str, shape: type[T], params: Json) -> T | None:
        key = f"{path} {params}"
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(self._api.get(path, shape, params, timeout=READ_SECONDS))
        try:
            answer: T = await self._reads[key]
        except StewardError:
            self.unread.add(node)
            return None
        return answer
