"""Calls a tool by name. MCP, REST, the command line and scripts all come through here."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from pve_steward.config.coercion import coerce
from pve_steward.config.loading import state_path
from pve_steward.config.settings import Settings
from pve_steward.errors import StewardError, invalid, not_found, some
from pve_steward.gate.access import OWNER_ONLY, check_access
from pve_steward.gate.approval.gate import Gate
from pve_steward.gate.approval.verdicts import DEFAULT_WAIT_SECONDS
from pve_steward.gate.callers import Answer, AskLater, Caller, Session
from pve_steward.gate.kinds import View
from pve_steward.gate.outcome import Change
from pve_steward.gate.plan import Plan, ToolCall
from pve_steward.gate.records import Records
from pve_steward.gate.targets import Targets
from pve_steward.jobs.following import Jobs
from pve_steward.jobs.worker import Worker
from pve_steward.store.audit import AuditTrail
from pve_steward.store.cursors import Cursors
from pve_steward.store.database import Store
from pve_steward.toolkit import paging
from pve_steward.toolkit.advice import with_refusals_noted
from pve_steward.toolkit.all_targets import ask_all
from pve_steward.toolkit.blanks import without_blanks
from pve_steward.toolkit.registry import Tool, arguments_of
from pve_steward.toolkit.results import within_limit
from pve_steward.toolkit.selection import Offer, offer_for
from pve_steward.toolkit.turns import Turns
from pve_steward.wire.secrets import scrub

log = logging.getLogger(__name__)

MAX_VALUE_CHARACTERS = 65_536
Json = dict[str, Any]
Observer = Callable[[str, str, float], None]
"""Is told each call's tool, outcome (`ok` or an error code) and seconds."""

MAX_ARGUMENT_BYTES = 256 * 1024
MAX_ARGUMENT_DEPTH = 16


@dataclass(frozen=True)
class Call:
    """For the few tools that deal with the gate or with other tools."""

    toolbox: "Toolbox"
    session: Session
    bounded: bool = True
    """False for a script or a command, which takes a result of any size."""

    async def submit(self, plan: Plan, view: View, *, dry_run: bool, wait: float) -> Change:
        """Passes a plan through the gate, and runs it if it is approved."""
        decision = self.toolbox.gate.submit(plan, view, self.session, dry_run=dry_run)
        return await self.toolbox.jobs.carry_out(decision, self.session, wait)


class Toolbox:
    def __init__(
        self, catalogue: Mapping[str, Tool], settings: Settings, targets: Targets, problem: StewardError | None = None
    ) -> None:
        """With a `problem` in the configuration the server still starts, and each tool says what to mend."""
        self.catalogue = catalogue
        self.settings = settings
        self.targets = targets
        self.store = Store(state_path(settings))
        self.records = Records(self.store)
        self.audit = AuditTrail(self.store, settings.secrets())
        self.gate = Gate(settings, targets, self.records, self.audit)
        self.worker = Worker(self.gate, targets, self.records, self.audit, self.draft_again)
        self.jobs = Jobs(self.worker, self.gate, targets, self.records, self.audit)
        self.problem = problem
        self.observers: list[Observer] = []
        self._cursors = Cursors(self.store.folder)
        self._turns = Turns()
        self._secrets = settings.secrets()

    def offer(self, caller: Caller) -> Offer:
        return offer_for(self.catalogue, self.settings, caller.grant)

    async def call(self, name: str, arguments: Mapping[str, Any], session: Session, *, bounded: bool = True) -> Json:
        """The result, with an `error` if the call or its change failed. Unless `bounded`, it has no size limit."""
        return await self._guarded(name, self._call(name, arguments, Call(self, session, bounded)), session, bounded)

    async def call_with_news(
        self, name: str, arguments: Mapping[str, Any], session: Session, *, bounded: bool = True
    ) -> Json:
        """For an interface: the answer also tells of the caller's jobs that a dead process left behind."""
        result = await self.call(name, arguments, session, bounded=bounded)
        news = await self.jobs.settle_orphans(session)
        if news and set(result) == {"error"}:
            return {"error": result["error"] | {"next": " ".join([result["error"]["next"], *news])}}
        return _with_warnings(result, news)

    async def answer(
        self, name: str, arguments: Mapping[str, Any], plan_id: str, answer: Answer, session: Session
    ) -> Json:
        """Goes on with a call that ended in a question."""

        async def resume() -> Json:
            offer = self.offer(session.caller)
            tool = self._find(name, offer, session)
            given = without_blanks(tool, offer.targets, arguments)
            wait = self._parse(tool, offer, given.arguments).get("wait_seconds", DEFAULT_WAIT_SECONDS)
            decision = self.gate.answer(plan_id, answer, session)
            return _with_warnings(_as_json(await self.jobs.carry_out(decision, session, wait)), given.warnings)

        return await self._guarded(name, resume(), session, True)

    async def draft(
        self, name: str, arguments: Mapping[str, Any], session: Session, views: dict[str, View]
    ) -> tuple[View, Plan]:
        """A change tool's plan, not yet submitted. Drafts that share `views` never pick the same new ID."""
        offer = self.offer(session.caller)
        tool = self._find(name, offer, session)
        given = without_blanks(tool, offer.targets, arguments, in_script=session.in_script)
        values = self._parse(tool, offer, given.arguments)
        target = values.get("target", offer.targets[0])
        view = views.setdefault(target, self.targets.view(target, session.caller))
        plan = await self._plan(tool, _tool_call(tool, values), session, view)
        plan.warnings = [*plan.warnings, *given.warnings]
        return view, plan

    async def draft_again(self, kept: ToolCall, view: View, session: Session) -> Plan:
        return await self._plan(self._find(kept.tool, self.offer(session.caller), session), kept, session, view)

    async def _plan(self, tool: Tool, call: ToolCall, session: Session, view: View) -> Plan:
        """The tool's plan, which holds the call that made it."""
        assert call.arguments is not None, "a call whose arguments were not stored is refused before this"
        target = self.targets.by_name[view.name]
        call = replace(call, picks=dict(call.picks))
        invoke = partial(self._invoke, tool, deepcopy(call.arguments or {}), Call(self, session), view)
        plan = await target.draft(view, call, invoke)
        finished = set(call.finished)
        plan.steps = [step for step in plan.steps if (target.subject_of(step), step.request) not in finished]
        plan.calls = [replace(call, summary=plan.summary)]
        return plan

    async def close(self, drain_seconds: float | None = 0) -> None:
        await self.jobs.close()
        await self.worker.drain(drain_seconds)
        await self.targets.close()
        self._cursors.close()
        self.records.close()

    def render(self, result: Json) -> str:
        return msgspec.json.encode(result).decode()

    def fit_to_show(self, result: Json, session: Session, *, bounded: bool = True) -> Json:
        """Every result passes this last."""
        if not self.problem:
            result = with_refusals_noted(result, self.catalogue.keys() - self.offer(session.caller).usable.keys())
        return self._without_our_secrets(within_limit(result) if bounded else result)

    async def _guarded(self, name: str, work: Awaitable[Json], session: Session, bounded: bool) -> Json:
        started = time.monotonic()
        try:
            result = await work
        except StewardError as error:
            result = {"error": error.as_dict()}
        except AskLater:
            raise
        except Exception as error:
            log.exception("%s broke", name)
            next = "Proxmox may have sent something unusual. The server's log has the details; please report it."
            failure = StewardError("internal_error", f"{name} failed with {type(error).__name__}.", next, "no")
            result = {"error": failure.as_dict()}
        for observe in self.observers:
            outcome = result["error"]["code"] if "error" in result else "ok"
            observe(name if name in self.catalogue else "unknown", outcome, time.monotonic() - started)
        return self.fit_to_show(result, session, bounded=bounded)

    def _without_our_secrets(self, result: Json) -> Json:
        """A proxy's error page, or a guest's notes, may hold our own token."""
        text = self.render(result)
        if not any(msgspec.json.encode(secret).decode()[1:-1] in text for secret in self._secrets):
            return result

        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: clean(item) for name, item in value.items()}
            if isinstance(value, list | tuple):
                return [clean(item) for item in value]
            return scrub(value, self._secrets) if isinstance(value, str) else value

        return {name: clean(item) for name, item in result.items()}

    async def _call(self, name: str, arguments: Mapping[str, Any], call: Call) -> Json:
        offer = self.offer(call.session.caller)
        tool = self._find(name, offer, call.session)
        given = without_blanks(tool, offer.targets, arguments, in_script=call.session.in_script)
        result = await self._call_tool(tool, offer, given.arguments, call)
        return _with_warnings(result, given.warnings_beside(result))

    async def _call_tool(self, tool: Tool, offer: Offer, arguments: Mapping[str, Any], call: Call) -> Json:
        if tool.is_listing:
            return await self._list(tool, offer, arguments, call)
        values = self._parse(tool, offer, arguments)
        if not tool.is_per_target:
            return _as_json(await self._invoke(tool, values, call, None))
        if tool.is_planner:
            started = time.monotonic()
            if not values["dry_run"]:
                self.jobs.expect_a_job()
            view = self.targets.view(values.get("target", offer.targets[0]), call.session.caller)
            with self.gate.recording_refusal(call.session, tool.name, view.name):
                check_access(view.access, tool.risks[0], tool.name)
                plan = await self._plan(tool, _tool_call(tool, values), call.session, view)
            wait = max(values["wait_seconds"] - (time.monotonic() - started), 0)
            return _as_json(await call.submit(plan, view, dry_run=values["dry_run"], wait=wait))
        answers, warnings = await self._on_targets(tool, offer, values, call)
        if "target" in values or len(offer.targets) == 1:
            [result] = map(_as_json, answers.values())
        elif tool.answers_per_target:
            result = {"clusters": {target: _as_json(answer) for target, answer in answers.items()}}
        elif len(answers) > 1:
            raise StewardError("ambiguous", f"That exists on the clusters {some(answers)}.", "Give `target`.")
        else:
            [(target, answer)] = answers.items()
            result = {"target": target, **_as_json(answer)}
        return _with_warnings(result, warnings)

    async def _list(self, tool: Tool, offer: Offer, arguments: Mapping[str, Any], call: Call) -> Json:
        owner = f"{call.session.caller.name} {tool.name}"
        cursor = arguments.get("cursor")
        position = paging.find_position(self._cursors, cursor, owner) if cursor else None
        values = self._parse(tool, offer, {**(position.arguments if position else {}), **arguments})
        question = {name: value for name, value in values.items() if name != "cursor"}
        if position and any(
            value != position.arguments.get(name) for name, value in question.items() if name != "limit"
        ):
            raise StewardError("bad_cursor", "This cursor belongs to other arguments.", "Pass it with the same ones.")
        if tool.is_per_target:
            answers, warnings = await self._on_targets(tool, offer, values, call)
        else:
            answers, warnings = {"": await self._invoke(tool, values, call, None)}, []
        if tool.is_per_target and len(offer.targets) > 1:
            listing, head = paging.combine(answers)
        else:
            [listing] = answers.values()
            head = paging.head_of(listing)
        result, served = paging.page(listing, values, position, bounded=call.bounded)
        if served:
            result["next_cursor"] = paging.next_cursor(self._cursors, owner, question, served, position)
        return _with_warnings(head | result, warnings)

    async def _on_targets(self, tool: Tool, offer: Offer, values: Json, call: Call) -> tuple[Json, list[str]]:
        names = [values["target"]] if "target" in values else offer.targets
        views = [self.targets.view(name, call.session.caller) for name in names]
        if not tool.live and not tool.is_change:
            for view in views:
                view.api = view.api.accepting_age(self.settings.cache_seconds)
        if len(views) == 1:
            return {names[0]: await self._invoke(tool, values, call, views[0])}, views[0].warnings.first
        question = partial(self._invoke, tool, values, call)
        return await ask_all(views, question, is_list=tool.is_listing or tool.answers_per_target)

    async def _invoke(self, tool: Tool, values: Json, call: Call, view: View | None) -> Any:
        injected = [call if kind is Call else view for kind in tool.injected]
        async with self._turns.for_tool(tool, values, call.session.caller.name, view.name if view else ""):
            return await tool.function(*injected, **{each.name: values.get(each.name) for each in tool.own_arguments})

    def _find(self, name: str, offer: Offer, session: Session) -> Tool:
        if name not in self.catalogue:
            raise not_found("tool", name, offer.usable, f"Use one of {some(offer.usable, 40)}.")
        if self.problem:
            raise self.problem
        tool = self.catalogue[name]
        if name not in offer.usable or not offer.targets:
            with self.gate.recording_refusal(session, name):
                if tool.is_change:
                    check_access(offer.access, tool.risks[0], name)
                raise StewardError("access_denied", f"Refused: {name} is not enabled for you.", OWNER_ONLY, "no")
        return tool

    def _parse(self, tool: Tool, offer: Offer, arguments: Mapping[str, Any]) -> Json:
        _check_size(arguments)
        declared = arguments_of(tool, offer.targets)
        parsed = coerce(dict(arguments), declared, "invalid_argument", f"Mend that argument of {tool.name}.")
        values = {name: value for name, value in msgspec.structs.asdict(parsed).items() if value is not None}
        _check_size(values)
        return values


def _check_lengths(value: Any) -> None:
    """A huge value would hold up all other calls, since each text of a plan is searched for secrets several times."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_lengths(item)
    elif isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS:
        raise StewardError("too_large", f"A value has at most {MAX_VALUE_CHARACTERS} characters.", "Shorten it.")


def _tool_call(tool: Tool, values: Json) -> ToolCall:
    _check_lengths(values)
    given = {each.name: values[each.name] for each in tool.own_arguments if each.name in values}
    return ToolCall(tool.name, arguments=given)


def _check_size(arguments: Mapping[str, Any]) -> None:
    level: list[Any] = [dict(arguments)]
    for _ in range(MAX_ARGUMENT_DEPTH):
        holders = (each for each in level if isinstance(each, dict | list))
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise StewardError("too_large", f"Arguments nest at most {MAX_ARGUMENT_DEPTH} deep.", "Flatten them.")
    try:
        size = len(msgspec.json.encode(dict(arguments)))
    except (UnicodeError, TypeError, OverflowError):
        raise invalid("An argument is not valid JSON or Unicode text.", "Send it again as plain text.") from None
    if size > MAX_ARGUMENT_BYTES:
        raise StewardError("too_large", f"Arguments take at most {MAX_ARGUMENT_BYTES // 1024} KiB.", "Split the call.")


def _as_json(result: Any) -> Json:
    converted: Json = msgspec.to_builtins(result)
    return converted


def _with_warnings(result: Json, warnings: list[str]) -> Json:
    every = [*result.get("warnings", []), *warnings]
    return result | {"warnings": every} if every else result
