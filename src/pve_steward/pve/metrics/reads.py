"""Usage over time, as Proxmox's round-robin databases keep it, and what it boils down to."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from statistics import fmean, median
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from pve_steward.pve.inventory.reads import Guest, Node, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.metrics.decisions.windows import HOUR, Window, is_duration, parse_window
from pve_steward.pve.nodes.reads import read_clock
from pve_steward.units import DAY
from pve_steward.wire.numbers import Amount, Timestamp
from pve_steward.wire.reader import Reader

MIB = 1 << 20
# Each reaches at least this far back, on 8 and 9 alike. Their steps differ, so those are read from the rows.
TIMEFRAMES = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
SERIES_POINTS = 24
ZONE_SECONDS = 5


class Sample(Struct, gc=False):
    """The step that ends at `time`. A field is absent where nothing ran or reported."""

    time: Timestamp
    cpu: Amount | None = None
    maxcpu: Amount | None = None
    mem: Amount | None = None
    memhost: Amount | None = None
    maxmem: Amount | None = None
    disk: Amount | None = None
    maxdisk: Amount | None = None
    diskread: Amount | None = None
    diskwrite: Amount | None = None
    netin: Amount | None = None
    netout: Amount | None = None
    iowait: Amount | None = None
    loadavg: Amount | None = None
    memused: Amount | None = None
    memtotal: Amount | None = None
    swapused: Amount | None = None
    swaptotal: Amount | None = None
    pressurecpusome: Amount | None = None
    pressureiosome: Amount | None = None
    pressurememorysome: Amount | None = None
    used: Amount | None = None
    total: Amount | None = None


@dataclass(frozen=True)
class Metric:
    name: str
    read: Callable[[Sample], float | None]
    noise: float
    """A change smaller than this is not worth a word."""
    only_if_seen: bool = False
    """Left out while it stays within the noise, because zero is what nearly everyone has."""


def _share(part: float | None, whole: float | None = 1) -> float | None:
    return 100 * part / whole if part is not None and whole else None


def _scaled(unit: float, *values: float | None) -> float | None:
    return None if None in values else sum(value or 0 for value in values) / unit


CPU = Metric("cpu_pct", lambda s: _share(s.cpu), 5)
IO_WAIT = Metric("iowait_pct", lambda s: _share(s.iowait), 2)
NODE_MEMORY = Metric("mem_pct", lambda s: _share(s.memused, s.memtotal), 5)
_NETWORK = (
    Metric("net_in_mib_s", lambda s: _scaled(MIB, s.netin), 1),
    Metric("net_out_mib_s", lambda s: _scaled(MIB, s.netout), 1),
)
_STALLS = (
    Metric("cpu_stall_pct", lambda s: s.pressurecpusome, 2, only_if_seen=True),
    Metric("io_stall_pct", lambda s: s.pressureiosome, 2, only_if_seen=True),
    Metric("mem_stall_pct", lambda s: s.pressurememorysome, 2, only_if_seen=True),
)
GUEST_METRICS = (
    CPU,
    Metric("mem_pct", lambda s: _share(s.mem, s.maxmem), 5),
    Metric("read_mib_s", lambda s: _scaled(MIB, s.diskread), 1),
    Metric("write_mib_s", lambda s: _scaled(MIB, s.diskwrite), 1),
    *_NETWORK,
    # A VM's is always 0, and so is that of a stopped container.
    Metric("disk_used_pct", lambda s: _share(s.disk or None, s.maxdisk), 2),
    *_STALLS,
)
HOST_METRICS = tuple(Metric(f"node_{each.name}", each.read, each.noise) for each in (CPU, IO_WAIT))
NODE_METRICS = (
    CPU,
    IO_WAIT,
    Metric("load", lambda s: s.loadavg, 1),
    NODE_MEMORY,
    Metric("swap_pct", lambda s: _share(s.swapused, s.swaptotal), 5, only_if_seen=True),
    *_NETWORK,
    *_STALLS,
)
STORAGE_METRICS = (Metric("used_pct", lambda s: _share(s.used, s.total), 0.5),)
# Guests differ in size, so they are compared in absolute terms.
LOADS = {
    "cpu": Metric("cores", lambda s: s.cpu * s.maxcpu if s.cpu is not None and s.maxcpu else None, 0.25),
    "mem": Metric("mem_gib", lambda s: _scaled(1024 * MIB, s.mem), 0.5),
    "disk": Metric("disk_mib_s", lambda s: _scaled(MIB, s.diskread, s.diskwrite), 1),
    "net": Metric("net_mib_s", lambda s: _scaled(MIB, s.netin, s.netout), 1),
}


@dataclass(frozen=True)
class History:
    window: Window
    step: int
    samples: list[Sample]

    def points(self, metric: Metric) -> list[tuple[int, float]]:
        return [(sample.time, value) for sample in self.samples if (value := metric.read(sample)) is not None]


async def read_history(
    api: Reader, subject: Guest | Node | Storage, window: Window, merged_by: Literal["AVERAGE", "MAX"] = "AVERAGE"
) -> History:
    """Every node holds everyone's history, so a dead node's can still be read."""
    age = time.time() - window.start - 60
    timeframe = next((name for name, reach in TIMEFRAMES.items() if age <= reach), "year")
    rows = await api.rows(subject.path("rrddata"), Sample, {"timeframe": timeframe, "cf": merged_by})
    # After an upgrade the older rows are coarser, so the step is that of the window's oldest.
    first = next((place for place, row in enumerate(rows) if row.time > window.start), len(rows) - 1)
    pair = rows[max(first - 1, 0) :][:2]
    step = pair[1].time - pair[0].time if len(pair) == 2 else 60
    return History(window, step, [row for row in rows if window.start < row.time < window.end + step])


@dataclass(frozen=True)
class Digest:
    """What a comparison needs of a history, so that hundreds of them need not be held at once."""

    average: float
    peak: float
    peak_at: float | None
    surge: Window | None
    step: int


@dataclass(frozen=True)
class Summary:
    metric: Metric
    history: History
    averages: list[tuple[int, float]]
    highs: list[tuple[int, float]]

    @cached_property
    def values(self) -> list[float]:
        return [value for _, value in self.averages]

    @cached_property
    def average(self) -> float:
        return fmean(self.values)

    @cached_property
    def p95(self) -> float:
        return sorted(self.values)[math.ceil(0.95 * len(self.values)) - 1]

    @cached_property
    def peak(self) -> float:
        return max(value for _, value in self.highs)

    @cached_property
    def is_steady(self) -> bool:
        return self.peak - min(self.values) < self.metric.noise

    @cached_property
    def _peak_place(self) -> int:
        return next(place for place, (_, value) in enumerate(self.highs) if math.isclose(value, self.peak))

    @property
    def peak_at(self) -> float | None:
        """The start of the step that holds the peak. A steady line has none."""
        return None if self.is_steady else self.highs[self._peak_place][0] - self.history.step

    @property
    def surge(self) -> Window | None:
        """For how long it stayed nearer to its peak than to its usual level, if that peak stands out."""
        usual = median(self.values)
        if self.peak - usual < max(2 * self.metric.noise, usual / 2):
            return None
        first = last = self._peak_place
        while first > 0 and self.highs[first - 1][1] > (usual + self.peak) / 2:
            first -= 1
        while last + 1 < len(self.highs) and self.highs[last + 1][1] > (usual + self.peak) / 2:
            last += 1
        return Window(self.highs[first][0] - self.history.step, self.highs[last][0])

    @property
    def trend(self) -> str:
        """The last third against the first, by medians, which a spike does not move."""
        third = max(len(self.values) // 3, 1)
        change = median(self.values[-third:]) - median(self.values[:third])
        if abs(change) < self.metric.noise:
            return "flat"
        return "rising" if change > 0 else "falling"

    def digest(self) -> Digest:
        return Digest(self.average, self.peak, self.peak_at, self.surge, self.history.step)

    def series(self) -> list[float | None]:
        """The highest value in each equal part of the window, so that no peak is averaged away."""
        window, step = self.history.window, self.history.step
        parts = max(min(SERIES_POINTS, int(window.seconds // step)), 1)
        highest: dict[int, float] = {}
        for end, value in self.highs:
            part = min(max(int((end - step / 2 - window.start) / window.seconds * parts), 0), parts - 1)
            highest[part] = max(value, highest.get(part, value))
        return [highest.get(part) for part in range(parts)]


def summarise(metric: Metric, averages: History, highs: History | None = None) -> Summary | None:
    """None without data. Without `highs`, the peak is the highest of the steps' averages."""
    points = averages.points(metric)
    return Summary(metric, averages, points, (highs and highs.points(metric)) or points) if points else None


def summaries(metrics: Sequence[Metric], averages: History, highs: History) -> list[Summary]:
    found = (summarise(metric, averages, highs) for metric in metrics)
    with_data = (each for each in found if each)
    return [each for each in with_data if not each.metric.only_if_seen or each.peak >= each.metric.noise]


async def read_zone(cluster: Cluster, node: Node) -> tzinfo:
    what = "the time zone (UTC is assumed)"
    clocks = await cluster.survey(what, [node], lambda each: read_clock(cluster.api, each), ZONE_SECONDS)
    try:
        return ZoneInfo(clocks[0][1].timezone) if clocks else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        cluster.warnings.add(f"The time zone of {node.node} is unknown here, so UTC is assumed.")
        return UTC


async def typed_window(cluster: Cluster, text: str, margin: float) -> Window:
    """A time of day is the cluster's own, which is only asked for when the text may hold one."""
    zone: tzinfo = UTC
    if not is_duration(text):
        nodes = [node for node in (await cluster.inventory()).nodes if not node.is_down]
        zone = await read_zone(cluster, nodes[0]) if nodes else UTC
    return parse_window(text, datetime.fromtimestamp(time.time(), zone), margin)
