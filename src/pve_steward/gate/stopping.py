"""Which steps of a cancelled job are still sent."""

from collections.abc import Callable

from pve_steward.gate.callers import Stop
from pve_steward.gate.plan import Step
from pve_steward.gate.records import JobRecord


def steps_to_finish(job: JobRecord, stop: Stop, chain_of: Callable[[Step], str]) -> set[int]:
    """Their numbers. A guest that was begun gets all its steps, so that none is left shut down halfway."""
    if stop is Stop.AT_ONCE:
        return set()
    steps, judged = job.reviewed.plan.steps, job.reviewed.judged
    sent = [number for number, progress in enumerate(job.progress) if progress.sent_at]
    begun_chains = {(steps[number].call, chain_of(steps[number])) for number in sent}
    begun_guests = {vmid for number in sent for vmid in judged[number].guests}

    def is_begun(number: int) -> bool:
        guests = judged[number].guests.keys()
        has_only_begun_guests = bool(guests) and guests <= begun_guests
        return has_only_begun_guests or (steps[number].call, chain_of(steps[number])) in begun_chains

    begun = set(filter(is_begun, range(len(steps))))
    # A deletion may rest on what an earlier stage does for another guest, such as a copy.
    first_gap = min((step.stage for number, step in enumerate(steps) if number not in begun), default=None)
    if first_gap is None:
        return begun
    return {number for number in begun if steps[number].stage <= first_gap or judged[number].risk != "destructive"}
