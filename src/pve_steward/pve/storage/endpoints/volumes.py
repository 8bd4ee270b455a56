"""A node's storages, and the volumes on them."""

from pve_steward.pve.review.endpoint import Effect, Endpoint, LossCheck, Params, Privilege, Shows
from pve_steward.pve.review.loss import Harm, Loss
from pve_steward.pve.storage import losses
from pve_steward.pve.storage.reach import of_the_owner, of_the_volume
from pve_steward.wire.properties import is_on


def _edit(params: Params) -> Effect:
    if params.keys() <= {"notes"}:
        return Effect("safe", "configure")
    return Effect("disruptive" if is_on(params.get("protected")) else "destructive", "configure")


STORAGES = Endpoint(["GET /nodes/{node}/storage"], shows=Shows.ROWS, target_is_node=True, tool="list_storage")
STATUS = Endpoint(["GET /nodes/{node}/storage/{storage}/status"], shows=Shows.ONLY_WHAT_IS_ASKED, tool="list_storage")
LIST = Endpoint(["GET /nodes/{node}/storage/{storage}/content"], shows=Shows.ROWS, tool="list_volumes")
DETAILS = Endpoint(
    [
        "GET /nodes/{node}/storage/{storage}",
        "GET /nodes/{node}/storage/{storage}/content/{volume}",
        "GET /nodes/{node}/storage/{storage}/import-metadata",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)

ALLOCATE = Endpoint(["POST /nodes/{node}/storage/{storage}/content"], reach=of_the_owner)
COPY = Endpoint(["POST /nodes/{node}/storage/{storage}/content/{volume}"], starts_task=True)
EDIT = Endpoint(
    ["PUT /nodes/{node}/storage/{storage}/content/{volume}"],
    effect=_edit,
    reach=of_the_volume,
    notes_field="notes",
)
DELETE = Endpoint(
    ["DELETE /nodes/{node}/storage/{storage}/content/{volume}"],
    effect=Effect("destructive", "delete"),
    reach=of_the_volume,
    privilege=Privilege("/storage/{storage}", ["Datastore.Allocate", "Datastore.AllocateSpace"]),
    losses=[LossCheck(losses.volume_deletion, Loss(Harm.DATA, "destroys a volume of a guest"))],
    starts_task=True,
    tool="delete_volumes",
)
