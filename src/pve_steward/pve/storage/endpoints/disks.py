"""A node's physical disks, and the pools made of them."""

from pve_steward.pve.review.endpoint import Endpoint, LossCheck, Shows
from pve_steward.pve.review.loss import MAY_DESTROY_VOLUMES, Harm, Loss
from pve_steward.pve.storage import losses

DISKS = Endpoint(["GET /nodes/{node}/disks/list", "GET /nodes/{node}/disks/smart"], shows=Shows.ONLY_WHAT_IS_ASKED)
CREATE_POOL = Endpoint(
    [
        "POST /nodes/{node}/disks/directory",
        "POST /nodes/{node}/disks/lvm",
        "POST /nodes/{node}/disks/lvmthin",
        "POST /nodes/{node}/disks/zfs",
    ],
    starts_task=True,
)
DESTROY_POOL = Endpoint(
    [
        "DELETE /nodes/{node}/disks/directory/{name}",
        "DELETE /nodes/{node}/disks/lvm/{name}",
        "DELETE /nodes/{node}/disks/lvmthin/{name}",
        "DELETE /nodes/{node}/disks/zfs/{name}",
    ],
    losses=[LossCheck(losses.pool_destruction, MAY_DESTROY_VOLUMES)],
    starts_task=True,
    listing_is_reliable=False,
)
INITIALISE = Endpoint(["POST /nodes/{node}/disks/initgpt"], starts_task=True)
WIPE = Endpoint(
    ["PUT /nodes/{node}/disks/wipedisk"],
    losses=[LossCheck(losses.disk_wipe, Loss(Harm.DATA, "wipes a disk and the data on it"))],
    starts_task=True,
)
