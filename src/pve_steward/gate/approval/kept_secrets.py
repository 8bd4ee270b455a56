"""Plans that hold secrets. The store has only a masked copy, so the whole one stays in a process's memory."""

import time

from pve_steward.gate.records import PlanRecord


class KeptSecrets:
    def __init__(self, extra_seconds: float) -> None:
        """A plan's time may be extended by `extra_seconds` after it was kept."""
        self._extra_seconds = extra_seconds
        self._plans: dict[str, PlanRecord] = {}

    def keep(self, record: PlanRecord) -> None:
        now = time.time()
        self._plans = {id: kept for id, kept in self._plans.items() if kept.expires + self._extra_seconds > now}
        if record.has_secrets:
            self._plans[record.id] = record

    def whole_plan(self, plan_id: str) -> PlanRecord | None:
        return self._plans.get(plan_id)

    def are_missing_for(self, record: PlanRecord) -> bool:
        return record.has_secrets and record.id not in self._plans

    def forget(self, plan_id: str) -> None:
        self._plans.pop(plan_id, None)
