"""Every change passes here: plan, policy, approval, and then a job."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Literal

import httpx2
from msgspec.structs import replace

from pve_steward.config.loading import state_path
from pve_steward.config.settings import Risk, Settings, lowest_access
from pve_steward.errors import StewardError, not_found, shorten
from pve_steward.gate import outcome, showing
from pve_steward.gate.access import at_least, check_access
from pve_steward.gate.callers import Answer, Caller, Question, Session
from pve_steward.gate.drafts import Drafter
from pve_steward.gate.outcome import Change
from pve_steward.gate.plan import Plan, Progress, Reviewed, ToolCall
from pve_steward.gate.records import JobRecord, PlanRecord, PlanState, Records, new_id, without_secrets
from pve_steward.gate.replanning import Replanner
from pve_steward.jobs.worker import Jobs
from pve_steward.pve.client.tasks import Upid
from pve_steward.pve.inventory.decisions.scope import Scope
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review.privileges import lacking_privileges
from pve_steward.pve.review.review import Review
from pve_steward.pve.target import Link
from pve_steward.store.audit import AuditTrail
from pve_steward.store.database import Store
from pve_steward.wire.secrets import holds_mask

log = logging.getLogger(__name__)

PLAN_SECONDS = 600
OPERATOR_SECONDS = 3600
DEFAULT_WAIT_SECONDS = 45
UNSEEN_PROMPT = 'If no prompt was shown, the server\'s owner can set approval = "phrase" or "operator".'
TOO_LONG = "Only a terminal shows a plan this long in whole; a narrower call makes a shorter one. "

Route = Literal["none", "yes", "ask", "phrase", "operator"]


class Gate:
    def __init__(self, settings: Settings, transports: Mapping[str, httpx2.AsyncBaseTransport] | None = None) -> None:
        self.settings = settings
        self.store = Store(state_path(settings))
        self.records = Records(self.store)
        self.audit = AuditTrail(self.store, settings.secrets())
        self._links = {name: Link(target, (transports or {}).get(name)) for name, target in settings.targets.items()}
        self.jobs = Jobs(self.records, self.audit, self._links)
        self.draft: Drafter = _without_tools
        """The toolbox puts its own here."""
        self._with_secrets: dict[str, PlanRecord] = {}

    def targets(self, caller: Caller) -> list[str]:
        granted = caller.grant.targets
        return [name for name in self.settings.targets if granted is None or name in granted]

    def cluster(self, name: str, caller: Caller) -> Cluster:
        """A new view of a cluster, which can only read."""
        if name not in self.targets(caller):
            raise not_found("target", name, self.targets(caller), f"Use one of {', '.join(self.targets(caller))}.")
        target, grant = self.settings.targets[name], caller.grant
        scope = Scope([target.allow, grant.allow], [target.protect, grant.protect])
        access = lowest_access(self.settings.access, target.access, grant.access)
        return Cluster(name, self.settings, self._links[name].reader, scope, access)

    def address(self, target: str) -> str:
        return self._links[target].address

    def request_counts(self) -> dict[str, Mapping[tuple[str, str], int]]:
        """For each target, by method and by status or error code."""
        return {name: link.connection.request_counts for name, link in self._links.items()}

    async def submit(self, plan: Plan, cluster: Cluster, session: Session, *, dry_run: bool, wait: float) -> Change:
        plan = replace(plan, warnings=[*plan.warnings, *cluster.all_warnings], calls=plan.calls or [ToolCall()])
        if not plan.steps:
            return outcome.of_plan("unchanged", Reviewed(plan, "safe"))
        review = Review(cluster)
        with self.recording_refusal(session, plan.summary, cluster.name):
            if any(holds_mask(value) for step in plan.steps for value in step.params.values()):
                raise StewardError("invalid_argument", "A masked secret is never written back.", "Give the real value.")
            reviewed = await review.admit(plan)
            if len(plan.calls) > 1:
                reviewed.plan.summary = showing.script_summary(reviewed)
            if len(self.targets(session.caller)) > 1:
                reviewed.plan.summary += f" on cluster {cluster.name}"
            if dry_run or _needs_approval(reviewed, self.settings.confirm):
                reviewed.plan.warnings[:0] = await lacking_privileges(cluster.api, plan.steps)
            if not dry_run:
                self._check_can_wait(reviewed, session)
            record = self._add_plan(reviewed, cluster.name, session)
        if dry_run:
            phrase = showing.phrase_of(reviewed) if self._route(record, session) == "phrase" else None
            return outcome.of_plan("planned", reviewed, record.id, confirm=phrase)
        return await self._proceed(record, session, None, wait, review)

    async def apply(self, plan_id: str, confirm: str | None, session: Session, wait: float) -> Change:
        return await self._proceed(self._reopen(plan_id, session), session, confirm, wait)

    async def answer(self, plan_id: str, answer: Answer, session: Session, wait: float) -> Change:
        """The answer to a question that ended an earlier call."""
        record = self._reopen(plan_id, session)
        if record.state != "asked":
            return await self._proceed(record, session, None, wait)
        return await self._answered(record, session, answer, wait)

    def decide(
        self, plan_id: str, approver: Caller, client: str, *, approve: bool, at_terminal: bool = False
    ) -> PlanRecord:
        """The operator's yes or no: someone at a terminal, or another caller with the approver right."""
        with self.recording_refusal(Session(approver, client), f"decide on plan {shorten(plan_id, 40)}"):
            record = self.records.plan(plan_id)
            if record is None or not (at_terminal or record in self.awaiting(approver)):
                raise not_found("plan for you to approve", plan_id, [], "Nobody approves their own plan.")
            check_open(record)
            state: PlanState = "approved" if approve else "declined"
            self._move(record, state, approver.name, client, f"operator {approver.name}")
        return record

    def awaiting(self, approver: Caller) -> list[PlanRecord]:
        """The open plans of other callers that this one may approve."""
        targets = self.targets(approver) if approver.grant.approver else []
        return [
            plan for plan in self.records.open_plans() if plan.caller != approver.name and self._is_on(plan, targets)
        ]

    def find_plan(self, plan_id: str, caller: Caller) -> PlanRecord | None:
        record = self.records.plan(plan_id)
        return record if record and record.caller == caller.name and self._is_on(record, self.targets(caller)) else None

    def find_job(self, job_id: str, caller: Caller) -> JobRecord | None:
        """Also by its plan's ID. A job that nobody runs any more begins to be settled."""
        job = self.jobs.live(job_id) or self.records.job(job_id)
        if job is None or job.caller != caller.name or not self._is_on(job, self.targets(caller)):
            return None
        return self.jobs.adopt(job, Review(self.cluster(job.target, caller)))

    async def follow_task(self, target: str, upid: Upid) -> str:
        return await self._links[target].tasks.verdict(upid)

    def cancel(self, job: JobRecord, session: Session) -> None:
        """No further step of it is sent, by whichever process runs it."""
        self.jobs.halt(job.id)
        with self.store.transaction():
            self.records.cancel(job.id)
            self.audit.record("cancelled", session.caller.name, client=session.client, target=job.target, job=job.id)

    @contextlib.contextmanager
    def recording_refusal(self, session: Session, what: str, target: str = "") -> Iterator[None]:
        try:
            yield
        except StewardError as error:
            details = {
                "target": target,
                "summary": shorten(what, 1000),
                "code": error.code,
                "detail": shorten(error.message, 500),
            }
            try:
                self.audit.record("refused", session.caller.name, client=session.client, **details)
            except StewardError as unrecorded:
                log.error("%s", unrecorded.message)
            raise

    async def close(self, drain_seconds: float | None = 0) -> None:
        await self.jobs.drain(drain_seconds)
        for link in self._links.values():
            await link.close()
        self.store.close()

    def _is_on(self, record: PlanRecord | JobRecord, targets: list[str]) -> bool:
        return record.target in targets and record.address == self.address(record.target)

    def _check_can_wait(self, reviewed: Reviewed, session: Session) -> None:
        """A command ends before the operator answers, and a plan's secrets end with it."""
        needs_operator = self.settings.approval == "operator" and _needs_approval(reviewed, self.settings.confirm)
        is_retention = session.assume_yes and _only_retention(reviewed)
        if session.command_line and needs_operator and not is_retention and without_secrets(reviewed) != reviewed:
            raise StewardError(
                "unsupported",
                "This plan holds a secret or a guest's command. Those are kept in memory only, so the command line "
                "cannot keep it until the operator approves. Nothing was sent.",
                "Make the same call through a running `pve-steward serve`, from an assistant or over HTTP. "
                "Approve it with `pve-steward approve`, then call apply_plan on that server.",
                "no",
            )

    def _add_plan(self, reviewed: Reviewed, name: str, session: Session) -> PlanRecord:
        now = time.time()
        record = PlanRecord(
            new_id("p"),
            name,
            self.address(name),
            session.caller.name,
            session.client,
            "pending",
            "",
            False,
            0,
            reviewed,
        )
        record.expires = now + (OPERATOR_SECONDS if self._route(record, session) == "operator" else PLAN_SECONDS)
        self.store.clear_old()
        with self.store.transaction():
            self.records.add_plan(record)
            self._record("planned", record, record.caller, session.client, risk=reviewed.risk)
        self._with_secrets = {
            id: kept for id, kept in self._with_secrets.items() if kept.expires + OPERATOR_SECONDS > now
        }
        if record.has_secrets:
            self._with_secrets[record.id] = record
        return record

    def _reopen(self, plan_id: str, session: Session) -> PlanRecord:
        with self.recording_refusal(session, f"apply plan {shorten(plan_id, 40)}"):
            record = self.find_plan(plan_id.strip(), session.caller)
            if record is None:
                raise not_found("plan of yours", plan_id, [], "Call the change tool again for a new plan.")
            check_open(record)
            if record.has_secrets:
                if record.id not in self._with_secrets:
                    raise _expired("held a secret, which only the process that made it knew")
                record.reviewed = self._with_secrets[record.id].reviewed
            if not record.reviewed.plan.calls:
                raise _expired("was made by an earlier release")
            access = self.cluster(record.target, session.caller).access
            check_access(access, record.reviewed.risk, showing.phrase_of(record.reviewed))
        return record

    def _route(self, record: PlanRecord, session: Session) -> Route:
        reviewed, mode = record.reviewed, self.settings.approval
        # A person at the command line is asked before every change.
        confirm = "safe" if session.command_line and session.ask and mode != "operator" else self.settings.confirm
        if record.state == "approved" or not _needs_approval(reviewed, confirm):
            return "none"
        if mode == "operator" or record.state == "operator":
            return "yes" if session.assume_yes and _only_retention(reviewed) else "operator"
        if session.assume_yes:
            return "yes"
        if session.ask and session.command_line:
            return "ask"
        if session.ask and mode == "auto":
            return "ask" if showing.fits_a_prompt(reviewed) else "operator"
        takes_a_phrase = mode == "phrase" or reviewed.risk != "destructive"
        return "phrase" if takes_a_phrase and showing.fits_a_phrase(reviewed) else "operator"

    async def _proceed(
        self, record: PlanRecord, session: Session, confirm: str | None, wait: float, review: Review | None = None
    ) -> Change:
        """`review` is the one that admitted the plan, if that was in this very call."""
        route, phrase = self._route(record, session), showing.phrase_of(record.reviewed)
        if route == "operator":
            return _for_operator(record, "" if showing.fits_a_phrase(record.reviewed) else TOO_LONG)
        if route == "phrase" and confirm is None:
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
            assert session.ask
            asked_at = time.monotonic()
            self._move(record, "asked", record.caller, session.client)
            text = showing.question_text(record.reviewed, record.target)
            answer = await session.ask(Question(record.id, text, wait or DEFAULT_WAIT_SECONDS))
            return await self._answered(record, session, answer, wait - (time.monotonic() - asked_at))
        approver = {"none": record.approver or "not needed", "yes": "--yes", "phrase": "phrase"}[route]
        return await self._run(record, session, approver, wait, review)

    async def _answered(self, record: PlanRecord, session: Session, answer: Answer, wait: float) -> Change:
        if answer == "yes":
            return await self._run(record, session, f"user of {session.client}", wait)
        if answer == "no":
            self._move(record, "declined", record.caller, session.client)
            return outcome.of_plan("declined", record.reviewed, next=f"Nothing was sent. {UNSEEN_PROMPT}")
        self._move(record, "operator", record.caller, session.client, expires=time.time() + OPERATOR_SECONDS)
        return _for_operator(record, f"The prompt was not answered. {UNSEEN_PROMPT} ")

    async def _run(
        self, record: PlanRecord, session: Session, approver: str, wait: float, review: Review | None = None
    ) -> Change:
        progress = [Progress() for _ in record.reviewed.plan.steps]
        job = JobRecord(
            new_id("j"),
            record.id,
            record.target,
            record.address,
            record.caller,
            "running",
            time.time(),
            None,
            record.reviewed,
            progress,
        )
        lock = self.jobs.own(job.id)
        assert lock, "nobody else knows this ID yet"
        try:
            with self.store.transaction():
                self._move(record, "used", record.caller, session.client, approver, job=job.id)
                self.records.add_job(job)
        except StewardError:
            self.jobs.disown(lock)
            raise
        self._with_secrets.pop(record.id, None)
        new_view = partial(self.cluster, record.target, session.caller)
        replanner = Replanner(record.reviewed, self.draft, new_view, session)
        self.jobs.start(job, review or Review(new_view()), lock, replanner, has_waited=review is None)
        try:
            return outcome.of_job(await self.jobs.wait(job, math.inf if session.command_line else wait, session))
        except asyncio.CancelledError:
            # The caller pressed stop. What has left is followed to its end; nothing more is sent.
            self.jobs.halt(job.id)
            raise

    def _move(
        self,
        record: PlanRecord,
        state: PlanState,
        by: str,
        client: str,
        approver: str = "",
        expires: float = 0,
        job: str = "",
    ) -> None:
        with self.store.transaction():
            if not self.records.move_plan(record, state, approver, expires):
                check_open(self.records.plan(record.id) or record)
                raise StewardError(
                    "plan_changed", "Someone decided on this plan meanwhile.", "Call apply_plan.", "later"
                )
            event = {"used": "started", "operator": "unanswered"}.get(state, state)
            self._record(event, record, by, client, approver=approver, job=job)

    def _record(self, event: str, record: PlanRecord, by: str, client: str, **details: str) -> None:
        summary = showing.phrase_of(record.reviewed)
        self.audit.record(event, by, client=client, target=record.target, plan=record.id, summary=summary, **details)


def _needs_approval(reviewed: Reviewed, confirm: Risk) -> bool:
    return at_least(reviewed.risk, confirm) or reviewed.moves_protected_guest


def _only_retention(reviewed: Reviewed) -> bool:
    return all(step.configured_retention for step in reviewed.plan.steps)


async def _without_tools(call: ToolCall, cluster: Cluster, session: Session) -> Plan:
    raise StewardError("unsupported", "This process has no tools to make a plan with.", "Call apply_plan.", "no")


def _for_operator(record: PlanRecord, before: str = "") -> Change:
    next = (
        f"{before}Ask the user to run `pve-steward approve {record.id}` at a terminal, then call apply_plan(plan_id)."
    )
    return outcome.of_plan("needs_confirmation", record.reviewed, record.id, next=next)


def check_open(record: PlanRecord) -> None:
    if record.state == "used":
        raise StewardError(
            "plan_used", "This plan was already applied.", f'get_job("{record.id}") shows how it went.', "no"
        )
    if record.state == "declined":
        raise StewardError(
            "plan_declined", "This plan was declined.", "Do not plan it again unless the user asks.", "no"
        )
    if record.expires <= time.time():
        raise _expired("has expired")


def _expired(reason: str) -> StewardError:
    return StewardError("plan_expired", f"This plan {reason}; nothing was sent.", "Call the change tool again.")
