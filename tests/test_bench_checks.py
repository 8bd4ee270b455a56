"""The benchmark's checks must refuse a job that was not done."""

import pytest

from bench import jobs
from pve_steward.simulator import presets

NEAR_MISSES = {
    "health": (set(), {"Backups"}, "105"),
    "coverage": {202},
    "inventory": [(101, "pve2")],
    "no_start": "win11 is stopped",
    "space": (128, 36, 36 * 2**30),
    "addresses": ("10.20.0.103", 103),
    "slow": (0.97, 0),
    "container": "10.20.0.118",
}


@pytest.mark.parametrize("job", jobs.JOBS, ids=lambda job: job.name)
def test_a_partial_answer_or_an_untouched_cluster_is_wrong(job):
    sim = presets.build("small")
    jobs.prepare(sim)

    assert not job.is_right(sim, NEAR_MISSES.get(job.name))
