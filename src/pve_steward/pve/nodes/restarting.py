"""Which guests come back when their node boots: foreseen for the plan, and read back after a reboot."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pve_steward.errors import StewardError, some
from pve_steward.gate.read_back import Finished, ReadBack, Report
from pve_steward.gate.waiting import Wait
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.health.reads.boot import STARTALL_DUE_SECONDS, read_boot_tasks, startall_of, why_not_started
from pve_steward.pve.inventory.ids import is_image
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.network.reads.bridges import read_bridges
from pve_steward.pve.nodes.reads import read_node_status
from pve_steward.pve.storage.reads.volumes import place_of
from pve_steward.wire.numbers import Whole
from pve_steward.wire.reader import recover_utf8

GUESTS_SECONDS = 900
HARMLESS_LOCKS = (None, "backup", "suspended")
"""A node lifts backup locks when it boots, and a hibernated VM resumes."""


class _File(Struct):
    volid: str


class _Listed(Struct):
    vmid: Whole
    status: str = "unknown"


async def foresee_failures(cluster: Cluster, node: Node, configs: Sequence[tuple[Guest, GuestConfig]]) -> list[str]:
    """A running guest outlives the loss of its ISO or its bridge, but does not start again without them."""
    if not configs:
        return []
    storages = {each.storage: each for each in (await cluster.scoped()).whole.storages if each.node == node.node}
    with_isos = {disk.storage for _, config in configs for disk in config.disks if is_image(disk.volume)}
    visible = (await cluster.inventory()).storages
    listable = [each for each in visible if each.node == node.node and each.storage in with_isos and each.is_available]
    rights, bridges, listings = await asyncio.gather(
        cluster.warnings.attempt("the token's rights", cluster.rights()),
        read_bridges(cluster, [node]),
        cluster.survey("the ISOs", listable, lambda s: cluster.api.rows(s.path("content"), _File, {"content": "iso"})),
    )
    isos = {each.storage: {place_of(recover_utf8(file.volid), "") for file in files} for each, files in listings}

    def obstacles(guest: Guest, config: GuestConfig) -> Iterator[str]:
        if config.lock not in HARMLESS_LOCKS:
            yield f"it is locked for {config.lock}"
        if guest.kind == "qemu" and node.maxcpu and config.total_cores > node.maxcpu:
            yield f"it has more cores than {node.node}"
        if known := bridges.get(node.node):
            yield from (f"the bridge {bridge} is missing" for bridge in sorted(config.bridges - set(known)))
        for disk in config.disks:
            if not disk.storage or disk.is_unused:
                continue
            if storage := storages.get(disk.storage):
                if node.status == "online" and not storage.is_available:
                    yield f"{disk.storage} is not available"
            elif rights and rights.has(f"/storage/{disk.storage}", "Datastore.Audit"):
                yield f"{disk.storage} is disabled or gone"
            listed = isos.get(disk.storage) if is_image(disk.volume) else None
            if listed is not None and place_of(disk.volume, "") not in listed:
                yield f"{disk.volume} does not exist"

    found = ((guest, next(obstacles(guest, config), None)) for guest, config in configs)
    return [f"{guest.label}, as {obstacle}" for guest, obstacle in found if obstacle]


class GuestsAreBack(Struct, ReadBack, tag="guests_are_back"):
    """The reboot is done whatever this finds, since a retry would only reboot the node again."""

    node: str
    vmids: list[int]

    async def read(self, finished: Finished[Cluster]) -> Report:
        cluster, wait = finished.view, Wait(GUESTS_SECONDS)
        known = (await cluster.inventory()).by_id
        guests = [known[vmid] for vmid in self.vmids if vmid in known]
        while True:
            try:
                missing, is_final = await self._read_missing(cluster, guests)
                if not missing:
                    return Report("every guest that starts at boot is running")
                if is_final or wait.is_over:
                    return Report(f"did not come back: {some(missing, 10)}; check_health(guest=…) tells more")
            except StewardError as error:
                if error.retry != "later" or wait.is_over:
                    return Report(f"whether its guests came back could not be read: {error.message}")
            await wait.pause()

    async def _read_missing(self, cluster: Cluster, guests: list[Guest]) -> tuple[list[str], bool]:
        """Those that do not run, each with the reason, and whether the node has given up starting guests."""
        api, node = cluster.api, Node(node=self.node)
        uptime = (await read_node_status(api, node)).uptime or 0
        tasks = await read_boot_tasks(api, node, time.time() - uptime)
        startall = startall_of(tasks)
        is_final = startall.verdict is not None if startall else uptime > STARTALL_DUE_SECONDS
        # Read after the tasks, so that a start that ends in between is not missed.
        lists = await asyncio.gather(*(api.rows(node.path(kind), _Listed) for kind in {each.kind for each in guests}))
        running = {row.vmid for rows in lists for row in rows if row.status == "running"}
        usual = "not started" if is_final else "the node is still starting guests, or waits for quorum"
        off = (guest for guest in guests if guest.vmid not in running)
        return [f"{guest.label} [{why_not_started(guest, tasks) or usual}]" for guest in off], is_final
