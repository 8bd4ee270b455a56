"""A node's journal and the cluster log, which hold what tasks leave behind, and Ceph's health."""

import re
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ..call import Call, Reply
from ..editing import each
from ..endpoints import route
from ..errors import ApiError
from ..formats import LIMIT, START
from ..params import integer, string
from ..privileges import needs
from ..state.extras import LogEntry
from ..state.nodes import JournalLine
from ..tasks import Task

_SYSLOG = needs("/nodes/{node}", "Sys.Syslog")
_CEPH = needs("/", "Sys.Audit", "Datastore.Audit", any_of=True)
_BOOT = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"
_CRON = "(root) CMD (cd / && run-parts --report /etc/cron.hourly)"
_DATE = string("A local time: YYYY-MM-DD[ HH:MM[:SS]].", pattern=r"\d{4}-\d{2}-\d{2}( \d{2}:\d{2}(:\d{2})?)?")


def _events(task: Task) -> Iterator[tuple[int, str]]:
    yield task.starttime, f"starting task {task.upid}"
    if task.endtime:
        yield task.endtime, f"end task {task.upid} {task.status}"


def _journal(call: Call) -> list[JournalLine]:
    node, now = call.node, int(call.sim.clock.now())
    first_hour = int(max(node.booted, now - 60 * 86400)) // 3600 * 3600 + 3600
    lines = [JournalLine(time, "CRON", _CRON, time // 3600 % 90000) for time in range(first_hour + 17 * 60, now, 3600)]
    for task in call.sim.tasks.values():
        if task.node == node.name:
            lines += [JournalLine(time, "pvedaemon", f"<{task.user}> {text}", 1201) for time, text in _events(task)]
            if task.failed and task.endtime:
                lines.append(JournalLine(task.endtime, "pvedaemon", str(task.status), task.pid))
    return sorted([*lines, *node.journal], key=lambda line: line.time)


def _text(call: Call, line: JournalLine) -> str:
    source = line.service if line.service == "kernel" else f"{line.service}[{line.pid}]"
    return f"{datetime.fromtimestamp(line.time, call.sim.zone):%b %d %H:%M:%S} {call.node.name} {source}: {line.text}"


@route(
    "GET",
    "/nodes/{node}/journal",
    "Read a node's journal. The first and last entries are cursors.",
    _SYSLOG,
    {"lastentries": integer("Only this many of the newest lines.", minimum=0)}
    | each("since until", integer("A Unix time.", minimum=0))
    | each("startcursor endcursor", string("Only lines after, or before, this cursor.")),
    returns="array",
)
def journal(call: Call) -> list[str]:
    def position(name: str, default: int) -> int:
        match = re.search(r";i=([0-9a-f]+);", call.get(name, ""))
        return int(match[1], 16) if match else default

    lines = _journal(call)
    chosen = [
        index
        for index in range(position("startcursor", -1) + 1, min(len(lines), position("endcursor", len(lines))))
        if call.get("since", 0) <= lines[index].time <= call.get("until", lines[index].time)
    ][-call.get("lastentries", 0) :]
    if not chosen:
        return []
    first, last = (f"s={_BOOT};i={i:x};b={_BOOT};t={int(lines[i].time * 1e6):x}" for i in (chosen[0], chosen[-1]))
    return [first, *(_text(call, lines[index]) for index in chosen), last]


@route(
    "GET",
    "/nodes/{node}/syslog",
    "Read a node's system log, oldest lines first.",
    _SYSLOG,
    {
        "start": START,
        "limit": LIMIT,
        "since": _DATE,
        "until": _DATE,
        "service": string("Only this unit.", max_length=128),
    },
    returns="array",
)
def syslog(call: Call) -> Reply:
    def moment(name: str, default: float) -> float:
        try:
            return (
                datetime.fromisoformat(call[name]).replace(tzinfo=call.sim.zone).timestamp()
                if call.get(name)
                else default
            )
        except ValueError:
            raise ApiError(f"Failed to parse timestamp: {call[name]}") from None

    since, until, unit = (
        moment("since", 0),
        moment("until", float("inf")),
        call.get("service", "").removesuffix(".service"),
    )
    texts = [
        _text(call, line)
        for line in _journal(call)
        if since <= line.time <= until and unit in ("", line.service.lower())
    ]
    return call.page([{"n": n, "t": text} for n, text in enumerate(texts or ["-- No entries --"], 1)])


@route(
    "GET",
    "/cluster/log",
    "Read the cluster's recent events, newest first.",
    "all",
    {"max": integer("Most entries to return.", minimum=1)},
    returns="array",
)
def cluster_log(call: Call) -> list[dict[str, Any]]:
    sees_all = call.rights.has("/", "Sys.Syslog")
    entries = [
        LogEntry(time, task.node, task.user, text, is_error=task.failed and text.startswith("end"))
        for task in call.sim.tasks.values()
        for time, text in _events(task)
    ]
    rows = [
        {
            "id": f"{uid}:{entry.node}",
            "uid": str(uid),
            "time": entry.time,
            "node": entry.node,
            "user": entry.user,
            "tag": "pvedaemon",
            "pid": 1201,
            "pri": 3 if entry.is_error else 6,
            "msg": entry.text,
        }
        for uid, entry in enumerate(sorted([*entries, *call.sim.log], key=lambda entry: entry.time), 1)
        if sees_all or entry.user == call.user
    ]
    return rows[::-1][: call.get("max", 50)]


@route("GET", "/cluster/ceph/status", "Show Ceph's health.", _CEPH, returns="object")
@route("GET", "/nodes/{node}/ceph/status", "Show Ceph's health, as a node sees it.", _CEPH, returns="object")
def ceph_status(call: Call) -> dict[str, Any]:
    sim, ceph = call.sim, call.sim.ceph
    if not ceph or not sim.nodes[call.get("node", call.local_node)].has_ceph_monitor:
        raise ApiError("binary not installed: /usr/bin/ceph-mon")
    severities = [severity for severity, _ in ceph.checks.values()]
    checks = {
        name: {
            "severity": severity,
            "muted": False,
            "summary": {"count": 1, "message": text},
            "detail": [{"message": text}],
        }
        for name, (severity, text) in ceph.checks.items()
    }
    pools = [storage for storage in sim.storages.values() if storage.type == "rbd"]
    total, used = sum(pool.total for pool in pools), sum(pool.used(call.local_node) for pool in pools)
    return {
        "fsid": str(uuid.UUID(_BOOT)),
        "health": {
            "status": next((worst for worst in ("HEALTH_ERR", "HEALTH_WARN") if worst in severities), "HEALTH_OK"),
            "checks": checks,
            "mutes": [],
        },
        "quorum_names": [node.name for node in sim.nodes.values() if node.online][:3],
        "osdmap": {"num_osds": ceph.osds, "num_in_osds": ceph.osds, "num_up_osds": ceph.osds - ceph.osds_down},
        "pgmap": {
            "num_pools": len(pools),
            "num_pgs": 128,
            "pgs_by_state": [
                {"count": 128, "state_name": "active+undersized+degraded" if ceph.osds_down else "active+clean"}
            ],
            "bytes_total": total,
            "bytes_used": used,
            "bytes_avail": total - used,
        },
    }
