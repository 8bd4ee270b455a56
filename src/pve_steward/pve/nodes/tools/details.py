"""One node in detail, or some aspects of all of them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pve_steward.errors import some
from pve_steward.pve.access.sight import BRIDGES
from pve_steward.pve.ha.decisions import nodes_in_maintenance
from pve_steward.pve.health.settings import HealthSettings
from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.nodes import reads as nodes
from pve_steward.pve.nodes.reads import NetworkInterface, NodeStatus, PhysicalDisk
from pve_steward.pve.nodes.samples import read_iowait
from pve_steward.pve.nodes.zfs_cache import read_zfs_caches
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Result, Table
from pve_steward.units import days, gib, percent, utc

Section = Literal["network", "disks", "services", "updates", "certificates", "time"]

STATUS: Columns[NodeStatus] = {
    "version": lambda status: status.version,
    "kernel": lambda status: status.kernel,
    "uptime_days": lambda status: days(status.uptime),
    "cpu": lambda status: status.cpuinfo.model,
    "cores": lambda status: status.cpuinfo.cpus,
    "cpu_pct": lambda status: percent(status.sampled_cpu),
    "iowait_pct": lambda status: percent(status.sampled_iowait, digits=1),
    "load": lambda status: next(iter(status.loadavg), None),
    "mem_gib": lambda status: gib(status.memory.total),
    "mem_pct": lambda status: percent(status.memory.used, status.memory.total),
    "of_which_zfs_cache_pct": lambda status: percent(status.zfs_cache or None, status.memory.total),
    "swap_pct": lambda status: percent(status.swap.used, status.swap.total),
    "root_pct": lambda status: percent(status.rootfs.used, status.rootfs.total),
}
NETWORK: Columns[NetworkInterface] = {
    "name": lambda row: row.iface,
    "type": lambda row: row.type + (", vlan-aware" if row.bridge_vlan_aware else ""),
    "active": lambda row: row.active,
    "address": lambda row: " ".join(filter(None, (row.cidr, row.cidr6))) or None,
    "gateway": lambda row: row.gateway,
    "ports": lambda row: row.bridge_ports or row.slaves,
}
DISKS: Columns[PhysicalDisk] = {
    "device": lambda disk: disk.devpath,
    "model": lambda disk: disk.model,
    "type": lambda disk: disk.type,
    "size_gib": lambda disk: gib(disk.size),
    "health": lambda disk: disk.health,
    "life_left_pct": lambda disk: percent(disk.life_left_pct, 100),
    "used_for": lambda disk: disk.used,
}
SERVICES: Columns[list[nodes.Service]] = {
    "running": lambda services: sum(service.state == "running" for service in services),
    "not_running": lambda services: [
        f"{service.name} ({service.active_state or service.state}, {service.unit_state})"
        for service in services
        if service.state != "running" and service.unit_state != "not-found"
    ],
}
UPDATES: Columns[list[nodes.Update]] = {
    "count": len,
    "packages": lambda updates: some((f"{update.package} {update.version}" for update in updates), 25),
}
CERTIFICATES: Columns[nodes.Certificate] = {
    "file": lambda certificate: certificate.filename,
    "expires": lambda certificate: utc(certificate.notafter),
    "issuer": lambda certificate: certificate.issuer,
    "fingerprint": lambda certificate: certificate.fingerprint,
}
TIME: Columns[tuple[nodes.Clock, float]] = {
    "time": lambda row: utc(row[0].time),
    "zone": lambda row: row[0].timezone,
    "ahead_seconds": lambda row: round(row[0].time + 0.5 - row[1]),
}


class NodeDetails(Result):
    status: Table | None = None
    network: Table | None = None
    disks: Table | None = None
    services: Table | None = None
    updates: Table | None = None
    certificates: Table | None = None
    time: Table | None = None


@tool("cluster", "Get node details")
async def get_node(
    cluster: Cluster,
    *,
    node: Annotated[str, about("Default all")] | None = None,
    include: Annotated[list[Section], about("Instead of the status")] | None = None,
) -> NodeDetails:
    """A node's version and load, or its network, disk wear, services, pending updates, certificates or clock."""
    inventory, api = await cluster.inventory(), cluster.api
    chosen = [inventory.node(node)] if node else inventory.nodes
    for name in sorted(nodes_in_maintenance(inventory) & {each.node for each in chosen}):
        cluster.warnings.add(f"{name} is in maintenance: HA keeps its guests off it.")

    async def one(read: Awaitable[Any]) -> list[Any]:
        return [await read]

    async def status(node: Node) -> NodeStatus:
        found, caches, iowait = await asyncio.gather(
            nodes.read_node_status(api, node), read_zfs_caches(cluster, [node]), read_iowait(cluster, node)
        )
        found.zfs_cache, found.sampled_cpu, found.sampled_iowait = caches.get(node.node), node.cpu, iowait
        return found

    async def network(node: Node) -> list[NetworkInterface]:
        answer, _ = await asyncio.gather(
            api.envelope(node.path("network"), list[NetworkInterface]), cluster.warn_if_hidden(BRIDGES)
        )
        if answer.changes:
            cluster.warnings.add(
                f"{node.node} has network changes that are staged but not applied; they are shown as if applied."
            )
        return sorted(answer.data, key=lambda row: row.iface)

    async def disks(node: Node) -> list[PhysicalDisk]:
        found = await nodes.read_disks(api, node)
        least = HealthSettings(cluster.settings.health).limits.disk_life_left_pct
        for disk in found:
            if disk.life_left_pct is not None and disk.life_left_pct < least:
                cluster.warnings.add(
                    f"{disk.devpath} on {node.node} is worn: replace it soon, although SMART may still pass."
                )
        return found

    async def clock(node: Node) -> list[tuple[nodes.Clock, float]]:
        return [(await nodes.read_clock(api, node), time.time())]

    sections: dict[str, tuple[Callable[[Node], Awaitable[list[Any]]], Columns[Any]]] = {
        "status": (lambda node: one(status(node)), STATUS),
        "network": (network, NETWORK),
        "disks": (disks, DISKS),
        "services": (lambda node: one(nodes.read_services(api, node)), SERVICES),
        "updates": (lambda node: one(nodes.read_updates(api, node)), UPDATES),
        "certificates": (lambda node: nodes.read_certificates(api, node), CERTIFICATES),
        "time": (clock, TIME),
    }

    async def section(name: str) -> Table:
        read, columns = sections[name]
        found = await cluster.survey(f"the {name}", chosen, read)
        rows = [[node.node, *(cell(item) for cell in columns.values())] for node, items in found for item in items]
        return Table(["node", *columns], rows)

    names: list[str] = [*dict.fromkeys(include)] if include else ["status"]
    return NodeDetails(**dict(zip(names, await asyncio.gather(*map(section, names)), strict=True)))
