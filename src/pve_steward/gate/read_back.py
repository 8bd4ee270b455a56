"""Reporters read back what facts cannot express: a new volume, an address, a command's output.

A step names its reporter, so that a job can be settled from the store by another process.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pve_steward.errors import StewardError
from pve_steward.gate.plan import Step
from pve_steward.pve.client.tasks import Upid
from pve_steward.pve.inventory.view import Cluster


class Finished(NamedTuple):
    cluster: Cluster
    """Its inventory is from before the job."""
    step: Step
    sent_at: float
    upid: Upid | None
    answer: Any
    """Proxmox's answer, unredacted. None if it was lost, or if the job is settled after a restart."""


class Report(NamedTuple):
    detail: str = ""
    result: dict[str, Any] = {}
    """Merged into the change's `result`: lists are joined, and other values replaced."""


Reporter = Callable[[Finished], Awaitable[Report]]
REPORTERS: dict[str, Reporter] = {}


def reporter(function: Reporter) -> Reporter:
    """Registers it under its own name. Raising `not_as_planned` fails the step; any other error leaves it unknown."""
    REPORTERS[function.__name__] = function
    return function


def not_as_planned(message: str, next: str = "Look at the present state before you try again.") -> StewardError:
    return StewardError("not_as_planned", message, next)
