"""What our tool list costs before the first call."""

from .. import tokens
from ..client import connect
from ..cluster import SIZES, simulated
from ..options import Options
from ..report import Report
from ..servers import STEWARD


async def measure(report: Report, options: Options) -> None:
    with simulated(SIZES["small"]) as cluster:
        for name, (settings, budget) in tokens.DEFINITION_BUDGETS.items():
            with STEWARD.launch(cluster, **settings) as launch:
                async with connect(launch) as client:
                    used = tokens.count_definitions(client.tools)
            measured = f"{used:,} for {len(client.tools)} tools"
            report.goal(f"definition tokens, {name}", f"≤ {budget:,}", measured, used <= budget)
