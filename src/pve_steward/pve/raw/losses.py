"""What a raw write would destroy, stop or take off the network, in plain words.

These become warnings, and a plan is stale once a warning gains a word. So each list is whole and sorted, and no
warning holds a count or a figure that drifts. What a hazard says of a request is not repeated here.
"""

from pve_steward.errors import StewardError
from pve_steward.pve.review.endpoint import endpoint_at
from pve_steward.pve.review.loss import Loss, Request
from pve_steward.wire.failures import ProxmoxError

OUTAGES = ("unreachable", "node_unreachable", "timeout", "bad_answer")


async def find_losses(request: Request) -> list[Loss]:
    """Worst first.

    What a known dead node or storage holds stays unnamed, or it could never be removed. After a mere outage the names
    can be had, so nobody is asked to approve without them.
    """
    warnings = request.cluster.warnings
    errors_before = len(warnings.read_errors)
    losses = []
    for check, unnamed in endpoint_at(request.method, request.path).losses:
        try:
            losses += await check(request)
        except StewardError as error:
            losses.append(Loss(unnamed.harm, f"{unnamed.what}, which could not be named ({error.code})"))
            warnings.unseen("what this would affect", error)
    for failed in warnings.read_errors[errors_before:]:
        if isinstance(failed, ProxmoxError) and failed.code in OUTAGES:
            message = f"What this would destroy or stop could not be read. {failed.message}"
            raise ProxmoxError(failed.code, message, failed.next, "later")
    return sorted({loss.what: loss for loss in losses}.values(), key=lambda loss: loss.harm)
