"""The bridges that each node offers a guest."""

from collections.abc import Iterable

from pve_steward.pve.guests.decisions.placement import Bridges
from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.nodes.reads import NetworkInterface


async def read_bridges(cluster: Cluster, nodes: Iterable[Node]) -> Bridges:
    async def read(node: Node) -> list[str]:
        rows = await cluster.api.rows(node.path("network"), NetworkInterface, {"type": "any_bridge"})
        return [row.iface for row in sorted(rows, key=lambda row: (not row.gateway, row.iface != "vmbr0", row.iface))]

    return {node.node: names for node, names in await cluster.survey("the bridges", nodes, read)}
