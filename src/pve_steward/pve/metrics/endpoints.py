"""Figures over time, and the servers that they are sent to."""

from pve_steward.pve.review.endpoint import Endpoint, Shows

HISTORY = Endpoint(
    [
        "GET /nodes/{node}/qemu/{vmid}/rrd",
        "GET /nodes/{node}/lxc/{vmid}/rrd",
        "GET /nodes/{node}/qemu/{vmid}/rrddata",
        "GET /nodes/{node}/lxc/{vmid}/rrddata",
        "GET /nodes/{node}/rrd",
        "GET /nodes/{node}/rrddata",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    tool="get_metrics",
)
STORAGE_HISTORY = Endpoint(
    ["GET /nodes/{node}/storage/{storage}/rrd", "GET /nodes/{node}/storage/{storage}/rrddata"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
SERVERS = Endpoint(
    ["GET /cluster/metrics", "GET /cluster/metrics/server", "GET /cluster/metrics/server/{id}"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
