"""What the gate says of a plan: an answer for the caller, leave to run it, or that a person must decide."""

from typing import Literal, NamedTuple

from pve_steward.gate.kinds import Review, View
from pve_steward.gate.outcome import Change
from pve_steward.gate.records import PlanRecord

DEFAULT_WAIT_SECONDS = 45


class Approved(NamedTuple):
    """A plan that may run now."""

    record: PlanRecord
    approver: str
    has_waited: bool = True
    """Then it is planned again before it runs."""
    just_admitted: tuple[View, Review] | None = None
    """The view and review that admitted it, if it has not waited and is run by the same process."""
    is_unattended: bool = False
    """No call waits for its job, so apply_plan will return that."""


class Waiting(NamedTuple):
    """A plan that is a person's to decide. They may have done so already."""

    record: PlanRecord
    host_may_show: Literal["form", "link"] | None = None
    is_expected: bool = False
    """The caller knew of the plan before this call, which may therefore wait for the decision."""
    host_has_link: bool = False


Verdict = Change | Approved | Waiting
