"""The jobs as a peer does them, from steps that each peer supplies with its cheapest tools.

A peer gets the benefit of every doubt: it knows its tools' arguments and answers and the cluster's size, it guesses a
disk's name or a backup's storage right the first time, independent calls go at once, and only a change's last step is
verified, in one call. Where two ways differ, the one with fewer tokens is taken.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, ClassVar, TypeVar

from .. import jobs
from ..client import Failed
from ..conversation import Conversation
from .reading import Backup, Guest

T = TypeVar("T")
SEARCH_BATCH = 4
ANY_NODE = "localhost"  # Proxmox takes this name for the node that answers
IP_CONFIG = f"ip={jobs.CLONE_ADDRESS},gw={jobs.GATEWAY}"
TEMPLATE_VOLUME = r"(local:vztmpl/debian[\w.-]+)"


class Cannot(Exception):
    """The server has no tool for a step of the job."""


async def each(step: Callable[[Any], Awaitable[T]], items: Iterable[Any]) -> list[T]:
    return await together(*map(step, items))


async def together(*steps: Awaitable[Any]) -> list[Any]:
    """Lets all end before it fails, so that none spills into the next job."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def flat(lists: Iterable[Iterable[T]]) -> list[T]:
    return [item for items in lists for item in items]


class Peer:
    package: ClassVar[str | None] = None  # its entry in peers.json, if not its own name
    settings: ClassVar[dict[str, str]] = {}  # options of its own that help it
    cannot: ClassVar[dict[str, str]] = {}  # by job, why not

    def __init__(self, conversation: Conversation) -> None:
        self.call = conversation.call
        self.tasks_ended = conversation.tasks_ended
        self.is_large = conversation.cluster.shape.guests > 200

    async def do(self, job: str) -> Any:
        if job in self.cannot:
            raise Cannot(self.cannot[job])
        return await getattr(self, job)()

    async def health(self) -> tuple[set[str], set[str], str]:
        nodes, usage, failures = await together(self.nodes(), self.usage(), self.failures())
        offline = {name for name, online in nodes.items() if not online}
        return offline, {name for name, used in usage if used > jobs.FULL}, failures

    async def coverage(self) -> set[int]:
        vmids, backups = await together(self.vmids(), self.backups())
        newest = max(backup.ctime for backup in backups)
        return set(vmids) - {backup.vmid for backup in backups if backup.ctime > newest - jobs.DAY / 2}

    async def inventory(self) -> list[tuple[int, str]]:
        return [(guest.vmid, guest.node) for guest in sorted(await self.running(), key=lambda guest: -guest.memory)]

    async def no_start(self) -> str:
        return await self.failures()

    async def space(self) -> tuple[int, int, float]:
        backups = await self.backups()
        old = _older(backups, jobs.OLD_DAYS)
        return len(backups), len(old), sum(backup.size for backup in old)

    async def addresses(self) -> tuple[str, int]:
        vms = sorted(await self.running_vms())
        seen: dict[Guest, str] = {}
        for start in range(0, len(vms), SEARCH_BATCH):
            batch = vms[start : start + SEARCH_BATCH]
            seen |= zip(batch, await each(self.addresses_of, batch), strict=True)
            if holder := next((vm for vm in batch if jobs.WANTED_ADDRESS in seen[vm]), None):
                own = next(vm for vm in vms if vm.vmid == jobs.ADDRESSED)
                return seen.get(own) or await self.addresses_of(own), holder.vmid
        raise Failed("found no guest with that address")

    async def clean_up(self) -> None:
        expired = _older(await self.backups_by_name(), jobs.EXPIRED_DAYS)
        await each(self.delete_backup, [backup.volid for backup in expired])
        await self.tasks_ended()
        await self.verify_deleted(expired)

    async def locate(self, vmid: int) -> str:
        """Asks node after node, which costs fewer tokens than a list of all guests."""
        for node in await self.nodes():
            try:
                await self.probe(node, vmid)
            except Failed:
                continue
            return node
        raise Failed(f"found no node with guest {vmid}")

    async def backups_by_name(self) -> list[Backup]:
        return await self.backups()

    async def running_vms(self) -> list[Guest]:
        return [guest for guest in await self.running() if guest.kind == "qemu"]


def _older(backups: list[Backup], days: int) -> list[Backup]:
    return [backup for backup in backups if backup.ctime < time.time() - days * jobs.DAY]
