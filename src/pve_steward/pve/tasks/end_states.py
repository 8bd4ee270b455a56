"""Proxmox answers a request to stop a task alike, whether the task runs or ended long ago."""

from pve_steward.errors import StewardError
from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.client.tasks import Task, Upid, parse_upid, read_verdict
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review.endpoint import path_values

ENDING_SECONDS = 10


def task_ended(upid: Upid) -> EndState:
    return EndState([Fact("the task has ended", upid.path("status"), {"status": "stopped"})], patience=ENDING_SECONDS)


async def until_ended(cluster: Cluster, step: Step) -> EndState | None:
    """For a raw request. The gate refuses one for a task that the scope hides, so nothing is told of that here."""
    upid = parse_upid(path_values(step.method, step.path)["upid"])
    if upid is None:
        return None
    is_visible = (await cluster.scoped()).allows_id(Task(upid.text, id=upid.id).vmid)
    if is_visible and await read_verdict(cluster.api, upid):
        raise StewardError("wrong_state", "The task has already ended.", "get_job shows how.", "no")
    return task_ended(upid)
