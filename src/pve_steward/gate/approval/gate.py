"""Judges a plan, and gets it approved: by nobody, at a prompt, by a phrase, or by the operator."""

import contextlib
import logging
import time
from collections.abc import Iterator

from msgspec.structs import replace

from pve_steward.config.settings import Settings
from pve_steward.errors import StewardError, abridge, not_found, shorten
from pve_steward.gate import outcome, showing
from pve_steward.gate.access import check_access
from pve_steward.gate.approval.kept_secrets import KeptSecrets
from pve_steward.gate.approval.ledger import Ledger, check_open, expired
from pve_steward.gate.approval.routes import Route, check_can_wait, needs_approval, route_of
from pve_steward.gate.approval.verdicts import Approved, Verdict, Waiting
from pve_steward.gate.callers import Answer, Caller, Session
from pve_steward.gate.kinds import Review, View
from pve_steward.gate.plan import Plan, Reviewed, ToolCall
from pve_steward.gate.records import (
    PUT_TO_A_PERSON,
    UNDECIDED,
    JobRecord,
    PlanRecord,
    PlanState,
    Records,
    new_id,
)
from pve_steward.gate.targets import Targets
from pve_steward.store import locks
from pve_steward.store.audit import AuditTrail
from pve_steward.wire.secrets import holds_mask

log = logging.getLogger(__name__)

PLAN_SECONDS = 600
OPERATOR_SECONDS = 3600


class Gate:
    def __init__(self, settings: Settings, targets: Targets, records: Records, audit: AuditTrail) -> None:
        self._settings = settings
        self._targets = targets
        self._records = records
        self._audit = audit
        self._ledger = Ledger(records, audit)
        self.secrets = KeptSecrets(OPERATOR_SECONDS)

    async def submit(self, plan: Plan, view: View, session: Session, *, dry_run: bool) -> Verdict:
        plan = replace(plan, warnings=[*plan.warnings, *view.warnings.all], calls=plan.calls or [ToolCall()])
        if not plan.steps:
            return outcome.of_plan("unchanged", Reviewed(plan, "safe"))
        review = self._targets.by_name[view.name].review(view)
        with self.recording_refusal(session, plan.summary, view.name):
            if any(holds_mask(value) for step in plan.steps for value in step.params.values()):
                raise StewardError("invalid_argument", "A masked secret is never written back.", "Give the real value.")
            reviewed = await review.admit(plan)
            if len(plan.calls) > 1:
                reviewed.plan.summary = showing.script_summary(reviewed)
            if len(self._targets.names_for(session.caller)) > 1:
                reviewed.plan.summary += f" on cluster {view.name}"
            if dry_run or needs_approval(reviewed, self._settings.confirm):
                reviewed.plan.warnings[:0] = await review.lacking_privileges(plan.steps)
            if not dry_run:
                check_can_wait(reviewed, session, self._settings)
            record = self._add_plan(reviewed, view.name, session, "draft" if dry_run else "pending")
        if dry_run:
            phrase = showing.phrase_of(reviewed) if self._route(record, session) == "phrase" else None
            return outcome.of_plan("planned", reviewed, record.id, confirm=phrase)
        return self._proceed(record, session, None, (view, review))

    async def apply(self, plan_id: str, confirm: str | None, session: Session) -> Verdict:
        record = self.find_plan(plan_id.strip(), session.caller)
        if record and record.state == "started":
            return Waiting(record)
        return self._proceed(self._reopen(plan_id, session), session, confirm)

    def note_asked(self, record: PlanRecord, session: Session) -> None:
        """From its first prompt on, a plan lasts as long as one for the operator."""
        record = self._records.plan(record.id) or record
        if record.state in UNDECIDED:
            expires = 0 if record.state in PUT_TO_A_PERSON else time.time() + OPERATOR_SECONDS
            self._ledger.move(record, "asked", record.caller, session.client, expires=expires)

    async def answer(self, plan_id: str, answer: Answer, session: Session) -> Approved | Waiting:
        """The answer to a prompt. A yes that was given elsewhere meanwhile stands, unless a No comes in time."""
        record = self.find_plan(plan_id, session.caller)
        if record and (record.state == "started" or (record.state == "approved" and answer != "no")):
            return Waiting(record)
        record = self._reopen(plan_id, session)
        if answer == "yes":
            return Approved(record, f"user of {session.client}")
        if answer == "no":
            self._ledger.move(record, "declined", record.caller, session.client)
        elif answer == "dismissed" and record.state == "asked":
            self._ledger.move(record, "operator", record.caller, session.client)
        return Waiting(record, host_has_link=answer == "opened")

    def approved(self, plan_id: str, session: Session) -> Approved:
        """A plan that the operator has approved, to be started outside any call."""
        record = self._reopen(plan_id, session)
        assert record.state == "approved"
        return Approved(record, record.approver, is_unattended=True)

    def decide(
        self, plan_id: str, approver: Caller, client: str, *, approve: bool, at_terminal: bool = False
    ) -> PlanRecord:
        """The operator's yes or no: someone at this machine's terminal or desktop, or an approver over HTTP."""
        with self.recording_refusal(Session(approver, client), f"decide on plan {shorten(plan_id, 40)}"):
            record = self._records.plan(plan_id)
            if record is None or not (at_terminal or self.may_decide(approver, record)):
                raise not_found("plan for you to approve", plan_id, [], "Nobody approves their own plan.")
            (self.check_can_run if approve else check_open)(record)
            state: PlanState = "approved" if approve else "declined"
            self._ledger.move(record, state, approver.name, client, f"operator {approver.name}")
        return record

    def may_decide(self, approver: Caller, record: PlanRecord) -> bool:
        return approver.grant.approver and record.caller != approver.name and self._targets.include(record, approver)

    def waiting_plans(self) -> list[PlanRecord]:
        """Those that wait for a yes, and could run after one."""
        return [record for record in self._records.open_plans() if not self._why_it_cannot_run(record)]

    def check_can_run(self, record: PlanRecord) -> None:
        check_open(record)
        if reason := self._why_it_cannot_run(record):
            raise expired(reason)

    def find_plan(self, plan_id: str, caller: Caller) -> PlanRecord | None:
        record = self._records.plan(plan_id)
        return record if record and caller.owns(record.caller) and self._targets.include(record, caller) else None

    def spend(self, approved: Approved, job: JobRecord, session: Session) -> None:
        """Uses the plan up and records its job, in one transaction. So no plan runs twice."""
        record = approved.record
        assert not self.secrets.are_missing_for(record), "its masks would be sent"
        with self._records.store.transaction():
            state: PlanState = "started" if approved.is_unattended else "used"
            self._ledger.move(record, state, record.caller, session.client, approved.approver, job=job.id)
            self._records.add_job(job)
        self.secrets.forget(record.id)

    def release(self, approved: Approved, session: Session) -> None:
        """Tells the process that holds the plan's secrets to run it."""
        self._ledger.move(approved.record, "released", session.caller.name, session.client, approved.approver)

    def released(self, held: PlanRecord) -> Approved:
        """The other side of `release`."""
        record = self._records.plan(held.id) or held
        record.reviewed = held.reviewed
        return Approved(record, record.approver, is_unattended=True)

    @contextlib.contextmanager
    def recording_refusal(self, session: Session, what: str, target: str = "") -> Iterator[None]:
        try:
            yield
        except StewardError as error:
            details = {
                "target": target,
                "summary": shorten(what, 1000),
                "code": error.code,
                "detail": abridge(error.message, 500),
            }
            try:
                self._audit.record("refused", session.caller.name, client=session.client, **details)
            except StewardError as unrecorded:
                log.error("%s", unrecorded.message)
            raise

    def _add_plan(self, reviewed: Reviewed, name: str, session: Session, state: PlanState) -> PlanRecord:
        now = time.time()
        reviewed.limits = self._targets.limits(name, session.caller)
        record = PlanRecord(
            id=new_id("p"),
            target=name,
            address=self._targets.address(name),
            caller=session.caller.name,
            client=session.client,
            state=state,
            approver="",
            has_secrets=False,
            expires=0,
            reviewed=reviewed,
        )
        record.expires = now + (OPERATOR_SECONDS if self._route(record, session) == "operator" else PLAN_SECONDS)
        self._ledger.add(record)
        self.secrets.keep(record)
        return record

    def _reopen(self, plan_id: str, session: Session) -> PlanRecord:
        with self.recording_refusal(session, f"apply plan {shorten(plan_id, 40)}"):
            record = self.find_plan(plan_id.strip(), session.caller)
            if record is None:
                raise not_found("plan of yours", plan_id, [], "Call the change tool again for a new plan.")
            self.check_can_run(record)
            if kept := self.secrets.whole_plan(record.id):
                record.reviewed = kept.reviewed
            elif record.has_secrets and not locks.is_held(self._records.store, record.id):
                raise expired("held a secret, which only the process that made it knew")
            elif record.has_secrets and record.reviewed.limits != self._targets.limits(record.target, session.caller):
                # Its holder would judge it by the settings of the server that made it, and not by ours.
                raise expired("holds a secret, and was made by a server with other limits")
            access = self._targets.view(record.target, session.caller).access
            check_access(access, record.reviewed.risk, showing.phrase_of(record.reviewed))
        return record

    def _why_it_cannot_run(self, record: PlanRecord) -> str | None:
        if not record.reviewed.plan.calls:
            return "was made by an earlier release"
        holders = (record.maker, record.id)
        if self.secrets.are_missing_for(record) and not any(
            locks.is_held(self._records.store, name) for name in holders
        ):
            return "held a secret, which only the process that made it knew"
        return None

    def _route(self, record: PlanRecord, session: Session) -> Route:
        return route_of(record, session, self._settings)

    def _proceed(
        self,
        record: PlanRecord,
        session: Session,
        confirm: str | None,
        just_admitted: tuple[View, Review] | None = None,
    ) -> Verdict:
        route = self._route(record, session)
        phrase = showing.phrase_of(record.reviewed)
        lacks_phrase = route == "phrase" and confirm is None
        if record.state == "draft" and (route == "operator" or lacks_phrase):
            self._records.move_plan(record, "pending")
        if route == "operator":
            # Under `operator` the host is not trusted with the page's secret. One that ignored a prompt gets no link.
            trusts_host = self._settings.approval != "operator" and record.state not in PUT_TO_A_PERSON
            return Waiting(record, "link" if session.hand_link and trusts_host else None, just_admitted is None)
        if lacks_phrase:
            next = "Show this to the user. If they agree, call apply_plan(plan_id, confirm)."
            return outcome.of_plan("needs_confirmation", record.reviewed, record.id, confirm=phrase, next=next)
        if confirm is not None and confirm.strip() != phrase:
            with self.recording_refusal(session, phrase, record.target):
                raise StewardError(
                    "wrong_phrase",
                    "That is not this plan's phrase; nothing was sent.",
                    "Pass `confirm` exactly as the plan gave it.",
                )
        if route == "ask":
            return Waiting(record, "form", just_admitted is None)
        approver = {"none": record.approver or "not needed", "yes": "--yes", "phrase": "phrase"}[route]
        return Approved(record, approver, just_admitted is None, just_admitted)
