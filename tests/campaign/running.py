"""Runs episodes, each on a clock of its own that skips every wait."""

import logging
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.campaign.crashes import run_crashes
from tests.campaign.episode import Episode
from tests.campaign.operations import GENERATORS
from tests.clock import run

EPISODE_LENGTH = 30


class LogWitness(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))


@contextmanager
def logged_lines():
    witness, logger = LogWitness(), logging.getLogger("pve_steward")
    logger.addHandler(witness)
    try:
        yield witness.lines
    finally:
        logger.removeHandler(witness)


def run_episode(seed, *, crashes=0, generators=GENERATORS):
    """With `crashes`, it kills that many processes instead. Returns the counts and the broken promises."""

    async def play(folder):
        async with Episode(seed, folder) as episode:
            await (run_crashes(episode, crashes) if crashes else episode.run(EPISODE_LENGTH, generators))
        return episode

    with tempfile.TemporaryDirectory() as folder, logged_lines() as lines:
        episode = run(play(Path(folder)))
    episode.witness.check_text("\n".join(lines), "the log")
    counts = episode.counts + Counter(episodes=1, writes=episode.witness.writes)
    return counts, [(promise, f"seed {seed}: {detail}") for promise, detail in episode.witness.violations]


def add_up(episodes, until=lambda counts, violations: False):
    """Takes the results of `run_episode` until they suffice."""
    counts, violations = Counter(), []
    for counted, broken in episodes:
        counts.update(counted)
        violations.extend(broken)
        if until(counts, violations):
            break
    return counts, violations
