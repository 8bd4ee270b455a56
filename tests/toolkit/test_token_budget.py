"""Tool definitions are paid for in every conversation, so they have a budget."""

import pytest

from bench.tokens import DEFINITION_BUDGETS, count_definitions
from pve_steward.gate.callers import local_caller
from pve_steward.server.assembly import open_toolbox
from pve_steward.server.definitions import definitions


@pytest.mark.parametrize("name", DEFINITION_BUDGETS)
def test_definitions_fit_their_budget_with_everything_described(name):
    settings, budget = DEFINITION_BUDGETS[name]
    toolbox = open_toolbox(demo=True, environment=settings)
    assert toolbox.problem is None
    tools = definitions(toolbox.offer(local_caller()))

    assert tools
    assert count_definitions(tools) <= budget
    for tool in tools:
        assert tool["description"]
        assert all(argument.get("description") for argument in tool["inputSchema"]["properties"].values()), tool["name"]
