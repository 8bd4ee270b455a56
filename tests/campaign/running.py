"""Runs episodes side by side, since most of one is waiting."""

import asyncio
import logging
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from pve_steward.gate import settling
from pve_steward.pve.client import tasks
from tests.campaign.crashes import run_crashes
from tests.campaign.episode import Episode
from tests.campaign.operations import GENERATORS

EPISODE_LENGTH = 30


class LogWitness(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))


async def campaign(seeds, *, at_once=8, crashes=0, generators=GENERATORS, until=lambda counts, violations: False):
    """With `crashes`, each episode kills that many processes instead. Returns the counts and the broken promises."""
    counts, violations, seeds, log = Counter(), [], iter(seeds), LogWitness()

    async def work():
        while not until(counts, violations) and (seed := next(seeds, None)) is not None:
            with tempfile.TemporaryDirectory() as folder:
                async with Episode(seed, Path(folder)) as episode:
                    await (run_crashes(episode, crashes) if crashes else episode.run(EPISODE_LENGTH, generators))
            episode.witness.check_text("\n".join(log.lines), "the log")
            log.lines.clear()
            counts.update(episode.counts + Counter(episodes=1, writes=episode.witness.writes))
            violations.extend((promise, f"seed {seed}: {detail}") for promise, detail in episode.witness.violations)

    await_expected = settling._await_expected
    with ExitStack() as stack:
        # The simulated cluster is hundreds of times quicker than a real one, so the gate's patience is cut to match.
        stack.enter_context(
            patch.object(settling, "_await_expected", lambda *a: await_expected(*a[:-1], min(a[-1], 0.5)))
        )
        stack.enter_context(patch.object(tasks, "SILENT_NODE_SECONDS", 2))
        logging.getLogger("pve_steward").addHandler(log)
        stack.callback(logging.getLogger("pve_steward").removeHandler, log)
        await asyncio.gather(*(work() for _ in range(at_once)))
    return counts, violations
