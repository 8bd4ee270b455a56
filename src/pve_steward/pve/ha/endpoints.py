"""High availability: its resources, their placement, and its state."""

from collections.abc import Iterable

from pve_steward.config.settings import Action
from pve_steward.gate.plan import Step
from pve_steward.pve.guests.losses import power
from pve_steward.pve.ha.reach import guests_of_group, guests_of_rule
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.migration.end_states import until_moved
from pve_steward.pve.review.endpoint import Effect, Endpoint, LossCheck, Params, Shows, path_values
from pve_steward.pve.review.loss import MAY_STOP_GUESTS
from pve_steward.pve.review.reach import Asked, Reach, guest_ids, moves_to
from pve_steward.pve.review.shared_settings import everyone, shared
from pve_steward.wire.properties import split_list

ACTION_OF_STATE: dict[str, Action] = {"started": "start", "enabled": "start", "stopped": "stop", "disabled": "stop"}
DISRUPTIVE = Effect("disruptive", "other")
MAY_MOVE_GUESTS = LossCheck(power.ha_placement, MAY_STOP_GUESTS)


def _requested_state(params: Params) -> Effect:
    """Without a state, a resource is started."""
    state = "started" if "state" in split_list(params.get("delete")) else str(params.get("state"))
    return Effect("disruptive", ACTION_OF_STATE.get(state, "configure"))


async def _the_resource(reach: Reach, asked: Asked) -> None:
    reach.others |= guest_ids(asked.in_path.get("sid") or asked.params.get("sid"))
    moves_to(reach, asked.params.get("node"))
    # A group may take the guest to a node that `allow` hides.
    reach.opaque |= "group" in asked.params and asked.scoped.scope.hides_anything


def _its_guest(step: Step, running: Iterable[Guest]) -> set[int]:
    return guest_ids(step.params.get("sid") or path_values(step.method, step.path).get("sid"))


INDEX = Endpoint(["GET /cluster/ha", "GET /cluster/ha/status"], shows=Shows.ONLY_WHAT_IS_ASKED)
READ = Endpoint(
    [
        "GET /cluster/ha/groups",
        "GET /cluster/ha/groups/{group}",
        "GET /cluster/ha/resources",
        "GET /cluster/ha/rules",
        "GET /cluster/ha/rules/{rule}",
        "GET /cluster/ha/status/current",
    ],
    shows=Shows.ROWS,
)
READ_RESOURCE = Endpoint(["GET /cluster/ha/resources/{sid}"], shows=Shows.ROWS, guest_placeholder="sid")

ADD_RESOURCE = Endpoint(
    ["POST /cluster/ha/resources"],
    effect=lambda params: _requested_state({"state": "started", **params}),
    reach=_the_resource,
    unsettles=_its_guest,
    losses=[LossCheck(power.ha_state, MAY_STOP_GUESTS)],
)
EDIT_RESOURCE = Endpoint(
    ["PUT /cluster/ha/resources/{sid}"],
    effect=_requested_state,
    reach=_the_resource,
    unsettles=_its_guest,
    losses=[LossCheck(power.ha_state, MAY_STOP_GUESTS)],
)
REMOVE_RESOURCE = Endpoint(
    ["DELETE /cluster/ha/resources/{sid}"],
    effect=Effect("disruptive", "configure"),
    reach=_the_resource,
    unsettles=_its_guest,
)
MIGRATE = Endpoint(
    ["POST /cluster/ha/resources/{sid}/migrate"],
    effect=Effect("disruptive", "migrate"),
    reach=_the_resource,
    migrates_live=lambda params: True,
    unsettles=_its_guest,
    losses=[LossCheck(power.ha_move, MAY_STOP_GUESTS)],
    end_state=until_moved,
)
RELOCATE = Endpoint(
    ["POST /cluster/ha/resources/{sid}/relocate"],
    effect=Effect("disruptive", "migrate"),
    reach=_the_resource,
    unsettles=_its_guest,
    losses=[LossCheck(power.ha_move, MAY_STOP_GUESTS)],
    end_state=until_moved,
)

SET_RULE = Endpoint(
    ["POST /cluster/ha/rules", "PUT /cluster/ha/rules/{rule}"],
    effect=DISRUPTIVE,
    reach=shared(guests_of_rule),
    losses=[MAY_MOVE_GUESTS],
)
DELETE_RULE = Endpoint(["DELETE /cluster/ha/rules/{rule}"], effect=DISRUPTIVE, reach=shared(guests_of_rule))
SET_GROUP = Endpoint(
    ["POST /cluster/ha/groups", "PUT /cluster/ha/groups/{group}"],
    effect=DISRUPTIVE,
    reach=shared(guests_of_group),
    losses=[MAY_MOVE_GUESTS],
)
DELETE_GROUP = Endpoint(["DELETE /cluster/ha/groups/{group}"], effect=DISRUPTIVE, reach=shared(guests_of_group))

# Fencing resets a whole node, so it also reaches the guests that HA does not manage.
ARM = Endpoint(["POST /cluster/ha/status/arm-ha"], effect=DISRUPTIVE, reach=shared(everyone))
DISARM = Endpoint(["POST /cluster/ha/status/disarm-ha"], reach=shared(everyone))
