"""The quick campaign. `make soak` runs the long one, and removes every guard in turn."""

import pytest

from tests.campaign.guards import GUARDS
from tests.campaign.running import campaign


async def test_no_promise_is_broken_under_faults():
    counts, violations = await campaign(range(8))
    assert violations == []
    assert counts["ended done"] > 40
    assert counts["ended failed"] > 5


async def test_no_promise_is_broken_when_the_server_is_killed():
    counts, violations = await campaign([1], crashes=5)
    assert violations == []
    assert sum(number for name, number in counts.items() if name.startswith("SIGKILL")) >= 3


@pytest.mark.parametrize("guard", ["approval", "audit before sending"])
async def test_the_campaign_notices_a_missing_guard(guard):
    promise, removal = GUARDS[guard]
    with removal():
        _, violations = await campaign(range(2))
    assert promise in dict(violations)
