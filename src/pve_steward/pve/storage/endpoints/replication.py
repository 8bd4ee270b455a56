"""Jobs that replicate a guest's disks to another node. A job's ID begins with its guest's."""

from typing import Any

from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Shows, usually
from pve_steward.pve.review.loss import MAY_DESTROY_DISKS
from pve_steward.pve.review.reach import Asked, Reach, guest_ids
from pve_steward.pve.storage import losses
from pve_steward.wire.properties import is_on, split_list


async def _its_guest(reach: Reach, asked: Asked) -> None:
    reach.others |= guest_ids(asked.in_path.get("id") or asked.params.get("id"))
    reach.nodes.update(split_list(asked.params.get("target")))


def _job_is_about(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"vmid": row.get("id", "?")}


SCHEDULING = usually(
    "disruptive", "configure", harmless=["id", "type", "target", "schedule", "rate", "comment", "digest", "disable"]
)
MAY_DESTROY_REPLICA = [LossCheck(losses.replica_removal, MAY_DESTROY_DISKS)]

JOBS = Endpoint(
    ["GET /cluster/replication", "GET /cluster/replication/{id}", "GET /nodes/{node}/replication"],
    shows=Shows.ROWS,
    row_is_about=_job_is_about,
    guest_placeholder="id",
)
STATUS = Endpoint(
    ["GET /nodes/{node}/replication/{id}", "GET /nodes/{node}/replication/{id}/status"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    guest_placeholder="id",
)
LOG = Endpoint(
    ["GET /nodes/{node}/replication/{id}/log"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    guest_placeholder="id",
    has_raw_bytes=True,
)

CREATE = Endpoint(
    ["POST /cluster/replication"],
    effect=SCHEDULING,
    reach=_its_guest,
    target_is_node=True,
    listing_is_reliable=False,
)
EDIT = Endpoint(["PUT /cluster/replication/{id}"], effect=SCHEDULING, reach=_its_guest, losses=MAY_DESTROY_REPLICA)
DELETE = Endpoint(
    ["DELETE /cluster/replication/{id}"],
    reach=_its_guest,
    caveats=[Caveat("The replica goes too unless keep=1.", when=lambda params: not is_on(params.get("keep")))],
    losses=MAY_DESTROY_REPLICA,
    listing_is_reliable=False,
)
RUN_NOW = Endpoint(
    ["POST /nodes/{node}/replication/{id}/schedule_now"],
    effect=Effect("disruptive", "other"),
    reach=_its_guest,
)
