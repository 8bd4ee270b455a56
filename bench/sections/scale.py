"""How requests, time and memory grow with the cluster, and with the number of clusters."""

from functools import partial

from .. import race
from ..client import connect
from ..cluster import SIZES, Cluster, Shape, simulated
from ..conversation import Conversation
from ..options import Options
from ..report import Report, ms
from ..servers import STEWARD, launch_with_config
from ..timing import medians, seconds

FEW, MANY = Shape(4, 40, 200), Shape(4, 800, 4000)
SLACK = 1.1
TIMES, TARGETS = 10, 20
SPANNING_TOOLS = ("list_guests", "list_backups", "list_storage")


async def measure_requests(report: Report, options: Options) -> None:
    questions = options.questions
    few, many = [(await race.run(STEWARD, shape, questions, repeats=0)).outcomes for shape in (FEW, MANY)]
    fixed = [job.name for job in questions if not job.per_guest]
    grown = [name for name in fixed if many[name].requests > SLACK * few[name].requests or many[name].problem]
    measured = "; ".join(f"{name}: {few[name].requests} to {many[name].requests}" for name in grown) or "none grows"
    report.goal("requests", "do not grow with guests, unless asked per guest", measured, not grown)
    report.table(
        "Requests as guests are added",
        f"On {FEW.nodes} nodes. A few requests follow what is found, such as a filling storage's history, "
        f"so up to {SLACK - 1:.0%} more counts as no growth.",
        ("Question", f"{FEW.guests} guests", f"{MANY.guests} guests", "Per guest"),
        [(j.name, few[j.name].requests, many[j.name].requests, "yes" if j.per_guest else "no") for j in questions],
    )


async def measure(report: Report, options: Options) -> None:
    large = SIZES["large"]
    huge = large._replace(guests=TIMES * large.guests, backups=TIMES * large.backups)
    questions = [job for job in options.questions if not job.per_guest]
    one, ten = [await race.run(STEWARD, shape, questions, repeats=3) for shape in (large, huge)]
    times = {name: (one.outcomes[name].seconds, outcome.seconds) for name, outcome in ten.outcomes.items()}
    problems = {name: outcome.problem for name, outcome in ten.outcomes.items() if outcome.problem}
    _judge(report, f"{TIMES} times large", str(huge), TIMES, times, (one.peak_mib, ten.peak_mib), problems)

    with simulated(large) as cluster:
        (few, few_mib), (many, many_mib) = [await _spanning(cluster, targets) for targets in (1, TARGETS)]
    times = {tool: (few[tool], many[tool]) for tool in SPANNING_TOOLS}
    note = "Each target is the large cluster, and one simulator answers for all"
    _judge(report, f"{TARGETS} targets", note, TARGETS, times, (few_mib, many_mib), {})


def _judge(
    report: Report,
    name: str,
    note: str,
    factor: int,
    times: dict[str, tuple[float, float]],
    memory: tuple[float, float],
    problems: dict[str, str],
) -> None:
    growth = {job: after / before for job, (before, after) in times.items() if job not in problems}
    worst = max(growth, key=growth.__getitem__)
    measured = f"time {growth[worst]:.1f} times at worst ({worst}); memory {memory[1] / memory[0]:.1f} times"
    met = growth[worst] <= factor and memory[1] <= factor * memory[0] and not problems
    report.goal(name, f"time and memory ≤ {factor} times", measured, met)
    rows = [(job, ms(before), problems.get(job) or ms(after)) for job, (before, after) in times.items()]
    rows.append(("peak memory, MiB", *(f"{mib:.0f}" for mib in memory)))
    report.table(f"At {name}", f"{note}. Times are in ms.", ("Question", "Large", name), rows)


async def _spanning(cluster: Cluster, targets: int) -> tuple[dict[str, float], float]:
    with launch_with_config(cluster, targets=targets) as launch:
        async with connect(launch) as client:
            times = {}
            for tool in SPANNING_TOOLS:
                call = partial(Conversation(client, cluster).call, tool)
                await seconds(call)
                [times[tool]] = await medians(call, rounds=3, within=2)
            return times, client.peak_mib()
