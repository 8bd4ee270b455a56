"""Ages are judged by our clock, so it must agree with the nodes'."""

import pytest


@pytest.mark.parametrize(
    ("tool", "arguments"), [("prune_backups", {"storage": "TrueNas_NVMe"}), ("delete_snapshots", {})]
)
async def test_nothing_goes_by_age_while_our_clock_runs_ahead(assistant, sim, tool, arguments):
    for node in sim.nodes.values():
        node.clock_offset = -100 * 86400
    assert (await assistant.error(tool, max_age_days=30, **arguments))["code"] == "clock_ahead"
