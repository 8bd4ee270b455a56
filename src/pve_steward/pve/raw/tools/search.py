"""search_api: finds an endpoint or a tool from plain words, and describes one by its name."""

import re
from functools import lru_cache
from typing import Annotated, Any

from pve_steward.errors import invalid, not_found, shorten, some
from pve_steward.gate.access import RISK_ORDER
from pve_steward.pve.client.catalogues import read_catalogue
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.raw.glossary import entry_of
from pve_steward.pve.review.endpoint import endpoint_at
from pve_steward.pve.review.risk import effect_of, is_read, refusal
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import Tool, tool
from pve_steward.toolkit.results import PAGE_BYTES, Result, Table, encoded_size
from pve_steward.toolkit.schemas import input_schema, output_schema
from pve_steward.toolkit.selection import Offer
from pve_steward.toolkit.toolbox import Call
from pve_steward.wire.catalogue import PLACEHOLDER, Catalogue, Operation, Parameter
from pve_steward.wire.parameters import range_of
from pve_steward.wire.paths import normalise
from pve_steward.wire.search import Entry, Index

MATCHES = 8
ENDPOINT = re.compile(r"(?:(GET|POST|PUT|DELETE)\s+)?(/\S*)(?:\s+(\S+))?", re.IGNORECASE)


class Found(Result):
    """Matches, or one endpoint or tool."""

    matches: Table | None = None
    call: str = ""
    about: str = ""
    tool: str = ""
    risk: str = ""
    privileges: str = ""
    parameters: dict[str, str] = {}
    returns: str = ""
    notes: list[str] = []


@tool("api", "Search the API", answers_per_target=True)
async def search_api(
    cluster: Cluster,
    call: Call,
    *,
    query: Annotated[str, about('Plain words; or for details a tool name or "METHOD /path [parameter]"')],
) -> Found:
    """Find the tool or Proxmox API endpoint for a job, or one's parameters, privileges and risk."""
    offer, query = call.toolbox.offer(call.session.caller), query.strip()
    if not re.search(r"\w", query):
        raise invalid("The query holds no word.", 'Say what you want to do, such as "add a firewall rule".')
    if declared := offer.usable.get(query.lower().removesuffix("()")):
        return _signature(declared, offer)
    catalogue = await read_catalogue(cluster)
    if typed := ENDPOINT.fullmatch(query):
        return _endpoint(catalogue, offer, *typed.groups()) if catalogue else Found()
    rows = _matches(catalogue, offer, query)
    notes = [] if rows else ["Nothing matches. Try Proxmox's own word for it."]
    return Found(matches=Table(["call", "about"], rows), notes=notes)


@lru_cache(maxsize=8)
def _index(catalogue: Catalogue | None, tools: tuple[Tool, ...]) -> Index:
    def entry(each: Tool) -> Entry:
        arguments = " ".join(argument.name for argument in each.own_arguments)
        return Entry("" if each.is_change else "GET", each.name, each.title, each.description, arguments, 0.8)

    return Index([*map(entry, tools), *map(entry_of, catalogue.operations if catalogue else [])])


def _matches(catalogue: Catalogue | None, offer: Offer, query: str) -> list[list[Any]]:
    tools = tuple(each for each in offer.usable.values() if each.toolset != "api")
    candidates: list[Tool | Operation] = [*tools, *(catalogue.operations if catalogue else [])]
    rows: dict[str, str] = {}
    for number in _index(catalogue, tools).search(query):
        found = candidates[number]
        ours = found if isinstance(found, Tool) else offer.usable.get(_tool_for(found))
        if ours:
            rows[ours.name] = _sentence(ours.description, 100)
        if isinstance(found, Operation):
            rows[found.call] = _sentence(found.about, 100)
        if len(rows) >= MATCHES:
            break
    return [list(row) for row in rows.items()][:MATCHES]


def _tool_for(operation: Operation) -> str:
    return endpoint_at(operation.method, operation.path).tool


def _endpoint(catalogue: Catalogue, offer: Offer, method: str | None, typed: str, parameter: str | None) -> Found:
    path = normalise(PLACEHOLDER.sub("-", typed))
    methods = catalogue.at(path)
    if method is None and len(methods) > 1:
        rows: list[list[Any]] = [[each.call, _sentence(each.about, 100)] for each in methods.values()]
        return Found(matches=Table(["call", "about"], rows))
    operation = catalogue.require((method or next(iter(methods), "GET")).upper(), path)
    if parameter:
        return _one_parameter(operation, parameter)
    fields = f" of {some(operation.fields, 40)}" if operation.fields else ""
    found = Found(
        call=operation.call,
        about=shorten(operation.about, 600),
        tool=name if (name := _tool_for(operation)) in offer.usable else "",
        risk=_risk(operation).removesuffix(": use write_api" if name in offer.usable else ""),
        privileges=shorten(operation.privileges, 600),
        returns=operation.returns + fields,
        notes=[caveat.says for caveat in endpoint_at(operation.method, operation.path).caveats],
    )
    return _with_parameters(found, operation.parameters, f'search_api("{operation.call} NAME") gives one in full.')


def _one_parameter(operation: Operation, name: str) -> Found:
    rule = operation.parameter(name)
    if rule is None:
        raise not_found("parameter", name, operation.parameters, f'search_api("{operation.call}") lists them.')
    if not rule.keys:
        return Found(call=operation.call, parameters={name: _parameter(rule, 3000)})
    notes = [f"`{name}` holds these as key=value between commas."]
    return _with_parameters(Found(call=operation.call, about=shorten(rule.about, 600), notes=notes), rule.keys, "")


def _with_parameters(found: Found, rules: dict[str, Parameter], more: str) -> Found:
    """With as much of each description as a page holds."""
    ordered = sorted((pair for pair in rules.items() if pair[1].type != "alias"), key=lambda pair: not pair[1].required)
    for room in (240, 120, 70, 45, 0):
        found.parameters = {name: _parameter(rule, room) for name, rule in ordered}
        if encoded_size(found) <= PAGE_BYTES - 200:
            break
    if more and any("…" in text for text in found.parameters.values()):
        found.notes = [*found.notes, more]
    return found


def _parameter(rule: Parameter, room: int) -> str:
    keys = [key for key, each in rule.keys.items() if each.type != "alias"]
    form = "|".join(rule.enum) or (f"key=value of {','.join(keys)}" if keys else rule.format or rule.pattern)
    facts = [
        "required" if rule.required else "",
        "" if form and rule.type == "string" else rule.type,
        shorten(form, max(room, 40)),
        range_of(rule),
        f"default {shorten(rule.default, max(room // 3, 12))}" if rule.default else "",
    ]
    text = shorten(rule.about, room) if room else ""
    return " ".join(filter(None, facts)) + (f". {text}" if text else "")


def _risk(operation: Operation) -> str:
    method, path = operation.method, operation.path
    if reason := refusal(method, path):
        return f"refused: {reason}"
    if is_read(method, path):
        return "none: use read_api"
    tries = [{}, {"remove": 0}] if "remove" in operation.parameters else [{}]
    tries += [{name.replace("[n]", "0"): 1} for name in operation.parameters]
    least, *_, worst = sorted([effect_of(method, path, params).risk for params in tries * 2], key=RISK_ORDER.index)
    return (least if least == worst else f"{least} to {worst}, by its parameters") + ": use write_api"


def _signature(declared: Tool, offer: Offer) -> Found:
    schema = input_schema(declared, offer.targets)

    def argument(name: str, rule: dict[str, Any]) -> str:
        choices = "|".join(map(str, rule.get("items", rule).get("enum", [])))
        keys = ",".join(rule.get("items", rule).get("properties", []))
        facts = ["required" if name in schema.get("required", []) else "", rule.get("type"), choices, keys]
        return f"{' '.join(filter(None, facts))}. {rule.get('description', '')}"

    fields = ", ".join(output_schema(declared, offer.targets)["properties"])
    if declared.is_listing:
        fields = f"total, rows of {', '.join(declared.columns) or 'any columns'}"
    return Found(
        call=declared.name,
        about=declared.description,
        risk=" to ".join(dict.fromkeys(declared.risks)),
        parameters={name: argument(name, rule) for name, rule in schema.get("properties", {}).items()},
        returns="status, summary, steps, result" if declared.is_planner else fields,
    )


def _sentence(text: str, limit: int) -> str:
    return shorten(text.partition(". ")[0].rstrip("."), limit)
