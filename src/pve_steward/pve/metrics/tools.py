"""Why it was slow, and who was busy."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pve_steward.errors import invalid, some
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG
from pve_steward.pve.guests.reads.guest import read_config
from pve_steward.pve.inventory.arguments import GuestFilter, GuestRef, NodeName, StorageName
from pve_steward.pve.inventory.reads import HOSTS_VIEW, Guest, Node, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.metrics import reads as history
from pve_steward.pve.metrics.decisions.shortlist import worth_reading
from pve_steward.pve.metrics.decisions.sizing import sees_inside, sizing_advice
from pve_steward.pve.metrics.decisions.windows import HOUR, Window
from pve_steward.pve.metrics.reads import (
    Digest,
    History,
    Metric,
    Summary,
    read_history,
    summaries,
    summarise,
    typed_window,
)
from pve_steward.pve.tasks.reads import CONSOLE_TASKS, read_tasks, task_status
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.dashboard import ON_DASHBOARD
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Result, Table, table
from pve_steward.units import DAY, gib, size_text, tidy, utc

SHOWN_GUESTS = 5
SHOWN_SURGES = 3
SHOWN_ADVICE = 10
SHOWN_SUSPECTS = 30
SHOWN_TASKS = 5
SHORT_WINDOW = 3 * HOUR
TASK_SECONDS = 8

Surges = Sequence[tuple[str | None, Window | None]]


class Metrics(Result):
    window: str
    subject: str | None = None
    step_min: float | None = None
    metrics: Table | None = None
    nodes: Table | None = None
    busiest: Table | None = None
    tasks: Table | None = None
    sizing: dict[str, str] = {}
    notes: list[str] = []


def _figure(value: float | None) -> float | None:
    if value is None:
        return None
    if value >= 10:
        return tidy(value, 0)
    return tidy(value, 1 if value >= 1 else 2)


METRIC_COLUMNS: Columns[Summary] = {
    "metric": lambda each: each.metric.name,
    "avg": lambda each: _figure(each.average),
    "p95": lambda each: _figure(each.p95),
    "peak": lambda each: _figure(each.peak),
    "peak_at": lambda each: utc(each.peak_at),
    "trend": lambda each: each.trend,
    "highs": lambda each: None if each.is_steady else _series(each),
}


def _series(summary: Summary) -> list[float | None]:
    """Whole numbers where they are fine enough to show its shape."""
    digits = 0 if summary.peak - min(summary.values) >= 10 else 1
    return [None if value is None else tidy(value, digits) for value in summary.series()]


@tool("cluster", "Get usage history", answers_per_target=True, meta=ON_DASHBOARD)
async def get_metrics(
    cluster: Cluster,
    *,
    guest: GuestRef | None = None,
    node: NodeName | None = None,
    storage: StorageName | None = None,
    when: Annotated[str, about("24h (default), 7d, 3am, yesterday 14:00, ISO time, or A..B; cluster's zone")] = "24h",
    guests: GuestFilter | None = None,
    by: Annotated[Literal["cpu", "mem", "disk", "net"], about("Rank by; default cpu")] = "cpu",
) -> Metrics:
    """Why was it slow? Past usage of a guest, node or storage, with peaks and the tasks during them. With none: the
    busiest, idle and oversized guests. For usage now use list_guests."""
    if sum(map(bool, (guest, storage, guests is not None))) > 1:
        raise invalid("guest, guests and storage exclude each other.", "Give one of them.")
    window = await typed_window(cluster, when, margin=HOUR)
    inventory = await cluster.inventory()
    if guest:
        return await _of_guest(cluster, await cluster.guest(guest), window)
    if storage:
        found = inventory.storage(storage, node)
        size = f", {size_text(found.maxdisk)}" if found.maxdisk else ""
        return _report(found.label + size, window, await _read(cluster, found, history.STORAGE_METRICS, window))
    host = inventory.node(node) if node else None
    chosen = [each for each in await cluster.guests(guests) if not host or each.node == host.node]
    (report, of_nodes), compared, tasks = await asyncio.gather(
        _of_node(cluster, host, window) if host else _of_nodes(cluster, [] if guests else inventory.nodes, window),
        _read_guests(cluster, chosen, window, by),
        _read_tasks(cluster, window),
    )
    busiest = _busiest([(each, load) for each, (load, _) in compared if load])
    report.busiest = _busiest_table(busiest, history.LOADS[by].name, with_node=not host)
    if by == "mem" and (unseen := [each.label for each, _ in busiest if each.mem_is_hosts]):
        report.notes.append(f"The memory of {some(unseen)} {HOSTS_VIEW}")
    report.sizing = await _sizing(cluster, [each for each, (_, suspect) in compared if suspect], window, report.notes)
    there = [task for task in tasks if not host or task.node == host.node]
    peaks = [*of_nodes, *((each.node, load.surge) for each, load in busiest)]
    report.tasks = await _tasks_table(cluster, window, there, peaks)
    return report


async def _read(
    cluster: Cluster, subject: Guest | Node | Storage, metrics: Sequence[Metric], window: Window
) -> list[Summary]:
    return summaries(metrics, *await _averages_and_highs(cluster, subject, window))


async def _averages_and_highs(
    cluster: Cluster, subject: Guest | Node | Storage, window: Window
) -> tuple[History, History]:
    return await asyncio.gather(
        read_history(cluster.api, subject, window), read_history(cluster.api, subject, window, "MAX")
    )


def _report(subject: str, window: Window, found: list[Summary], of_its_node: Sequence[Summary] = ()) -> Metrics:
    report = Metrics(window=str(window), subject=subject)
    if found or of_its_node:
        report.metrics = table([*found, *of_its_node], METRIC_COLUMNS)
        report.step_min = tidy([*found, *of_its_node][0].history.step / 60)
    if not found:
        report.notes.append("No samples in this window: it was off, or its node did not report.")
        if of_its_node and of_its_node[0].history.step > 60:
            report.notes.append("Steps this long leave out a short run. A shorter `when` may show it.")
    # The newest step is often still empty.
    elif (missing := len(found[0].history.samples) - len(found[0].values)) > 1:
        share = min(max(round(100 * missing / len(found[0].history.samples)), 1), 99)
        report.notes.append(f"No samples for {share}% of this window: it was off, or its node did not report.")
    return report


async def _of_guest(cluster: Cluster, guest: Guest, window: Window) -> Metrics:
    inventory = await cluster.inventory()
    host = inventory.node(guest.node)
    is_down = guest.node in inventory.down_nodes
    (averages, highs), of_host, config, tasks = await asyncio.gather(
        _averages_and_highs(cluster, guest, window),
        cluster.warnings.attempt("the history", _read(cluster, host, history.HOST_METRICS, window), host.node),
        asyncio.sleep(0)
        if is_down
        else cluster.warnings.attempt("the config", read_config(cluster.api, guest, current=True)),
        _read_tasks(cluster, window),
    )
    found = summaries(history.GUEST_METRICS, averages, highs)
    size = f", {tidy(guest.maxcpu)} vCPU, {gib(guest.maxmem)} GiB" if guest.maxcpu and guest.maxmem else ""
    report = _report(f"{guest.label} on {guest.node}{size}", window, found, of_host or ())
    trust_memory = config is not None and sees_inside(guest, config, averages)
    if found and not sees_inside(guest, config or EMPTY_CONFIG, averages):
        report.notes.append(f"mem_pct {HOSTS_VIEW}")
    if surging := next((each for each in found if each.surge), None):
        report.notes.append(f"{surging.metric.name} was high during {surging.surge}.")
    if advice := sizing_advice(guest, averages, highs, trust_memory=trust_memory):
        report.sizing = {guest.label: advice}
    near = [task for task in tasks if task.node == guest.node or task.vmid == guest.vmid]
    report.tasks = await _tasks_table(
        cluster, window, near, [(None, each.surge) for each in (*found, *(of_host or ()))]
    )
    return report


async def _of_node(cluster: Cluster, node: Node, window: Window) -> tuple[Metrics, Surges]:
    found = await _read(cluster, node, history.NODE_METRICS, window)
    size = f", {tidy(node.maxcpu)} cores, {gib(node.maxmem)} GiB" if node.maxcpu and node.maxmem else ""
    return _report(node.node + size, window, found), [(node.node, each.surge) for each in found]


async def _of_nodes(cluster: Cluster, nodes: list[Node], window: Window) -> tuple[Metrics, Surges]:
    metrics = (history.CPU, history.IO_WAIT, history.NODE_MEMORY)

    async def read(node: Node) -> dict[Metric, Digest]:
        found = await cluster.warnings.attempt("the history", _read(cluster, node, metrics, window), node.node)
        return {each.metric: each.digest() for each in found or ()}

    found = dict(zip((node.node for node in nodes), await asyncio.gather(*map(read, nodes)), strict=True))

    def column(metric: Metric, read: Callable[[Digest], object]) -> Callable[[str], object]:
        return lambda node: read(found[node][metric]) if metric in found[node] else None

    columns: Columns[str] = {
        "node": lambda node: node,
        "cpu_avg_pct": column(history.CPU, lambda each: _figure(each.average)),
        "cpu_peak_pct": column(history.CPU, lambda each: _figure(each.peak)),
        "cpu_peak_at": column(history.CPU, lambda each: utc(each.peak_at)),
        "iowait_peak_pct": column(history.IO_WAIT, lambda each: _figure(each.peak)),
        "mem_peak_pct": column(history.NODE_MEMORY, lambda each: _figure(each.peak)),
    }
    digests = [(node, each) for node, by_metric in found.items() for each in by_metric.values()]
    report = Metrics(window=str(window), nodes=table(found, columns) if found else None)
    report.step_min = tidy(digests[0][1].step / 60) if digests else None
    return report, [(node, each.surge) for node, each in digests]


async def _read_guests(
    cluster: Cluster, guests: list[Guest], window: Window, by: str
) -> list[tuple[Guest, tuple[Digest | None, bool]]]:
    """Each one's load, and whether it may be idle or oversized."""

    async def read(guest: Guest) -> tuple[Digest | None, bool]:
        past = await read_history(cluster.api, guest, window)
        load = summarise(history.LOADS[by], past)
        return load.digest() if load else None, bool(sizing_advice(guest, past, None, trust_memory=True))

    chosen, left_out = worth_reading(guests, window, by)
    if left_out:
        cluster.warnings.add(left_out)
    return await cluster.survey("the history", chosen, read)


def _busiest(loads: list[tuple[Guest, Digest]]) -> list[tuple[Guest, Digest]]:
    """By average, followed by the highest surges, which an average over a long window hides."""
    ranked = sorted(loads, key=lambda pair: -pair[1].average)
    surging = sorted((pair for pair in ranked[SHOWN_GUESTS:] if pair[1].surge), key=lambda pair: -pair[1].peak)
    return ranked[:SHOWN_GUESTS] + surging[:SHOWN_SURGES]


def _busiest_table(busiest: list[tuple[Guest, Digest]], unit: str, *, with_node: bool) -> Table | None:
    columns: Columns[tuple[Guest, Digest]] = {
        "guest": lambda pair: pair[0].label,
        **({"node": lambda pair: pair[0].node} if with_node else {}),
        f"avg_{unit}": lambda pair: _figure(pair[1].average),
        f"peak_{unit}": lambda pair: _figure(pair[1].peak),
        "peak_at": lambda pair: utc(pair[1].peak_at) if pair[1].surge else None,
    }
    return table(busiest, columns) if busiest else None


async def _sizing(cluster: Cluster, suspects: list[Guest], window: Window, notes: list[str]) -> dict[str, str]:
    """Averages only raise a suspicion. It is checked against the true peaks and the config."""
    largest = sorted(suspects, key=lambda each: -(each.maxmem or 0))
    if smaller := largest[SHOWN_ADVICE:]:
        ids = some((guest.vmid for guest in smaller), SHOWN_SUSPECTS)
        notes.append(f"These smaller guests may be idle or oversized too; give them as `guests`: {ids}.")

    async def check(guest: Guest) -> str | None:
        (averages, highs), config = await asyncio.gather(
            _averages_and_highs(cluster, guest, window), read_config(cluster.api, guest, current=True)
        )
        return sizing_advice(guest, averages, highs, trust_memory=sees_inside(guest, config, averages))

    checked = await cluster.survey("the peaks", largest[:SHOWN_ADVICE], check, TASK_SECONDS)
    return {guest.label: advice for guest, advice in checked if advice}


async def _read_tasks(cluster: Cluster, window: Window) -> list[Task]:
    # Proxmox filters by start, and a backup may have begun long before the window.
    tasks = await read_tasks(cluster, since=window.start - DAY, until=window.end, seconds=TASK_SECONDS)
    return [task for task in tasks if task.type not in CONSOLE_TASKS and window.overlaps(task.starttime, _end(task))]


def _end(task: Task) -> float:
    return task.endtime or time.time()


async def _tasks_table(cluster: Cluster, window: Window, tasks: list[Task], peaks: Surges) -> Table | None:
    """Those during a peak on their node (None is any), longest first. In a short window the others follow."""
    surges = [(node, surge) for node, surge in peaks if surge]

    def at_peak(task: Task) -> bool:
        return any(node in (None, task.node) and surge.overlaps(task.starttime, _end(task)) for node, surge in surges)

    wanted = [task for task in tasks if window.seconds <= SHORT_WINDOW or at_peak(task)]
    wanted.sort(key=lambda task: (not at_peak(task), task.starttime - _end(task)))
    guests = (await cluster.inventory()).by_id

    def what(task: Task) -> str:
        subject = guests[task.vmid].label if task.vmid in guests else task.id
        return " ".join(filter(None, (task.type, subject, "on", task.node)))

    columns: Columns[Task] = {
        "task": what,
        "started": lambda task: utc(task.starttime),
        "minutes": lambda task: tidy((_end(task) - task.starttime) / 60),
        "status": task_status,
        "at_peak": at_peak,
    }
    if len(wanted) > SHOWN_TASKS:
        cluster.warnings.add(f"{len(wanted) - SHOWN_TASKS} more tasks ran then; see list_jobs.")
    return table(wanted[:SHOWN_TASKS], columns) if wanted else None
