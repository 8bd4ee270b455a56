"""How soon a finished task is noticed, and how hard a node is polled meanwhile."""

import time

from pve_steward.simulator import Simulator
from pve_steward.simulator.tasks import Task

from ..client import connect
from ..cluster import LATENCY, SIZES, simulated
from ..conversation import Conversation
from ..options import Options
from ..report import Report, ms
from ..servers import STEWARD

CASES = [(0.1, ["100"]), (0.47, ["100"]), (1.5, ["100"]), (4.0, ["100"]), (1.0, ["node:pve1", "-9000"])]
LEAST_SECONDS, SHARE, POLLS_A_SECOND = 0.150, 0.1, 20


async def measure(report: Report, options: Options) -> None:
    rows, worst, busiest = [], 0.0, 0
    with simulated(SIZES["small"]) as cluster, STEWARD.launch(cluster, PVE_STEWARD_CONFIRM="destructive") as launch:
        cluster.ask(_time_endings)
        async with connect(launch) as client:
            for number, (length, guests) in enumerate(CASES):
                cluster.ask(_begin_case, length)
                await Conversation(client, cluster).call("create_snapshot", guests=guests, name=f"case{number}")
                answered = time.time()
                ends = cluster.ask(_endings)
                polls = [(r.time, r.path) for r in cluster.take_requests() if r.path.startswith("/nodes/pve1/tasks")]
                lag = max(_noticed(upid, end, polls) - end for upid, end in ends.items())
                rate = max(sum(start <= at < start + 1 for at, _ in polls) for start, _ in polls)
                limit = max(LEAST_SECONDS, SHARE * length)
                rows.append((f"{length:g}", len(ends), ms(lag), ms(limit), ms(answered - max(ends.values())), rate))
                worst, busiest = max(worst, lag / limit), max(busiest, rate)
    goal = f"within {ms(LEAST_SECONDS)} ms or {SHARE:.0%} of its length"
    report.goal("a finished task is noticed", goal, f"at worst {worst:.0%} of that", worst <= 1)
    report.goal("polls a second for a node", f"≤ {POLLS_A_SECOND}", f"at most {busiest}", busiest <= POLLS_A_SECOND)
    report.table(
        "Following tasks",
        "Snapshots on one node. Times run from a task's end; the call answers once it has read the result back.",
        ("Task, s", "Tasks", "Noticed, ms", "Limit", "Answered, ms", "Polls in the busiest second"),
        rows,
    )


def _noticed(upid: str, end: float, polls: list[tuple[float, str]]) -> float:
    """When the first poll that covers the task was answered after its end."""
    return min(at + LATENCY for at, path in polls if at + LATENCY >= end and (upid in path or path.endswith("/tasks")))


def _time_endings(sim: Simulator) -> None:
    """Proxmox, and so the simulator, keeps only whole seconds."""
    end = Task.end

    def timed(task: Task, moment: float, error: str | None = None) -> None:
        sim.endings[task.upid] = moment
        end(task, moment, error)

    Task.end = timed


def _begin_case(sim: Simulator, length: float) -> None:
    sim.task_seconds, sim.endings = length, {}


def _endings(sim: Simulator) -> dict[str, float]:
    return sim.endings
