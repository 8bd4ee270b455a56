"""The jobs, side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean

import click

from .. import race
from ..cluster import SIZES
from ..jobs import Job
from ..options import Options
from ..race import Outcome, Run
from ..report import Report, ms
from ..servers import STEWARD, US, WARM_STEWARD

TOKEN_GOALS = {"small": 1 / 2, "large": 1 / 20}
TIME_GOALS = {"small": 1, "large": 1 / 2}
MEMORY_GOAL_MIB = 110
CODE_MODE = "proxmox-mcp-plus-code"

Runs = dict[str, Run]
Cost = Callable[[Outcome], float]


async def measure(report: Report, options: Options) -> None:
    report.table(
        "Jobs",
        "An answer or end state is checked against the simulator, in the same way for every server.",
        ("Job", "The user says", "Check"),
        [(job.name, job.ask, job.check) for job in options.jobs],
    )
    for size in options.sizes:
        runs: Runs = {}
        for server in (STEWARD, *options.peers):
            click.echo(f"        {size}: {server.name}", err=True)
            runs[server.name] = await race.run(server, SIZES[size], options.jobs)
        warm = await race.run(WARM_STEWARD, SIZES[size], options.questions)
        for name, outcome in warm.outcomes.items():
            runs[US].outcomes[name].warm_seconds = outcome.seconds
        runs[US].peak_mib = max(runs[US].peak_mib, warm.peak_mib)
        if options.transcripts:
            _write_transcripts(options.transcripts / size, runs)
        _judge(report, size, runs, options)
        _tabulate(report, size, runs, options.jobs)


def _best(runs: Runs, job: Job, cost: Cost, *, code_mode: bool = False) -> tuple[str, Outcome] | None:
    """Tools are compared with tools: our own scripts are not used, so a peer's are counted apart."""
    rivals = [name for name in runs if name != US and (code_mode or name != CODE_MODE)]
    right = [(name, runs[name].outcomes[job.name]) for name in rivals if not runs[name].outcomes[job.name].problem]
    return min(right, key=lambda entry: cost(entry[1]), default=None)


def _ratio(runs: Runs, job: Job, cost: Cost, *, code_mode: bool = False) -> float | None:
    ours, best = runs[US].outcomes[job.name], _best(runs, job, cost, code_mode=code_mode)
    return cost(ours) / cost(best[1]) if best and not ours.problem else None


def _judge(report: Report, size: str, runs: Runs, options: Options) -> None:
    ours = runs[US].outcomes
    failed = [name for name, outcome in ours.items() if outcome.problem]
    report.goal(f"jobs done right, {size}", "all", f"{len(ours) - len(failed)} of {len(ours)}", not failed)
    over = [job.name for job in options.jobs if len(ours[job.name].calls) > max(2 * job.changes, job.questions)]
    measured = "; ".join(f"{name} takes {len(ours[name].calls)}" for name in over) or "none takes more"
    report.goal(f"calls, {size}", "1 a question, ≤ 2 a change", measured, not over and not failed)

    def mean(measure: str, limit: float, jobs: Sequence[Job], cost: Cost, *, code_mode: bool = False) -> None:
        ratios = [ratio for job in jobs if (ratio := _ratio(runs, job, cost, code_mode=code_mode))]
        value = geometric_mean(ratios) if ratios else None
        measured = f"{value:.3f} over {len(ratios)} jobs" if value else "no job to compare"
        report.goal(f"{measure}, {size}", f"≤ {limit:g}", measured, value and value <= limit and not failed)

    mean("tokens against the best peer", TOKEN_GOALS[size], options.jobs, lambda outcome: outcome.tokens)
    if CODE_MODE in runs:
        mean("the same, with a peer's code mode", TOKEN_GOALS[size], options.jobs, lambda o: o.tokens, code_mode=True)
    mean("time a question, first call", TIME_GOALS[size], options.questions, lambda outcome: outcome.first_seconds)
    mean("time a question, cold cache", TIME_GOALS[size], options.questions, lambda outcome: outcome.seconds)
    mean("time a question, warm cache", TIME_GOALS[size], options.questions, lambda o: o.warm_seconds or o.seconds)
    if size == "large":
        peak = runs[US].peak_mib
        report.goal("peak memory, large", f"≤ {MEMORY_GOAL_MIB} MiB", f"{peak:.0f} MiB", peak <= MEMORY_GOAL_MIB)


def _tabulate(report: Report, size: str, runs: Runs, jobs: Sequence[Job]) -> None:
    def against_best(job: Job, cost: Cost, show: Callable[[float], object]) -> tuple[object, ...]:
        ours, best, ratio = runs[US].outcomes[job.name], _best(runs, job, cost), _ratio(runs, job, cost)
        theirs = (show(cost(best[1])), best[0]) if best else ("-", "none")
        return (ours.problem or show(cost(ours)), *theirs, f"{ratio:.3f}" if ratio else "-")

    report.table(
        f"Against the best peer at each job, {size}",
        f"{SIZES[size]}. Tokens are o200k, of each call's name, arguments and result. Times are medians of repeats.",
        ("Job", "Our tokens", "Best", "By", "Ratio", "Our ms", "Best", "By", "Ratio", "Our ms, warm"),
        [
            (
                job.name,
                *against_best(job, lambda outcome: outcome.tokens, int),
                *(["-"] * 4 if job.changes else against_best(job, lambda outcome: outcome.seconds, ms)),
                ms(warm) if (warm := runs[US].outcomes[job.name].warm_seconds) else "-",
            )
            for job in jobs
        ],
    )

    def cell(outcome: Outcome) -> str:
        times = ms(outcome.first_seconds) + (f" ({ms(outcome.repeat_seconds)})" if outcome.repeat_seconds else "")
        counts = f"{len(outcome.calls):,} / {outcome.tokens:,} / {outcome.requests:,} / {times}"
        return f"*{outcome.problem}*" if outcome.problem else counts

    report.table(
        f"Every server, {size}",
        "Calls / tokens / Proxmox requests / ms the first time (and repeated). A change is made once.",
        ("Job", *runs),
        [
            *((job.name, *(cell(run.outcomes[job.name]) for run in runs.values())) for job in jobs),
            ("definition tokens", *(run.definition_tokens for run in runs.values())),
            ("start, ms", *(ms(run.start_seconds) for run in runs.values())),
            ("peak memory, MiB", *(round(run.peak_mib) for run in runs.values())),
        ],
    )


def _write_transcripts(directory: Path, runs: Runs) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for server, run in runs.items():
        parts = [f"# {job}\n" + "\n\n".join(map(str, outcome.calls)) for job, outcome in run.outcomes.items()]
        (directory / f"{server}.txt").write_text("\n\n".join(parts))
