"""Whose history is read. Each has up to 1,440 rows and holds a worker, so on a large cluster the samples choose."""

from collections.abc import Callable

from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.metrics.decisions.sizing import LEAST_HISTORY, likely_spare
from pve_steward.pve.metrics.decisions.windows import Window

MOST_BUSY = 150
MOST_SPARE = 150

# What a guest's present sample tells of each load. Traffic is counted since its start.
PRESENT_LOADS: dict[str, Callable[[Guest], float]] = {
    "cpu": lambda guest: (guest.cpu or 0) * (guest.maxcpu or 0),
    "mem": lambda guest: guest.mem or 0,
    "disk": lambda guest: ((guest.diskread or 0) + (guest.diskwrite or 0)) / (guest.uptime or 1),
    "net": lambda guest: ((guest.netin or 0) + (guest.netout or 0)) / (guest.uptime or 1),
}


def worth_reading(guests: list[Guest], window: Window, by: str) -> tuple[list[Guest], str | None]:
    """The guests, and a warning if any are left out."""
    ranked = sorted((guest for guest in guests if not guest.is_template), key=lambda guest: -PRESENT_LOADS[by](guest))
    busy, others = ranked[:MOST_BUSY], ranked[MOST_BUSY:]
    spare = likely_spare(others) if window.seconds >= LEAST_HISTORY else []
    chosen = busy + spare[:MOST_SPARE]
    if len(chosen) == len(ranked):
        return chosen, None
    which = f"the {MOST_BUSY} busiest"
    if spare:
        share = len(spare) if len(spare) <= MOST_SPARE else f"{MOST_SPARE} of the {len(spare)}"
        which += f" and {share} that look idle or oversized"
    return chosen, f"Of {len(ranked)} guests only {which} right now were compared. Give `node` or `guests`."
