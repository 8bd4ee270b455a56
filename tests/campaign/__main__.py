"""`make soak`."""

import argparse
import asyncio
import sys
import time
from itertools import count

from tests.campaign.guards import CHANGES_THAT_NEED, GUARDS
from tests.campaign.operations import GENERATORS
from tests.campaign.running import campaign


async def soak(options):
    started = time.monotonic()
    counts, violations = await campaign(
        count(options.seed), at_once=12, until=lambda counts, _: counts["changes"] >= options.changes
    )
    crashed, more = await campaign(range(options.seed, options.seed + options.kills // 10), at_once=2, crashes=10)
    for name, number in sorted((counts + crashed).items()):
        print(f"{number:8}  {name}")
    print(f"{len(violations + more):8}  broken promises, in {time.monotonic() - started:.0f} s", flush=True)
    for promise, detail in violations + more:
        print(f"BROKEN {promise}: {detail}")
    unnoticed = [] if options.keep_guards else [name for name in GUARDS if not await is_noticed(name, options.seed)]
    return 1 if violations or more or unnoticed else 0


async def is_noticed(guard, seed):
    promise, removal = GUARDS[guard]
    with removal():
        counts, violations = await campaign(
            range(seed, seed + 60),
            generators=CHANGES_THAT_NEED.get(guard, GENERATORS),
            until=lambda _, found: promise in dict(found),
        )
    found = sum(broken == promise for broken, _ in violations)
    print(f'Without {guard}: "{promise}" was broken {found} times in {counts["changes"]} changes', flush=True)
    return found > 0


parser = argparse.ArgumentParser(description="The long fault campaign.")
parser.add_argument("--changes", type=int, default=10_000, help="approved plans to run")
parser.add_argument("--kills", type=int, default=200, help="processes to run, four in five of them killed")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep-guards", action="store_true", help="do not go on to remove each guard in turn")
sys.exit(asyncio.run(soak(parser.parse_args())))
