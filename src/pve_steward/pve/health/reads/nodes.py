"""Reads the evidence on nodes: load, clocks, services, certificates, updates, disks and pools."""

import asyncio
import time

from pve_steward.errors import StewardError
from pve_steward.pve.health.evidence import ClockOffset, ThinPool
from pve_steward.pve.health.reads.reading import Reading
from pve_steward.pve.inventory.reads import Inventory, Node
from pve_steward.pve.nodes import reads
from pve_steward.pve.nodes.samples import read_iowait
from pve_steward.pve.nodes.zfs_cache import read_zfs_caches
from pve_steward.wire.reader import Reader

NO_ZFS = ("zfsutils-linux not installed", "zpool list")
"""The second is in the error of a node that has the tools, but not the kernel's module."""


async def load(reading: Reading) -> None:
    """Of every node, or of the guest's alone."""
    inventory = await reading.probe.inventory()
    chosen = [node for node in inventory.nodes if not reading.only or node.node == reading.only.node]
    await asyncio.gather(
        reading.each("statuses", "status", chosen, lambda node: _read_status(reading, node)),
        reading.one("zfs_caches", "ZFS's cache", lambda: read_zfs_caches(reading.probe, chosen)),
    )


async def _read_status(reading: Reading, node: Node) -> reads.NodeStatus:
    status = await reads.read_node_status(reading.api, node)
    # Whatever waits for I/O counts as load. So a node with little load is spared the call, which holds a worker.
    load_pct = 100 * max(status.loadavg, default=0) / (status.cpuinfo.cpus or 1)
    if load_pct > reading.settings.limits.iowait_pct:
        status.sampled_iowait = await read_iowait(reading.probe, node)
    return status


async def system(reading: Reading) -> None:
    every, api = (await reading.probe.inventory()).nodes, reading.api

    async def updates(node: Node) -> list[reads.Update]:
        granted = await reading.rights()
        if granted and granted.has(f"/nodes/{node.node}", "Sys.Modify"):
            return await reads.read_updates(api, node)
        return await reads.read_proxmox_updates(api, node)

    await asyncio.gather(
        reading.each("clocks", "clock", every, lambda node: _read_clock_offset(api, node), "clock_drift"),
        reading.each("services", "services", every, lambda node: reads.read_services(api, node), "service_down"),
        reading.each(
            "certificates", "certificates", every, lambda n: reads.read_certificates(api, n), "certificate_expiring"
        ),
        reading.each("updates", "updates", every, updates, "updates_pending"),
    )


async def _read_clock_offset(api: Reader, node: Node) -> ClockOffset:
    before = time.time()
    clock = await reads.read_clock(api, node)
    half = (time.time() - before) / 2
    # Proxmox cuts off the fraction of its second.
    return ClockOffset(clock.time + 0.5 - (before + half), half + 0.5)


async def disks(reading: Reading) -> None:
    inventory, api = await reading.probe.inventory(), reading.api
    every = inventory.nodes
    await asyncio.gather(
        reading.each("disks", "disks", every, lambda node: reads.read_disks(api, node), "disk_failing", "disk_worn"),
        reading.each("zfs_pools", "ZFS", every, lambda node: _read_zfs(reading, inventory, node), "zfs_unhealthy"),
        reading.each(
            "thin_pools",
            "thin pools",
            [node for node in every if _has_storage(inventory, node, "lvmthin")],
            lambda node: api.rows(node.path("disks", "lvmthin"), ThinPool),
            "thin_metadata_full",
        ),
    )


async def _read_zfs(reading: Reading, inventory: Inventory, node: Node) -> list[reads.ZfsPool]:
    try:
        pools = await reading.api.rows(node.path("disks", "zfs"), reads.ZfsPool)
    except StewardError as error:
        if any(sign in error.message for sign in NO_ZFS) and not _has_storage(inventory, node, "zfspool"):
            return []
        raise
    for pool in pools:
        read = reading.api.get(node.path("disks", "zfs", pool.name), reads.ZfsStatus)
        if status := await reading.probe.warnings.attempt("ZFS", read, node.node):
            reading.found.setdefault("zfs_statuses", []).append((node, status))
    return pools


def _has_storage(inventory: Inventory, node: Node, plugin: str) -> bool:
    return any(storage.node == node.node and storage.plugintype == plugin for storage in inventory.storages)
