"""What a step asks of HA, if its guest is under HA."""

from typing import Literal, NamedTuple

from pve_steward.gate.plan import Step
from pve_steward.pve.guests.endpoints.lifecycle import CREATIONS
from pve_steward.pve.guests.endpoints.power import SHUTDOWN, START, STOP
from pve_steward.pve.ha import endpoints as ha
from pve_steward.pve.migration.endpoints import MIGRATIONS
from pve_steward.pve.review.endpoint import endpoint_of, path_values
from pve_steward.pve.review.reach import guest_ids
from pve_steward.pve.snapshots.endpoints import ROLLBACK
from pve_steward.wire.properties import is_set

Kind = Literal["start", "stop", "move", "set_state"]


class HaRequest(NamedTuple):
    vmid: int
    kind: Kind
    """A stop and a move are commands, which HA may drop. The others are written to its config, and stay."""
    target: str = ""


def ha_request_in(step: Step) -> HaRequest | None:
    endpoint, params = endpoint_of(step), step.params
    kind: Kind
    if endpoint is START or (endpoint in (ROLLBACK, *CREATIONS) and is_set(params.get("start"))):
        kind = "start"
    elif endpoint in (SHUTDOWN, STOP):
        kind = "stop"
    elif endpoint in (*MIGRATIONS, ha.MIGRATE, ha.RELOCATE):
        kind = "move"
    elif endpoint is ha.ADD_RESOURCE or (endpoint is ha.EDIT_RESOURCE and "state" in params):
        kind = "set_state"
    else:
        return None
    named = path_values(step.method, step.path) | params
    target = str(params.get("target", params.get("node"))) if kind == "move" else ""
    vmids = guest_ids(named.get("sid", named.get("vmid")))
    return HaRequest(min(vmids), kind, target) if vmids else None
