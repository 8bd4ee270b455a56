"""How soon we are ready."""

import statistics
import sys
from dataclasses import replace
from functools import partial

from ..client import Launch, connect, run_to_end
from ..cluster import SIZES, simulated
from ..install import ROOT
from ..options import Options
from ..report import Report, ms
from ..servers import STEWARD
from ..timing import medians

FACTOR, HELP_SECONDS, ROUNDS = 1.1, 0.150, 7


async def measure(report: Report, options: Options) -> None:
    with simulated(SIZES["small"]) as cluster, STEWARD.launch(cluster) as launch:
        empty = replace(launch, command=[sys.executable, "-P", str(ROOT / "bench" / "empty_server.py")])
        rounds = [(await _start(launch), await _start(empty)) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        helping = replace(launch, command=[*launch.command, "--help"])
        [helped] = await medians(partial(run_to_end, helping), rounds=ROUNDS, within=5)
    measured = f"{ours / theirs:.2f} ({ms(ours)} ms against {ms(theirs)})"
    report.goal("start to first tool list", f"≤ {FACTOR} times an empty server", measured, ours <= FACTOR * theirs)
    report.goal("`--help`", f"< {ms(HELP_SECONDS)} ms", f"{ms(helped)} ms", helped < HELP_SECONDS)


async def _start(launch: Launch) -> float:
    async with connect(launch) as client:
        return client.start_seconds
