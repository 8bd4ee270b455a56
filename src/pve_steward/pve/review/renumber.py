"""Gives a planned guest another ID, because someone else took the first."""

import re
from typing import Any

from msgspec.structs import replace

from pve_steward.gate.plan import Fact, Reviewed, Step

ID_KEYS = ("vmid", "newid")


def renumber_plan(reviewed: Reviewed, old: int, new: int) -> None:
    plan = reviewed.plan
    plan.steps[:] = [renumber(step, old, new) for step in plan.steps]
    for values in (plan.facts, *(call.picks for call in plan.calls)):
        if values.get("vmid") == old:
            values["vmid"] = new
    for judged in reviewed.judged:
        if old in judged.guests:
            judged.guests[new] = judged.guests.pop(old).replace(f"({old})", f"({new})")
        if judged.creates == old:
            judged.creates = new
    plan.warnings = [*plan.warnings, f"ID {old} was taken meanwhile, so the new guest has ID {new}."]


def renumber(step: Step, old: int, new: int) -> Step:
    """The old ID was free when the plan was made, so each mention of it as an ID means the new guest."""

    def path(text: str) -> str:
        return re.sub(rf"^(/nodes/[^/]+/(?:qemu|lxc)/){old}(?=/|$)", rf"\g<1>{new}", text)

    def words(text: str) -> str:
        return re.sub(rf"(?<![\w.-]){old}(?![\w-]|\.\w)", str(new), text)

    def values(mapping: dict[str, Any]) -> dict[str, Any]:
        return {key: new if key in ID_KEYS and str(value) == str(old) else value for key, value in mapping.items()}

    def facts(listed: list[Fact]) -> list[Fact]:
        return [
            replace(fact, says=words(fact.says), path=path(fact.path), params=values(fact.params), row=values(fact.row))
            for fact in listed
        ]

    return replace(
        step,
        summary=words(step.summary),
        leaves=words(step.leaves),
        path=path(step.path),
        params=values(step.params),
        guards=facts(step.guards),
        end=replace(step.end, expect=facts(step.end.expect), fails_if=facts(step.end.fails_if)),
        undo=[renumber(undo, old, new) for undo in step.undo],
    )
