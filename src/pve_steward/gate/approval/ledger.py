"""Each change of a plan's state, written in one transaction with its entry in the audit trail."""

import time

from pve_steward.errors import StewardError
from pve_steward.gate import showing
from pve_steward.gate.records import PlanRecord, PlanState, Records
from pve_steward.store.audit import AuditTrail


class Ledger:
    def __init__(self, records: Records, audit: AuditTrail) -> None:
        self._records = records
        self._audit = audit

    def add(self, record: PlanRecord) -> None:
        self._records.store.clear_old()
        with self._records.store.transaction():
            self._records.add_plan(record)
            self._record("planned", record, record.caller, record.client, risk=record.reviewed.risk)

    def move(
        self,
        record: PlanRecord,
        state: PlanState,
        by: str,
        client: str,
        approver: str = "",
        expires: float = 0,
        job: str = "",
    ) -> None:
        with self._records.store.transaction():
            if not self._records.move_plan(record, state, approver, expires):
                check_open(self._records.plan(record.id) or record)
                raise StewardError(
                    "plan_changed", "Someone decided on this plan meanwhile.", "Call apply_plan.", "later"
                )
            event = {"used": "started", "operator": "unanswered"}.get(state, state)
            self._record(event, record, by, client, approver=approver, job=job)

    def _record(self, event: str, record: PlanRecord, by: str, client: str, **details: str) -> None:
        summary = showing.phrase_of(record.reviewed)
        self._audit.record(event, by, client=client, target=record.target, plan=record.id, summary=summary, **details)


def check_open(record: PlanRecord) -> None:
    if record.state in ("released", "used", "started"):
        raise StewardError(
            "plan_used", "This plan was already applied.", f'get_job("{record.id}") shows how it went.', "no"
        )
    if record.state == "declined":
        raise StewardError(
            "plan_declined", "This plan was declined.", "Do not plan it again unless the user asks.", "no"
        )
    if record.expires <= time.time():
        raise expired("has expired")


def expired(reason: str) -> StewardError:
    return StewardError("plan_expired", f"This plan {reason}; nothing was sent.", "Call the change tool again.")
