"""Usage over time, made up around the present figures: a daily wave, seeded noise and the planted peaks."""

import math
import zlib
from typing import Any

from ..call import Call
from ..endpoints import route
from ..errors import ApiError
from ..params import choice
from ..privileges import needs
from ..state.extras import Peak
from ..state.nodes import Node
from ..statistics import guest_sample, node_sample
from .node_details import AUDIT
from .storage.definitions import SEE

_DAY = 86400
_FRAMES = {  # the step in seconds and the number of rows
    8: {"hour": (60, 70), "day": (1800, 70), "week": (10800, 70), "month": (43200, 70), "year": (7 * _DAY, 70)},
    9: {
        "hour": (60, 60),
        "day": (60, 1440),
        "week": (1800, 336),
        "month": (1800, 1440),
        "year": (21600, 1440),
        "decade": (7 * _DAY, 570),
    },
}
_PARAMS = {
    "timeframe": choice("hour day week month year", "How far back.", required=True),
    "cf": choice("AVERAGE MAX", "How the samples of a step are merged."),
}
_WITH_DECADE = _PARAMS | {"timeframe": choice(" ".join(_FRAMES[9]), "How far back.", required=True)}
_PRESSURES = ("pressurecpusome", "pressureiosome", "pressureiofull", "pressurememorysome", "pressurememoryfull")
_SWINGS = {"cpu": 0.4, "loadavg": 0.4, "mem": 0.03, "memused": 0.03}
_SWINGS |= dict.fromkeys(("netin", "netout", "diskread", "diskwrite"), 0.6)
_LIMITS = {"cpu": "", "mem": "maxmem", "memused": "memtotal"}


def _times(call: Call) -> range:
    step, count = _FRAMES[call.sim.version][call["timeframe"]]
    end = int(call.sim.clock.now()) // step * step
    return range(end - (count - 1) * step, end + 1, step)


def _series(call: Call, subject: object, node: Node, usual: dict[str, Any], peaks: list[Peak]) -> list[dict[str, Any]]:
    times, salt = _times(call), zlib.crc32(f"{call.sim.seed}/{subject}".encode())
    highest, rows = call.get("cf") == "MAX", []
    for time in times:
        noise = zlib.crc32(str(time * salt).encode()) / 2**31 - 1
        swing = 0.5 * math.sin(2 * math.pi * (time / _DAY - 0.375)) + 0.5 * (abs(noise) if highest else noise)
        row = usual | {key: usual[key] * (1 + size * swing) for key, size in _SWINGS.items() if key in usual}
        for key in _LIMITS.keys() & row.keys():
            row[key] = min(row[key], row.get(_LIMITS[key], 1))
        if "memhost" in usual and usual["memhost"] == usual["mem"]:
            row["mem"] = row["memhost"]
        for peak in peaks:
            # A row stands for the step that ends at its time.
            overlap = min(time, peak.start + peak.seconds) - max(time - times.step, peak.start)
            if overlap > 0:
                weight = 1 if highest else overlap / times.step
                row |= {key: row[key] + (value - row[key]) * weight for key, value in peak.values.items() if key in row}
        rows.append({"time": time} | (row if time <= (node.offline_since or time) else {}))
    return rows


def _no_history(name: str) -> ApiError:
    return ApiError(f"RRD error: opening '/var/lib/rrdcached/db/{name}': No such file or directory")


def _node(call: Call) -> Node:
    if call["node"] not in call.sim.nodes:
        raise _no_history(f"pve2-node/{call['node']}")
    return call.node


_NODE_HISTORY = ("GET", "/nodes/{node}/rrddata", "Read a node's usage over time.", AUDIT)


@route(*_NODE_HISTORY, _PARAMS, versions=(8,), returns="array", proxied=False, cacheable=True)
@route(*_NODE_HISTORY, _WITH_DECADE, versions=(9,), returns="array", proxied=False, cacheable=True)
def node_history(call: Call) -> list[dict[str, Any]]:
    sim, node = call.sim, _node(call)
    now = node_sample(sim, node)
    usual = {
        "cpu": now["cpu"],
        "maxcpu": node.cpus,
        "loadavg": now["cpu"] * node.cpus,
        "iowait": node.iowait,
        "memtotal": node.memory,
        "memused": now["mem"],
        "swaptotal": node.swap_size,
        "swapused": node.swap_used,
        "roottotal": node.root_size,
        "rootused": node.root_used,
        "netin": 90000,
        "netout": 60000,
    }
    if sim.version >= 9:
        usual |= {"memavailable": node.memory - now["mem"], "arcsize": node.zfs_cache} | dict.fromkeys(_PRESSURES, 0)
    peaks = [peak for peak in sim.peaks if peak.subject == node.name]
    for peak in sim.peaks:
        guest = sim.guests.get(peak.subject) if isinstance(peak.subject, int) else None
        if guest and guest.node == node.name and "cpu" in peak.values:
            cpu = min(1, now["cpu"] + (peak.values["cpu"] - guest.cpu_load) * guest.cpus / node.cpus)
            peaks.append(Peak(node.name, peak.start, peak.seconds, {"cpu": cpu, "loadavg": cpu * node.cpus}))
    return _series(call, node.name, node, usual, peaks)


_GUEST_HISTORY = ("Read a guest's usage over time.", needs("/vms/{vmid}", "VM.Audit"), _PARAMS)


@route("GET", "/nodes/{node}/qemu/{vmid}/rrddata", *_GUEST_HISTORY, returns="array", proxied=False, cacheable=True)
@route("GET", "/nodes/{node}/lxc/{vmid}/rrddata", *_GUEST_HISTORY, returns="array", proxied=False, cacheable=True)
def guest_history(call: Call) -> list[dict[str, Any]]:
    sim = call.sim
    if not (guest := sim.guests.get(call["vmid"])):
        raise _no_history(f"pve2-vm/{call['vmid']}")
    now = guest_sample(sim, guest)
    usual = {key: now[key] for key in ("maxcpu", "maxmem", "disk", "maxdisk")}
    if guest.running:
        usual |= {key: now[key] for key in ("cpu", "mem", "memhost") if key in now}
        usual |= {key: now[key] / now["uptime"] for key in ("netin", "netout", "diskread", "diskwrite")}
        if sim.version >= 9:
            usual |= dict.fromkeys((*_PRESSURES, "pressurecpufull"), 0)
    peaks = [peak for peak in sim.peaks if peak.subject == guest.vmid]
    return _series(call, guest.vmid, sim.nodes[guest.node], usual, peaks)


@route(
    "GET",
    "/nodes/{node}/storage/{storage}/rrddata",
    "Read a storage's usage over time.",
    SEE,
    _PARAMS,
    returns="array",
    proxied=False,
    cacheable=True,
)
def storage_history(call: Call) -> list[dict[str, Any]]:
    node, storage = _node(call), call.sim.storages.get(call["storage"])
    if not storage or not storage.available_on(node.name):
        raise _no_history(f"pve2-storage/{node.name}/{call['storage']}")
    used, now = storage.used(node.name), call.sim.clock.now()

    def used_at(time: int) -> float:
        return min(storage.total, max(0, used - storage.growth_per_day * (now - time) / _DAY))

    return [{"time": time, "total": storage.total, "used": used_at(time)} for time in _times(call)]
