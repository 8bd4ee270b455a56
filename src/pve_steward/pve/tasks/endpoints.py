"""Proxmox's tasks."""

import re

from pve_steward.pve.client.tasks import parse_upid
from pve_steward.pve.review.endpoint import Effect, Endpoint, Shows
from pve_steward.pve.review.reach import Asked, Reach
from pve_steward.pve.tasks.end_states import until_ended


async def _its_guest(reach: Reach, asked: Asked) -> None:
    upid = parse_upid(asked.in_path["upid"])
    number = upid.id.partition("@")[0] if upid else ""
    reach.others.add(int(number) if re.fullmatch("[0-9]{1,9}", number) else None)


LIST = Endpoint(["GET /cluster/tasks", "GET /nodes/{node}/tasks"], shows=Shows.ROWS, tool="list_jobs")
STATUS = Endpoint(
    ["GET /nodes/{node}/tasks/{upid}", "GET /nodes/{node}/tasks/{upid}/status"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
LOG = Endpoint(["GET /nodes/{node}/tasks/{upid}/log"], shows=Shows.ONLY_WHAT_IS_ASKED, has_raw_bytes=True)
STOP = Endpoint(
    ["DELETE /nodes/{node}/tasks/{upid}"],
    effect=Effect("disruptive", "other"),
    reach=_its_guest,
    listing_is_reliable=False,
    end_state=until_ended,
)
