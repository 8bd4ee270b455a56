"""`make soak`."""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.campaign.guards import GUARDS, run_without
from tests.campaign.running import add_up, run_episode

KILLS_PER_EPISODE = 10


def soak(options, pool):
    started = time.monotonic()
    counts, violations = add_up(episodes(options, pool), until=lambda counts, _: counts["changes"] >= options.changes)
    seeds = range(options.seed, options.seed + options.kills // KILLS_PER_EPISODE)
    crashed, more = add_up(pool.map(partial(run_episode, crashes=KILLS_PER_EPISODE), seeds))
    for name, number in sorted((counts + crashed).items()):
        print(f"{number:8}  {name}")
    print(f"{len(violations + more):8}  broken promises, in {time.monotonic() - started:.0f} s", flush=True)
    for promise, detail in violations + more:
        print(f"BROKEN {promise}: {detail}")
    is_noticed = options.keep_guards or notices_each_missing_guard(options, pool)
    return 1 if violations or more or not is_noticed else 0


def episodes(options, pool):
    """Without end, in the order of their seeds. Each process has one under way and one to follow."""
    seed, pending = options.seed, []
    try:
        while True:
            while len(pending) < 2 * options.processes:
                pending.append(pool.submit(run_episode, seed))
                seed += 1
            yield pending.pop(0).result()
    finally:
        for future in pending:
            future.cancel()


def notices_each_missing_guard(options, pool):
    results = pool.map(partial(run_without, seeds=range(options.seed, options.seed + 60)), GUARDS)
    unnoticed = []
    for guard, (promise, counts, times) in zip(GUARDS, results, strict=True):
        print(f'Without {guard}: "{promise}" was broken {times} times in {counts["changes"]} changes', flush=True)
        if not times:
            unnoticed.append(guard)
    return not unnoticed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="The long fault campaign.")
    parser.add_argument("--changes", type=int, default=10_000, help="approved plans to run")
    parser.add_argument("--kills", type=int, default=200, help="processes to run, four in five of them killed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="episodes to run at once")
    parser.add_argument("--keep-guards", action="store_true", help="do not go on to remove each guard in turn")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.processes) as pool:
        sys.exit(soak(options, pool))
