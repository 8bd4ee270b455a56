"""run_script: the caller's tools as functions. Reads run at once; changes only add to one plan."""

import asyncio
import hashlib
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from pve_steward.config.coercion import coerce
from pve_steward.errors import StewardError, invalid, some
from pve_steward.gate.drafts import joined
from pve_steward.gate.kinds import View
from pve_steward.gate.outcome import Change
from pve_steward.gate.plan import MAX_STEPS, Plan
from pve_steward.gate.warnings import MAX_WARNINGS
from pve_steward.scripting.sandbox import Sandbox
from pve_steward.scripting.slots import script_slot
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Result, with_row_objects
from pve_steward.toolkit.toolbox import Call

NOT_IN_SCRIPTS = ("apply_plan", "control_job", "run_script")


class ScriptResult(Result):
    result: Any = None
    printed: str = ""
    plan: Change | None = None
    warnings: list[str] = []


@tool("api", "Run a script over the tools", names_unlisted=True)
async def run_script(
    call: Call, *, code: Annotated[str, about("Python; its last expression is returned")]
) -> ScriptResult:
    """Join or filter many calls in sandboxed Python. Tools are async functions: (await list_guests())["rows"] holds
    dicts, unpaged; read_api gives an object as a dict; errors raise ValueError. It changes nothing: change tools add to
    one ordered plan, returned for apply_plan, so reads do not see their effect. Imports: asyncio (gather), json,
    re, datetime, collections; no files, network, del or yield. Limits: 20k characters, 3 s CPU, 45 s, 128 MiB, 500
    calls, 30k characters out."""
    tools = _Tools(call)
    sandbox = Sandbox(call.toolbox.catalogue, tools.call)
    status, plan = "cancelled", None
    try:
        with script_slot(call.session.caller.name):
            value = await sandbox.run(code)
        plan = await tools.submit()
        status = "done"
    except StewardError as error:
        status = error.code
        raise
    finally:
        # The text may hold passwords, so only its hash is kept.
        call.toolbox.audit.record(
            "script",
            call.session.caller.name,
            client=call.session.client,
            summary=some((f"{name} x{count}" for name, count in sandbox.calls.items()), 40) or "no calls",
            sha256=hashlib.sha256(code.encode()).hexdigest(),
            status=status,
            plan=plan and plan.plan_id,
        )
    warnings = list(tools.warnings)[:MAX_WARNINGS]
    if sandbox.cancelled:
        warnings.insert(0, f"{sandbox.cancelled} calls were not awaited, and were cancelled. They are in no plan.")
    return ScriptResult(result=value, printed=sandbox.printed, plan=plan, warnings=warnings)


class _Tools:
    def __init__(self, call: Call) -> None:
        self.warnings: dict[str, None] = {}
        """Of every read, so that a script cannot drop the news that something was not seen."""
        self._call = call
        self._session = replace(call.session, ask=None, progress=None, in_script=True)
        self._views: dict[str, View] = {}
        self._view: View | None = None
        self._drafts: list[Plan] = []
        self._in_order = asyncio.Lock()

    async def call(self, name: str, positional: list[Any], named: dict[str, Any]) -> Any:
        declared = self._call.toolbox.catalogue[name]
        if name in NOT_IN_SCRIPTS or (declared.is_change and not declared.is_planner):
            raise StewardError("unsupported", "A script cannot call this.", "Call it after the script.", "no")
        names = [each.name for each in declared.own_arguments]
        if len(positional) > len(names) or named.keys() & set(names[: len(positional)]):
            raise invalid("Too many arguments by position.", f"Name them: {some(names, 40)}.")
        arguments = dict(zip(names, positional, strict=False)) | named
        return await (self._draft(name, arguments) if declared.is_planner else self._read(name, arguments))

    async def _read(self, name: str, arguments: dict[str, Any]) -> Any:
        result = await self._call.toolbox.call(name, arguments, self._session, bounded=False)
        if set(result) == {"error"}:
            raise StewardError(**result["error"])
        self.warnings |= dict.fromkeys(result.get("warnings", []))
        if name == "read_api" and (data := result.pop("data", None)) is not None:
            is_one_cluster = (
                "target" in arguments or len(self._call.toolbox.targets.names_for(self._session.caller)) == 1
            )
            if is_one_cluster:
                return data
        return with_row_objects(result)

    async def _draft(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        only_looks = coerce(arguments.get("dry_run") or False, bool, "invalid_argument", "Give true or false.")
        async with self._in_order:
            view, plan = await self._call.toolbox.draft(name, arguments, self._session, self._views)
            if plan.steps and not only_looks:
                await self._add(view, plan)
            else:
                self.warnings |= dict.fromkeys(plan.warnings)
        return {
            "status": "planned" if plan.steps else "unchanged",
            "summary": plan.summary,
            "steps": [step.summary for step in plan.steps],
            "result": msgspec.to_builtins(plan.facts),
            "warnings": plan.warnings,
        }

    async def _add(self, view: View, plan: Plan) -> None:
        if self._view not in (None, view):
            raise invalid("A script's plan is for one cluster.", "Write a script for each.")
        if len(plan.steps) + sum(len(draft.steps) for draft in self._drafts) > MAX_STEPS:
            raise StewardError("too_large", f"A plan has at most {MAX_STEPS} steps.", "Split the script.")
        await self._call.toolbox.targets.by_name[view.name].foresee(view, plan.steps)
        self._view = view
        self._drafts.append(plan)

    async def submit(self) -> Change | None:
        if self._view is None:
            return None
        return await self._call.submit(joined(self._drafts), self._view, dry_run=True, wait=0)
