"""Reading guests."""

from pve_steward.pve.review.endpoint import Endpoint, Shows

LIST = Endpoint(["GET /nodes/{node}/qemu", "GET /nodes/{node}/lxc"], shows=Shows.ROWS, tool="list_guests")
DETAILS = Endpoint(
    [
        "GET /nodes/{node}/qemu/{vmid}/config",
        "GET /nodes/{node}/lxc/{vmid}/config",
        "GET /nodes/{node}/lxc/{vmid}/interfaces",
        "GET /nodes/{node}/qemu/{vmid}/pending",
        "GET /nodes/{node}/lxc/{vmid}/pending",
        "GET /nodes/{node}/qemu/{vmid}/status/current",
        "GET /nodes/{node}/lxc/{vmid}/status/current",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    tool="get_guest",
)
INDEXES = Endpoint(
    [
        "GET /nodes/{node}/qemu/{vmid}",
        "GET /nodes/{node}/lxc/{vmid}",
        "GET /nodes/{node}/qemu/{vmid}/status",
        "GET /nodes/{node}/lxc/{vmid}/status",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
CLOUD_INIT = Endpoint(
    ["GET /nodes/{node}/qemu/{vmid}/cloudinit", "GET /nodes/{node}/qemu/{vmid}/cloudinit/dump"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
FEATURES = Endpoint(
    ["GET /nodes/{node}/qemu/{vmid}/feature", "GET /nodes/{node}/lxc/{vmid}/feature"],
    shows=Shows.OTHER_NODES,
)
