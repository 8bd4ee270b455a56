"""ZFS's cache (the ARC). A node counts it as used memory, although ZFS gives it back when guests need it."""

from collections.abc import Iterable

from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.nodes.samples import read_recent_samples

ASKED_ABOVE = 0.5


async def read_zfs_caches(cluster: Cluster, nodes: Iterable[Node]) -> dict[str, float]:
    """Bytes by node. Only a node's history has the figure, and only from version 9.

    That call holds one of the node's workers, so it goes only to nodes whose memory is over half used.
    """

    async def read(node: Node) -> float | None:
        recent = await read_recent_samples(cluster.api, node)
        return next((sample.arcsize for sample in recent if sample.arcsize is not None), None)

    crowded = [
        node for node in nodes if node.maxmem and (node.mem or 0) > ASKED_ABOVE * node.maxmem and not node.is_down
    ]
    found = await cluster.survey("the size of ZFS's cache", crowded, read)
    # The cache may have shrunk since its last sample.
    return {node.node: min(max(size, 0), node.mem or 0) for node, size in found if size is not None}
