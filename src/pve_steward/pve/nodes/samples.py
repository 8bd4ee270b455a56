"""A node's load as its statistics service samples it.

The status call's own CPU and I/O wait cover the time since that worker was last asked. So they are 0 at first, and
later an average over hours or days.
"""

from msgspec import Struct

from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.wire.numbers import Amount
from pve_steward.wire.reader import Reader

RECENT_SAMPLES = 5


class Sample(Struct, gc=False):
    """One minute. The newest is often still empty."""

    time: Amount = 0
    iowait: Amount | None = None
    arcsize: Amount | None = None


async def read_recent_samples(api: Reader, node: Node) -> list[Sample]:
    """Newest first. The call holds one of a node's workers."""
    samples = await api.rows(node.path("rrddata"), Sample, {"timeframe": "hour", "cf": "AVERAGE"})
    return sorted(samples, key=lambda sample: -sample.time)[:RECENT_SAMPLES]


async def read_iowait(cluster: Cluster, node: Node) -> float | None:
    samples = await cluster.warnings.attempt("the I/O wait", read_recent_samples(cluster.api, node), node.node)
    return next((sample.iowait for sample in samples or () if sample.iowait is not None), None)
