"""Lets a node clean up after a VM before we start that VM again.

When QEMU exits, the node runs `qm cleanup`, which is no task. If that finds the VM running again, it waits 30 seconds
for it to end, and holds the lock on its config all the while.
"""

import asyncio
import time
from weakref import WeakKeyDictionary

from pve_steward.gate.plan import Judged, Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.wire.reader import Reader

CLEANUP_SECONDS = 3

_STOPPED_AT: WeakKeyDictionary[object, dict[int | None, float]] = WeakKeyDictionary()


def note_if_stopped(api: Reader, step: Step, judged: Judged) -> None:
    if judged.action in ("stop", "shutdown", "hibernate") and "/qemu/" in step.path:
        _STOPPED_AT.setdefault(api.origin, {})[guest_id_of(step)] = time.monotonic()


async def wait_for_cleanup(api: Reader, step: Step, judged: Judged) -> None:
    stopped_at = _STOPPED_AT.get(api.origin, {}).get(guest_id_of(step))
    if stopped_at is not None and judged.action in ("start", "resume"):
        await asyncio.sleep(stopped_at + CLEANUP_SECONDS - time.monotonic())
