"""Finds the cluster that a job or a task belongs to, for the tools that take no `target`."""

from pve_steward.errors import StewardError, not_found
from pve_steward.pve.client.failures import NoSuchTask
from pve_steward.pve.client.tasks import Task, Upid, read_verdict
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.toolbox import Call


def cluster_view(call: Call, target: str) -> Cluster:
    view = call.toolbox.targets.view(target, call.session.caller)
    assert isinstance(view, Cluster)
    return view


async def cluster_with_task(call: Call, upid: Upid) -> tuple[Cluster, str | None]:
    """The cluster that knows this task, and its verdict so far."""
    error = not_found("task", upid.text, [], "list_jobs shows those that this token and scope may see.")
    for target in call.toolbox.targets.names_for(call.session.caller):
        cluster = cluster_view(call, target)
        try:
            scoped = await cluster.scoped()
            on_our_node = any(node.node == upid.node for node in scoped.visible.nodes)
            if on_our_node and scoped.allows_id(Task(upid.text, id=upid.id).vmid):
                return cluster, await read_verdict(cluster.api, upid)
        except NoSuchTask:
            continue
        except StewardError as failure:
            error = failure
    raise error
