"""Gets a person's decision on a plan that waits: in the host's prompt, on the page, or at a terminal."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pve_steward.errors import StewardError
from pve_steward.gate import outcome, showing
from pve_steward.gate.approval.gate import OPERATOR_SECONDS, Gate
from pve_steward.gate.approval.ledger import check_open
from pve_steward.gate.approval.verdicts import DEFAULT_WAIT_SECONDS, Approved, Waiting
from pve_steward.gate.callers import Answer, Question, Session
from pve_steward.gate.outcome import Change
from pve_steward.gate.records import OPEN_STATES, UNDECIDED, JobRecord, PlanRecord, Records
from pve_steward.jobs.pages import Pages, page_lock
from pve_steward.jobs.prompts import Prompts
from pve_steward.store import locks

POLL_SECONDS = 0.05
UNSEEN_PROMPT = 'If no prompt was shown, the server\'s owner can set approval = "phrase" or "operator".'
UNANSWERED = "The prompt was not answered. apply_plan asks again, or returns the job if a yes came later."
TOO_LONG = "This plan is too long to show whole here; a narrower call makes a shorter one."


class Decisions:
    def __init__(
        self, gate: Gate, records: Records, start: Callable[[Approved, Session], Awaitable[JobRecord]]
    ) -> None:
        self.pages: Pages | None = None
        """For a server on its user's own machine."""
        self.approvers_page = ""
        """For a shared server: the address at which approvers sign in."""
        self._gate = gate
        self._records = records
        self._start = start
        self._callers: dict[str, tuple[Session, float]] = {}
        self._prompts = Prompts(records, self._answered_late)

    async def wait_for(self, waiting: Waiting, session: Session, wait: float) -> Change | Approved | JobRecord:
        """A job, if a yes has started one."""
        plan = waiting.record
        deadline = min(time.monotonic() + wait, session.deadline)
        if plan.state in UNDECIDED and (question := await self._question(waiting, session)):
            self._gate.note_asked(plan, session)
            patience = min(time.monotonic() + (wait or DEFAULT_WAIT_SECONDS), session.deadline)
            answer = await self._prompts.ask(question, session, patience)
            if self._records.plan_state(plan.id) in OPEN_STATES:
                decided = await self._gate.answer(plan.id, answer, session)
                if isinstance(decided, Approved):
                    return decided
                waiting = decided._replace(is_expected=waiting.is_expected)
        # A call that opens the page answers at once, so that the assistant can point the user to it.
        may_wait = waiting.is_expected or self._is_on_a_page(plan.id)
        if not waiting.host_has_link:
            await self._open_page(plan.id, session)
        has_page = bool(self.approvers_page) or self._is_on_a_page(plan.id)
        if waiting.host_has_link or (may_wait and has_page):
            while self._records.plan_state(plan.id) in UNDECIDED and time.monotonic() < deadline:
                await asyncio.sleep(POLL_SECONDS)
        return await self._as_it_stands(plan, session)

    def remember_caller(self, plan_id: str, session: Session) -> None:
        """A job runs with its caller's rights, which only that caller's own request tells."""
        if not self.approvers_page:
            return
        now = time.monotonic()
        self._callers[plan_id] = Session(session.caller, session.client), now
        while now - self._callers[oldest := next(iter(self._callers))][1] > 2 * OPERATOR_SECONDS:
            del self._callers[oldest]

    def caller_of(self, plan_id: str) -> Session | None:
        """None if the plan came through another process."""
        return self._callers[plan_id][0] if plan_id in self._callers else None

    async def start_approved(self, plan_id: str, session: Session) -> None:
        """For a yes that was given outside any call. `session` is that of the plan's own caller."""
        try:
            await self._start(self._gate.approved(plan_id, session), session)
        except StewardError as error:
            # The page and a call that waits for it may both try.
            if error.code != "plan_used":
                raise

    async def close(self) -> None:
        await self._prompts.close()

    async def _question(self, waiting: Waiting, session: Session) -> Question | None:
        plan = waiting.record
        if waiting.host_may_show == "form" and self._prompts.has_room(plan.id):
            return Question(plan.id, showing.question_text(plan.reviewed, plan.target))
        if waiting.host_may_show == "link" and self.pages and not self._is_on_a_page(plan.id):
            link = await self.pages.link(plan.id, session)
            text = f"Open this page to approve or decline: {showing.phrase_of(plan.reviewed)}"
            return Question(plan.id, text, link) if link else None
        return None

    async def _answered_late(self, plan_id: str, answer: Answer, session: Session) -> None:
        decided = await self._gate.answer(plan_id, answer, session)
        if isinstance(decided, Approved):
            await self._start(decided._replace(is_unattended=True), session)

    async def _open_page(self, plan_id: str, session: Session) -> None:
        is_undecided = self._records.plan_state(plan_id) in UNDECIDED
        if self.pages and is_undecided and not self._is_on_a_page(plan_id):
            await self.pages.open_in_browser(plan_id, session)

    def _is_on_a_page(self, plan_id: str) -> bool:
        return self.pages is not None and locks.is_held(self._records.store, page_lock(plan_id))

    async def _as_it_stands(self, plan: PlanRecord, session: Session) -> Change | JobRecord:
        if self._records.plan_state(plan.id) == "approved":
            await self.start_approved(plan.id, session)
        while self._records.plan_state(plan.id) == "released" and locks.is_held(self._records.store, plan.id):
            await asyncio.sleep(POLL_SECONDS)
        plan = self._records.plan(plan.id) or plan
        if job := self._records.job(plan.id):
            return job
        if plan.state == "declined":
            in_a_prompt = not plan.approver
            next = f"Nothing was sent. {UNSEEN_PROMPT}" if in_a_prompt else "Nothing was sent."
            return outcome.of_plan("declined", plan.reviewed, next=next)
        check_open(plan)
        return outcome.of_plan("needs_confirmation", plan.reviewed, plan.id, next=self._how_to_approve(plan))

    def _how_to_approve(self, plan: PlanRecord) -> str:
        command = f"`pve-steward approve {plan.id}` at a terminal"
        if self._is_on_a_page(plan.id):
            return (
                "A page in the user's browser asks for approval. Tell them, then call apply_plan(plan_id), "
                f"which waits for their answer. If they do not find it, they can run {command}."
            )
        sentences = [UNANSWERED, UNSEEN_PROMPT] if plan.state == "operator" else []
        sentences += [] if showing.fits_a_phrase(plan.reviewed) else [TOO_LONG]
        who = f"an approver to open {self.approvers_page} or" if self.approvers_page else "the user"
        return " ".join([*sentences, f"Ask {who} to run {command}, then call apply_plan(plan_id)."])
