"""What became of the guests that a node was to start when it booted. Proxmox does that in a task, `startall`."""

import asyncio
import time
from collections.abc import Sequence

from pve_steward.errors import abridge
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.reads.guest import read_config
from pve_steward.pve.health.evidence import MissedStart
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.tasks.reads import TASKS_PER_NODE, read_tasks
from pve_steward.units import DAY
from pve_steward.wire.reader import Reader

GUEST_STARTS = ("qmstart", "vzstart")
MARGIN_SECONDS = 60
"""For the age of a node's uptime, and for its clock."""
STARTALL_DUE_SECONDS = 420
"""`startall-onboot-delay` is at most five minutes."""
BOOT_SECONDS = 3600
TASKS_KEPT_SECONDS = 2 * DAY
"""After this, a `startall` that is not listed may merely have been rotated away."""
DELIBERATE = ("start", "stop", "shutdown", "suspend", "create", "restore", "migrate", "rollback")
"""Endings of the types of task after which a guest is off because somebody wanted it so.

A start is one of them, since a guest that is shut down from inside leaves no task.
"""


async def read_boot_tasks(api: Reader, node: Node, booted: float, seconds: float = BOOT_SECONDS) -> list[Task]:
    """Oldest first."""
    since = max(int(booted) - MARGIN_SECONDS, 0)
    params = {"source": "all", "since": since, "until": since + MARGIN_SECONDS + int(seconds), "limit": TASKS_PER_NODE}
    return sorted(await api.rows(node.path("tasks"), Task, params), key=lambda task: task.starttime)


def startall_of(tasks: Sequence[Task]) -> Task | None:
    return next((task for task in tasks if task.type == "startall"), None)


def why_not_started(guest: Guest, tasks: Sequence[Task]) -> str | None:
    """From its last start among these tasks, if that failed."""
    starts = [task for task in tasks if task.vmid == guest.vmid and task.type in GUEST_STARTS]
    return abridge(starts[-1].verdict or "", 100) if starts and starts[-1].failed else None


async def read_missed_starts(cluster: Cluster, guests: Sequence[Guest]) -> list[MissedStart]:
    """One light request to each node with a stopped guest. Guests are asked only after a boot that went wrong."""
    stopped = [guest for guest in guests if guest.status == "stopped" and not guest.is_template and not guest.is_ha]
    homes = {guest.node for guest in stopped}
    nodes = [node for node in (await cluster.inventory()).nodes if node.node in homes and node.uptime]

    async def read(node: Node) -> list[MissedStart]:
        suspects = await _read_suspects(cluster.api, node, [guest for guest in stopped if guest.node == node.node])
        confirmed = await asyncio.gather(*(_is_confirmed(cluster, suspect) for suspect in suspects))
        return [suspect for suspect, is_confirmed in zip(suspects, confirmed, strict=True) if is_confirmed]

    return [each for _, missed in await cluster.survey("the starts at boot", nodes, read) for each in missed]


async def _read_suspects(api: Reader, node: Node, stopped: Sequence[Guest]) -> list[MissedStart]:
    uptime = node.uptime or 0
    booted = time.time() - uptime
    tasks = await read_boot_tasks(api, node, booted)
    startall = startall_of(tasks)
    if startall is None:
        is_missing = STARTALL_DUE_SECONDS < uptime < TASKS_KEPT_SECONDS
        for_all = "the node did not start its guests (pve-guests.service)" if is_missing else None
    elif startall.verdict is None:
        for_all = "the node's startall is stuck, or waits for quorum" if uptime > BOOT_SECONDS else None
    else:
        for_all = f"the node's startall ended: {abridge(startall.verdict, 100)}" if startall.failed else None
        if (took := (startall.endtime or 0) - booted) > BOOT_SECONDS:
            tasks = await read_boot_tasks(api, node, booted, took)
    reasons = ((guest, why_not_started(guest, tasks) or for_all) for guest in stopped)
    return [MissedStart(guest, booted, reason) for guest, reason in reasons if reason]


async def _is_confirmed(cluster: Cluster, suspect: MissedStart) -> bool:
    guest = suspect.guest
    if not (await read_config(cluster.api, guest, current=True)).starts_at_boot:
        return False
    since_boot = await read_tasks(cluster, since=suspect.booted, vmid=guest.vmid)
    return not any(task.type.endswith(DELIBERATE) and not task.failed for task in since_boot)
