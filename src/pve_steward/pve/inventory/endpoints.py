"""What the cluster holds, and its pools."""

from pve_steward.pve.review.endpoint import Effect, Endpoint, Shows, usually
from pve_steward.pve.review.reach import Asked, Reach, guest_ids, only_what_it_names
from pve_steward.wire.properties import is_set


async def _its_members(reach: Reach, asked: Asked) -> None:
    params = asked.params
    reach.others |= guest_ids(params.get("vms"))
    pool = asked.in_path.get("poolid") or str(params.get("poolid"))
    reach.changes["pool"] = None if is_set(params.get("delete")) else pool


RESOURCES = Endpoint(["GET /cluster/resources"], shows=Shows.ROWS, tool="describe_cluster")
NEXT_ID = Endpoint(["GET /cluster/nextid"], shows=Shows.ONLY_WHAT_IS_ASKED, tool="describe_cluster")
TRAFFIC = Endpoint(["GET /nodes/{node}/netstat"], shows=Shows.ROWS)

POOLS = Endpoint(["GET /pools", "GET /pools/{poolid}"], shows=Shows.ROWS)
CREATE_POOL = Endpoint(["POST /pools"], effect=Effect("disruptive", "other"), reach=only_what_it_names)
EDIT_POOL = Endpoint(
    ["PUT /pools", "PUT /pools/{poolid}"],
    effect=usually("disruptive", "other", harmless=["poolid", "comment"]),
    reach=_its_members,
)
