"""Makes an approved plan again, on fresh reads, and holds it against what the approver was shown."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from pve_steward.errors import StewardError, some
from pve_steward.gate.access import at_least
from pve_steward.gate.callers import Session
from pve_steward.gate.drafts import Drafter
from pve_steward.gate.facts import Observation, stale
from pve_steward.gate.kinds import Review, Target, View
from pve_steward.gate.plan import Plan, Reviewed, Step
from pve_steward.gate.warnings import without_cause
from pve_steward.units import without_ages, without_load
from pve_steward.wire.failures import ProxmoxError


@dataclass
class Difference:
    """How a fresh plan differs from the one shown, where that need not stop the job."""

    dropped: dict[int, StewardError] = field(default_factory=dict)
    """Steps that were shown, by number, and why they are no longer planned."""
    needless: list[int] = field(default_factory=list)
    """Steps whose result someone else has brought about."""
    unapproved: list[Step] = field(default_factory=list)
    """Steps for other guests or volumes, which were not shown. A plan never grows, so they are not sent."""


class Replanner:
    def __init__(
        self, shown: Reviewed, target: Target[Any], new_view: Callable[[], View], draft: Drafter, session: Session
    ) -> None:
        self._shown = shown
        self._target = target
        self._draft = draft
        self._new_view = new_view
        self._session = session

    async def whole_plan(self, view: View, review: Review) -> Difference:
        """Raises `plan_stale` unless the plan still says all that it would do. `view` has read nothing yet."""
        plan = self._shown.plan
        difference = await self._compare(range(len(plan.calls)), view, review)
        if len(difference.needless) == len(plan.steps):
            raise stale(f"it is already so that {plan.steps[0].end.expect[0].says}")
        if difference.dropped and len(plan.calls) > 1:
            # The script would stop there, with its earlier calls done and its later ones not.
            number, error = min(difference.dropped.items())
            raise StewardError(error.code, f"{plan.steps[number].summary}: {error.message}", error.next)
        return difference

    async def later_call(self, call: int) -> Difference:
        """The same for one call of a script, now that those before it are done."""
        if only_sets_up_new_guests(self._shown, call):
            return Difference()
        view = self._new_view()
        return await self._compare([call], view, self._target.review(view))

    async def _compare(self, calls: Sequence[int], view: View, review: Review) -> Difference:
        try:
            numbers, fresh, difference = await self._plan_again(calls, view)
            reviewed = await review.admit(fresh)
            for number in await already_done({n: self._shown.plan.steps[n] for n in difference.dropped}, view):
                del difference.dropped[number]
                difference.needless.append(number)
        except StewardError as error:
            is_outage = isinstance(error, ProxmoxError) and error.retry == "later"
            if is_outage or error.code == "plan_stale":
                raise
            refusal = stale(f"it would now be refused. {error.message.rstrip('.')}")
            if error.retry == "later":
                refusal.retry, refusal.next = "later", f"{error.next} Then plan it again."
            raise refusal from None
        if news := [*self._changed_steps(numbers, reviewed), *self._new_warnings(reviewed)]:
            raise stale(f"the approver was not shown this. {' '.join(news[:5]).rstrip('.')}")
        return difference

    async def _plan_again(self, calls: Sequence[int], view: View) -> tuple[list[int], Plan, Difference]:
        """The numbers of the shown steps that are still planned, and a plan of those steps as they are now."""
        shown = self._shown.plan
        difference = Difference()
        fresh = Plan(shown.summary, include_last=shown.include_last, calls=shown.calls)
        by_call: defaultdict[int, dict[int, Step]] = defaultdict(dict)
        for number, step in enumerate(shown.steps):
            by_call[step.call][number] = step
        await view.look_around()
        # General warnings, as of an offline node, make no plan stale. A tool that minds one gives its own.
        about_the_target = set(view.warnings.all)
        numbers: list[int] = []
        for call in calls:
            if shown.calls[call].tool:
                draft = await self._draft(shown.calls[call], view, self._session)
            else:
                draft = Plan("", list(by_call[call].values()))
            draft.steps = [replace(step, call=call) for step in draft.steps]
            matched = _match(by_call[call], draft, self._target.subject_of, difference)
            numbers += matched
            fresh.steps += matched.values()
            if call != calls[-1]:
                await self._target.foresee(view, matched.values())
            fresh.warnings += draft.warnings
            fresh.left_alone += draft.left_alone
        fresh.warnings += [warning for warning in view.warnings.all if warning not in about_the_target]
        fresh.left_alone += view.warnings.left_alone
        return numbers, fresh, difference

    def _changed_steps(self, numbers: list[int], fresh: Reviewed) -> list[str]:
        news = []
        for number, step, now in zip(numbers, fresh.plan.steps, fresh.judged, strict=True):
            then = self._shown.judged[number]
            reads_otherwise = without_ages(step.summary) != without_ages(self._shown.plan.steps[number].summary)
            if not at_least(then.risk, now.risk):
                news.append(f"Now {now.risk}: {step.summary}.")
            elif others := [label for vmid, label in now.guests.items() if vmid not in then.guests]:
                news.append(f"Now reaches {some(others, 20)}: {step.summary}.")
            elif reads_otherwise and now.risk != "safe":
                news.append(f"Now: {step.summary}.")
        if fresh.moves_protected_guest and not self._shown.moves_protected_guest:
            news.append("It now moves a guest that is under `protect`.")
        return news

    def _new_warnings(self, fresh: Reviewed) -> list[str]:
        if fresh.risk == "safe":
            return []
        known = {_words(warning) for warning in self._shown.plan.warnings}
        left_alone = set(fresh.plan.left_alone)
        return [each for each in fresh.plan.warnings if each not in left_alone and not _was_said(_words(each), known)]


async def already_done(steps: Mapping[int, Step], view: View) -> list[int]:
    """The steps whose result someone else has brought about.

    A reset starts and ends with a running guest, so its end state alone proves nothing. Therefore a step with guards
    counts as done only if they no longer hold.
    """
    seen = Observation(view.api)

    async def is_done(step: Step) -> bool:
        try:
            has_moved_on = not step.guards or bool(await seen.unmet(step.guards))
            return bool(step.end.expect) and has_moved_on and not await seen.unmet(step.end.expect)
        except StewardError:
            return False

    verdicts = await asyncio.gather(*map(is_done, steps.values()))
    return [number for number, verdict in zip(steps, verdicts, strict=True) if verdict]


def only_sets_up_new_guests(reviewed: Reviewed, call: int) -> bool:
    """Such a call was drafted before its guest existed, so a fresh draft could not match it."""
    pairs = list(zip(reviewed.plan.steps, reviewed.judged, strict=True))
    new = {judged.creates for step, judged in pairs if step.call < call}
    return all(judged.guests and judged.guests.keys() <= new for step, judged in pairs if step.call == call)


def _match(
    shown: dict[int, Step], draft: Plan, subject_of: Callable[[Step], str], difference: Difference
) -> dict[int, Step]:
    """For each shown step, the fresh one that sends the same request."""
    unmatched: defaultdict[str, list[Step]] = defaultdict(list)
    for step in draft.steps:
        unmatched[_exact_request(step)].append(step)
    matched = {}
    for number, step in shown.items():
        if same := unmatched[_exact_request(step)]:
            matched[number] = same.pop(0)
        else:
            difference.dropped[number] = stale(f"a fresh plan leaves it out. {_why_left_out(draft)}".rstrip(". "))
    subjects = {subject_of(step) for step in shown.values()}
    extra = [step for steps in unmatched.values() for step in steps]
    instead = [f"{step.summary} ({step.request})" for step in extra if subject_of(step) in subjects]
    if instead:
        raise stale(f"it would now have to {some(instead, 5)}")
    difference.unapproved += extra
    return matched


def _exact_request(step: Step) -> str:
    # The digest is left out, since the gate checks it anyway just before it sends each step.
    params = {key: value for key, value in step.params.items() if key != "digest"}
    return f"{step.request} {sorted(params.items())}"


def _why_left_out(draft: Plan) -> str:
    return " ".join(draft.left_alone) if draft.steps else draft.summary


def _words(warning: str) -> tuple[str, ...]:
    """Without what drifts between two plans: ages, sizes, percentages, and the reason why a read failed."""
    return tuple(re.findall(r"\w+", without_load(without_ages(without_cause(warning)))))


def _was_said(words: tuple[str, ...], known: set[tuple[str, ...]]) -> bool:
    """A warning that only lost words, as when a list of guests got shorter, is no news."""

    def is_part_of(longer: tuple[str, ...]) -> bool:
        remaining = iter(longer)
        return all(word in remaining for word in words)

    return words in known or any(map(is_part_of, known))
