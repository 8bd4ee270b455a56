"""The cluster's own tasks, from every node."""

from typing import Any, Literal

from pve_steward.errors import some
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.inventory.view import SURVEY_SECONDS, Cluster

TASKS_PER_NODE = 1000
CONSOLE_TASKS = ("vncproxy", "vncshell", "termproxy", "spiceproxy", "spiceshell")


def task_status(task: Task) -> str:
    if task.verdict is None:
        return "running"
    return "failed" if task.failed else "done"


async def read_tasks(
    cluster: Cluster,
    *,
    since: float,
    until: float | None = None,
    vmid: int | None = None,
    task_type: str | None = None,
    only: Literal["running", "failed"] | None = None,
    seconds: float = SURVEY_SECONDS,
) -> list[Task]:
    """Newest first, within the scope. A guest's tasks stay on the node where they ran, so every node is asked."""
    scoped = await cluster.scoped()
    params: dict[str, Any] = {"vmid": vmid, "typefilter": task_type, "limit": TASKS_PER_NODE}
    if only == "running":
        params["source"] = "active"
    else:
        params |= {"source": "all", "since": max(int(since), 0), "errors": 1 if only else None}
        params["until"] = None if until is None else int(until)

    async def read(node: Node) -> list[Task]:
        rows = await cluster.api.rows(node.path("tasks"), Task, params)
        if len(rows) >= TASKS_PER_NODE:
            cluster.warnings.add(
                f"Only the newest {TASKS_PER_NODE} tasks of {node.node} were read. Look back less far."
            )
        return rows

    nodes = [node for node in scoped.visible.nodes if not node.is_down]
    tasks = {task.upid: task for _, rows in await cluster.survey("the tasks", nodes, read, seconds) for task in rows}
    # A node without figures is the sign that Sys.Audit may be lacking, which silently hides other users' tasks.
    bare = [node.node for node in nodes if node.maxmem is None]
    rights = await cluster.warnings.attempt("the token's rights", cluster.rights()) if bare else None
    if rights and (blind := [name for name in bare if not rights.has(f"/nodes/{name}", "Sys.Audit")]):
        cure = grant_lines(cluster.api.principal, "/nodes", "PVEAuditor")
        cluster.warnings.add(f"On {some(blind)} this token sees only its own tasks. To see all: {cure}")
    wanted = (task for task in tasks.values() if scoped.allows_id(task.vmid) and only in (None, task_status(task)))
    return sorted(wanted, key=lambda task: -task.starttime)
