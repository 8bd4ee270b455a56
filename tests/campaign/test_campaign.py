"""The quick campaign. `make soak` runs the long one, and removes every guard in turn."""

import pytest

from tests.campaign.guards import run_without
from tests.campaign.running import add_up, run_episode


def test_no_promise_is_broken_under_faults():
    counts, violations = add_up(map(run_episode, range(6)))
    assert violations == []
    assert counts["ended done"] > 40
    assert counts["ended failed"] > 5
    assert sum(number for name, number in counts.items() if name.startswith("judged")) > 40


@pytest.mark.linux
def test_no_promise_is_broken_when_the_server_is_killed():
    counts, violations = run_episode(1, crashes=5)
    assert violations == []
    assert sum(number for name, number in counts.items() if name.startswith("SIGKILL")) >= 3


@pytest.mark.parametrize("guard", ["approval", "audit before sending", "replanning"])
def test_the_campaign_notices_a_missing_guard(guard):
    _, _, times_broken = run_without(guard, range(6))
    assert times_broken
