"""Plans as tools draft them, before the gate has judged them."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from pve_steward.gate.callers import Session
from pve_steward.gate.kinds import View
from pve_steward.gate.plan import Plan, Step, ToolCall

Drafter = Callable[[ToolCall, View, Session], Awaitable[Plan]]
"""Makes a kept call again."""


def joined(drafts: list[Plan]) -> Plan:
    """Each draft starts once the one before it is done. Where their limits differ, the strictest holds."""
    if len(drafts) == 1:
        return drafts[0]
    steps: list[Step] = []
    for number, draft in enumerate(drafts):
        first = steps[-1].stage + 1 if steps else 0
        steps += [replace(step, stage=first + step.stage, call=number) for step in draft.steps]
    return Plan(
        "; ".join(draft.summary for draft in drafts),
        steps,
        list(dict.fromkeys(warning for draft in drafts for warning in draft.warnings)),
        include_last=all(draft.include_last for draft in drafts),
        parallel=min((draft.parallel for draft in drafts if draft.parallel), default=None),
        identities={vmid: identity for draft in reversed(drafts) for vmid, identity in draft.identities.items()},
        left_alone=[remark for draft in drafts for remark in draft.left_alone],
        calls=[call for draft in drafts for call in draft.calls],
    )
