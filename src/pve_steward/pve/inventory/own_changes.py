"""Lays our own changes over the inventory's lagging samples, until those agree.

A guest's name, state, size and template flag in /cluster/resources are a sample, filed under its ID alone. So the
guests that we have just changed are read from their nodes. That also shows what somebody else did right after us.
"""

import asyncio
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pve_steward.errors import StewardError
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.store.recent_changes import RecentChanges
from pve_steward.wire.numbers import Amount, Whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader

SAMPLE_LIFETIME = 300
"""A sample is usually replaced in ten seconds. That of a node whose statistics are stuck lasts this long."""
USUAL_LAG = 10
PATIENCE_SECONDS = 5
MOST_ASKED_ALONE = 3
"""For more guests of one node, its whole list costs less."""


class _Present(Struct):
    """A guest as its node reports it, which is what its next sample will be made of."""

    vmid: Whole
    status: str
    qmpstatus: str | None = None
    name: str | None = None
    template: int | str | None = None
    cpus: Amount | None = None
    mem: Amount | None = None
    memhost: Amount | None = None
    maxmem: Amount | None = None
    disk: Amount | None = None
    maxdisk: Amount | None = None
    uptime: Amount | None = None


class OwnChanges:
    """One for each target, for as long as the process runs."""

    def __init__(self, state_folder: Path, target: str, cache_seconds: float) -> None:
        self._recent = RecentChanges(state_folder, target, SAMPLE_LIFETIME)
        self._cache_seconds = cache_seconds

    async def laid_over(self, inventory: Inventory, api: Reader, among: Container[int] | None = None) -> Inventory:
        """A guest whose node does not answer keeps its sample, and is noted in `lagging`."""
        changes = self._recent.by_guest()
        by_list: defaultdict[tuple[str, str], list[Guest]] = defaultdict(list)
        for vmid in changes:
            guest = inventory.by_id.get(vmid)
            if guest and guest.node not in inventory.down_nodes and (among is None or vmid in among):
                by_list[guest.node, guest.kind].append(guest)
        if not by_list:
            return inventory
        answers = await asyncio.gather(*(_read_present(api, guests) for guests in by_list.values()))
        present = {row.vmid: row for rows in answers for row in rows}
        updated, lagging = {}, set()
        for guest in (guest for guests in by_list.values() for guest in guests):
            if guest.vmid not in present:
                lagging.add(guest.vmid)
                changes[guest.vmid].matters_at_most(USUAL_LAG)
            elif _agree(guest, as_it_is := _as_it_is(guest, present[guest.vmid])):
                # Until then a read may still reuse an inventory from before the sample caught up.
                changes[guest.vmid].matters_at_most(self._cache_seconds)
            else:
                updated[guest.vmid] = as_it_is
        return inventory.with_guests(updated, lagging=lagging)

    def close(self) -> None:
        self._recent.close()


async def _read_present(api: Reader, guests: list[Guest]) -> list[_Present]:
    """Of guests of one kind on one node. It leaves out those that cannot be read."""

    async def read(path: str, shape: object, params: dict[str, int] | None = None) -> list[_Present]:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                answer: _Present | list[_Present] = (await api.envelope(path, shape, params)).data
        except (StewardError, TimeoutError):
            return []
        return answer if isinstance(answer, list) else [answer]

    if len(guests) > MOST_ASKED_ALONE:
        node, kind = guests[0].node, guests[0].kind
        # Only the full list tells a paused VM from a running one.
        return await read(api_path("nodes", node, kind), list[_Present], {"full": 1} if kind == "qemu" else None)
    answers = await asyncio.gather(*(read(guest.path("status", "current"), _Present) for guest in guests))
    return [row for rows in answers for row in rows]


def _as_it_is(sampled: Guest, present: _Present) -> Guest:
    # A node's own CPU figure is no better than the sample's: it is 0 when a worker is first asked for it.
    is_same_run = sampled.status == "running" and _has_run_since(sampled, present.uptime)
    return replace(
        sampled,
        name=present.name,
        status=present.qmpstatus or present.status,
        template=present.template,
        cpu=0 if present.status == "stopped" else sampled.cpu if is_same_run else None,
        maxcpu=present.cpus,
        mem=present.mem,
        memhost=present.memhost,
        maxmem=present.maxmem,
        disk=present.disk,
        maxdisk=present.maxdisk,
        uptime=present.uptime,
    )


def _has_run_since(sampled: Guest, uptime: float | None) -> bool:
    return (uptime or 0) >= (sampled.uptime or 0)


def _agree(sampled: Guest, present: Guest) -> bool:
    def facts(guest: Guest) -> tuple[object, ...]:
        return guest.name, guest.status, guest.is_template, guest.maxcpu, guest.maxmem, guest.maxdisk

    return facts(sampled) == facts(present) and _has_run_since(sampled, present.uptime)
