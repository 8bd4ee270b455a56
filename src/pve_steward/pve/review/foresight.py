"""Lets a script's later call be drafted on what the earlier ones will leave, or refuses it where nobody can tell."""

from collections.abc import Iterable

from pve_steward.errors import StewardError, some
from pve_steward.gate.plan import Plan, Step
from pve_steward.pve.client.options import merge_option
from pve_steward.pve.client.paths import GUEST_PATH, subject_of_step
from pve_steward.pve.guests.endpoints.config import CONFIG_EDITS, RESIZE
from pve_steward.pve.guests.endpoints.lifecycle import DELETE
from pve_steward.pve.guests.reads.guest import read_config
from pve_steward.pve.inventory.drafting import Foresight
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.risk import effect_of
from pve_steward.wire.properties import split_list

RUNNING = {"status": "running", "qmpstatus": "running", "lock": None}
STOPPED = {"status": "stopped", "qmpstatus": "stopped"}
STATUS_AFTER: dict[str, dict[str, str | None]] = {
    "start": RUNNING,
    "resume": RUNNING,
    "shutdown": {**STOPPED},
    "stop": {**STOPPED},
    "pause": RUNNING | {"qmpstatus": "paused"},
    "hibernate": {**STOPPED, "lock": "suspended"},
}
NOT_SETTINGS = ("digest", "delete", "revert", "force", "background_delay", "skiplock")


async def foresee(cluster: Cluster, steps: Iterable[Step]) -> None:
    """Notes what these steps will leave, for the drafts that follow in this view."""
    foresight, whole = cluster.drafting.foresight, (await cluster.scoped()).whole
    for step in steps:
        found = GUEST_PATH.match(step.path)
        if found is None:
            foresight.unsettled |= _changed_indirectly(step, foresight, whole)
        elif guest := whole.by_id.get(int(found["vmid"])):
            await _foresee_on(guest, step, cluster)


async def _foresee_on(guest: Guest, step: Step, cluster: Cluster) -> None:
    foresight, action = cluster.drafting.foresight, effect_of(step.method, step.path, step.params).action
    endpoint = endpoint_of(step)
    config = foresight.values.setdefault(guest.path("config"), {})
    if action == "migrate" or endpoint is DELETE:
        # The guards are about each guest that moves, those that HA takes along included.
        along = (GUEST_PATH.match(fact.path) for fact in step.guards)
        foresight.gone |= {guest.vmid, *(int(found["vmid"]) for found in along if found and action == "migrate")}
    elif action in STATUS_AFTER:
        foresight.values[guest.path("status", "current")] = STATUS_AFTER[action]
    elif endpoint in CONFIG_EDITS:
        config |= {key: value for key, value in step.params.items() if key not in NOT_SETTINGS}
        config |= dict.fromkeys(split_list(step.params.get("delete")))
    elif endpoint is RESIZE and not str(step.params.get("size")).startswith("+"):
        key = str(step.params.get("disk"))
        if disk := config.get(key) or (await read_config(cluster.api, guest)).get(key):
            config[key] = merge_option(key, disk, {"size": step.params.get("size")})
    elif action in ("rollback", "configure"):
        foresight.unsettled.add(guest.vmid)


def _changed_indirectly(step: Step, foresight: Foresight, whole: Inventory) -> set[int]:
    """By an overwrite, by HA, or with their node. A guest that the script has shut down is taken to stay so."""
    unsettles = endpoint_of(step).unsettles
    running = (guest for guest in whole.guests if foresight.status_of(guest) != "stopped")
    return unsettles(step, running) if unsettles else set()


async def check_foreseeable(cluster: Cluster, draft: Plan) -> None:
    """A call that finds nothing to do for a guest may be wrong about that, and would be lost without a word."""
    foresight = cluster.drafting.foresight
    left_alone = cluster.drafting.selected - {
        int(subject_of_step(step)) for step in draft.steps if subject_of_step(step).isdecimal()
    }
    if gone := cluster.drafting.selected & foresight.gone:
        raise await _conflict(cluster, "moves or deletes", gone)
    if unsettled := left_alone & foresight.unsettled:
        raise await _conflict(cluster, "may change the state or settings of", unsettled)


async def _conflict(cluster: Cluster, does: str, vmids: set[int]) -> StewardError:
    known = (await cluster.inventory()).by_id
    labels = some((known[vmid].label for vmid in sorted(vmids)), 20)
    return StewardError(
        "script_conflict",
        f"Refused: an earlier call {does} {labels}, so this one cannot be planned yet.",
        "Put this call first, or run the earlier calls and then plan the rest.",
    )
