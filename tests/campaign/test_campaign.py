"""The quick campaign. `make soak` runs the long one, and removes every guard in turn."""

import pytest

from tests.campaign.guards import CHANGES_THAT_NEED, GUARDS
from tests.campaign.operations import GENERATORS
from tests.campaign.running import campaign


async def test_no_promise_is_broken_under_faults():
    counts, violations = await campaign(range(6))
    assert violations == []
    assert counts["ended done"] > 40
    assert counts["ended failed"] > 5
    assert sum(number for name, number in counts.items() if name.startswith("judged")) > 40


async def test_no_promise_is_broken_when_the_server_is_killed():
    counts, violations = await campaign([1], crashes=5)
    assert violations == []
    assert sum(number for name, number in counts.items() if name.startswith("SIGKILL")) >= 3


@pytest.mark.parametrize("guard", ["approval", "audit before sending", "replanning"])
async def test_the_campaign_notices_a_missing_guard(guard):
    promise, removal = GUARDS[guard]
    with removal():
        _, violations = await campaign(
            range(6),
            at_once=1,
            generators=CHANGES_THAT_NEED.get(guard, GENERATORS),
            until=lambda _, found: promise in dict(found),
        )
    assert promise in dict(violations)
