"""What a raw write would destroy, stop or take off the network, in plain words.

These become warnings, and a plan is stale once a warning gains a word. So each list is whole and sorted, and no
warning holds a count or a figure that drifts. What a hazard says of a request is not repeated here.
"""

from pve_steward.errors import StewardError
from pve_steward.pve.review.endpoint import endpoint_at
from pve_steward.pve.review.loss import Loss, Request


async def find_losses(request: Request) -> list[Loss]:
    """Worst first."""
    losses = []
    for check, unnamed in endpoint_at(request.method, request.path).losses:
        try:
            losses += await check(request)
        except StewardError as error:
            losses.append(Loss(unnamed.harm, f"{unnamed.what}, which could not be named ({error.code})"))
            request.cluster.warnings.unseen("what this would affect", error)
    return sorted({loss.what: loss for loss in losses}.values(), key=lambda loss: loss.harm)
