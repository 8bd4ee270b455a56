"""Listing, following and stopping tasks."""

import re
from typing import Any

from ..call import Call, Download, Reply
from ..endpoints import route
from ..errors import bad_param
from ..formats import LIMIT, START, VMID, pattern_format
from ..params import boolean, choice, integer, split_list, string
from ..tasks import Task

_UPID = re.compile(r"UPID:[a-zA-Z0-9-]+:[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:[0-9A-Fa-f]{8}:[^:\s]+:[^:\s]*:([^:\s]+):")
_RECENT_PER_NODE = 25

pattern_format("pve-task-status-type", "(?i)ok|warning|error|unknown", "invalid status '{}'")


def _owns(call: Call, starter: str) -> bool:
    return call.user in (starter, starter.partition("!")[0])


def _row(task: Task) -> dict[str, Any]:
    user, _, token = task.user.partition("!")
    row = {key: getattr(task, key) for key in ("upid", "node", "pid", "pstart", "starttime", "type", "id")}
    return row | {"user": user} | ({"tokenid": token} if token else {})


def _listed(task: Task) -> dict[str, Any]:
    if task.running:
        row = _row(task) | {"user": task.user, "status": "RUNNING", "saved": 0}
        row.pop("tokenid", None)
        return row
    return _row(task) | {"status": task.status, "endtime": task.endtime}


def _outcome(task: Task) -> str:
    if task.running or task.status == "unexpected status":
        return "unknown"
    if task.failed:
        return "error"
    return "ok" if task.status == "OK" else "warning"


def _newest_first(call: Call, node: str) -> list[Task]:
    tasks = [task for task in reversed(call.sim.tasks.values()) if task.node == node]
    return sorted(tasks, key=lambda task: (not task.running, -(task.endtime or task.starttime)))


def _named(call: Call, privilege: str) -> Task | None:
    match = _UPID.fullmatch(call["upid"])
    if not match:
        raise bad_param("upid", "unable to parse worker upid")
    if not _owns(call, match[1]):
        call.rights.require(f"/nodes/{call['node']}", privilege)
    task = call.sim.tasks.get(call["upid"])
    return task if task and task.node == call["node"] else None


def _existing(call: Call, privilege: str) -> Task:
    if task := _named(call, privilege):
        return task
    raise bad_param("upid", "no such task")


@route(
    "GET",
    "/nodes/{node}/tasks",
    "List a node's tasks, newest first.",
    "all",
    {
        "start": START,
        "limit": LIMIT,
        "vmid": VMID,
        "source": choice("archive active all", "Ended tasks (the default), running ones, or both."),
        "errors": boolean("Leave out those that ended OK."),
        "since": integer("Earliest start, as Unix time."),
        "until": integer("Latest start, as Unix time."),
        "typefilter": string("Only this type, such as vzdump."),
        "userfilter": string("Only users whose name contains this."),
        "statusfilter": string("Any of ok, warning, error and unknown.", format="pve-task-status-type-list"),
    },
    returns="array",
)
def node_tasks(call: Call) -> Reply:
    auditor = call.rights.has(f"/nodes/{call['node']}", "Sys.Audit")
    source, outcomes = call.get("source", "archive"), split_list(call.get("statusfilter", "").lower())

    def has_wanted_outcome(task: Task) -> bool:
        if outcomes:
            return _outcome(task) in outcomes
        if call.get("errors"):
            return task.status != "OK"
        return True

    def wanted(task: Task) -> bool:
        return (
            (auditor or _owns(call, task.user))
            and source in ("all", "active" if task.running else "archive")
            and str(call.get("vmid", task.id)) == task.id
            and call.get("typefilter", task.type) == task.type
            and call.get("userfilter", "").lower() in task.user.lower()
            and call.get("since", 0) <= task.starttime <= call.get("until", task.starttime)
            and has_wanted_outcome(task)
        )

    page = call.page(list(filter(wanted, _newest_first(call, call["node"]))))
    return Reply([_listed(task) for task in page.data], page.beside)


@route("GET", "/cluster/tasks", "List each node's running and latest tasks.", "all", returns="array")
def cluster_tasks(call: Call) -> list[dict[str, Any]]:
    auditor = call.rights.has("/", "Sys.Audit")
    return [
        {key: value for key, value in _row(task).items() if key not in ("pid", "pstart")}
        | ({"saved": "0"} if task.running else {"saved": "1", "status": task.status, "endtime": task.endtime})
        for node in call.sim.nodes
        for position, task in enumerate(_newest_first(call, node))
        if (task.running or position < _RECENT_PER_NODE) and (auditor or task.user.partition("!")[0] == call.user)
    ]


@route("GET", "/nodes/{node}/tasks/{upid}/status", "Tell whether a task has ended, and how.", "all", returns="object")
def status(call: Call) -> dict[str, Any]:
    task = _existing(call, "Sys.Audit")
    return _row(task) | ({"status": "running"} if task.running else {"status": "stopped", "exitstatus": task.status})


@route(
    "GET",
    "/nodes/{node}/tasks/{upid}/log",
    "Read a task's log.",
    "all",
    {"start": START, "limit": LIMIT, "download": boolean("The whole log, as plain text.")},
    returns="array",
)
def log(call: Call) -> Reply | Download:
    task = _named(call, "Sys.Audit")
    lines = task.log if task else ["unable to open file - No such file or directory"]
    if call.get("download"):
        return Download("".join(f"{line}\n" for line in lines).encode())
    as_sent = [line.encode().decode("latin-1") for line in lines or ["no content"]]
    return call.page([{"n": number, "t": line} for number, line in enumerate(as_sent, 1)])


@route("DELETE", "/nodes/{node}/tasks/{upid}", "Stop a task.", "all")
def stop(call: Call) -> None:
    task = _existing(call, "Sys.Modify")
    handles_signals = task.type in ("vzdump", "qmclone", "vzclone")
    call.sim.tasks.stop(task, "interrupted by signal" if handles_signals else "received interrupt")
