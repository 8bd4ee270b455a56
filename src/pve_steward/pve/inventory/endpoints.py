"""What the cluster holds, and its pools."""

from pve_steward.pve.review.endpoint import Effect, Endpoint, Shows, usually
from pve_steward.pve.review.reach import Asked, Reach, guest_ids, only_what_it_names
from pve_steward.pve.review.shared_settings import SharedWrite, shared
from pve_steward.pve.storage.definition_reach import guests_using_storage
from pve_steward.wire.properties import is_set, split_list


async def _guests_on_its_storages(write: SharedWrite) -> set[int]:
    guests: set[int] = set()
    for name in split_list(write.values["storage"]):
        guests |= await guests_using_storage(write, name)
    return guests


async def _its_members(reach: Reach, asked: Asked) -> None:
    params = asked.params
    reach.others |= guest_ids(params.get("vms"))
    if "storage" in params:
        # Whoever has rights on the pool gets them on its storages, and so on the disks and backups there.
        await shared(_guests_on_its_storages)(reach, asked)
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
