"""JSON schemas as hosts accept them: flat, without references or null unions in the input."""

from functools import cache
from typing import Any

import msgspec

from pve_steward.errors import ErrorDict
from pve_steward.gate.outcome import Change
from pve_steward.toolkit.registry import Tool, arguments_of

Schema = dict[str, Any]

# Some hosts drop ranges and defaults, so descriptions state them, and saying them twice only costs tokens.
INPUT_KEYWORDS = ("type", "description", "enum", "pattern", "items", "properties", "required", "additionalProperties")
ANY_VALUE = {"anyOf": [{"type": each} for each in ("object", "array", "string", "number", "boolean", "null")]}
STRINGS = {"type": "array", "items": {"type": "string"}}


@cache
def input_schema(tool: Tool, targets: tuple[str, ...]) -> Schema:
    schema = _for_input(_inlined(arguments_of(tool, targets)))
    schema.pop("description", None)
    return schema


@cache
def input_schema_for_models(tool: Tool, targets: tuple[str, ...]) -> Schema:
    """The same, in the part of JSON Schema that every vendor's converter keeps. A real object is still taken.

    OpenAI's strict mode allows no object with free keys, so such an argument is offered as JSON text.
    Gemini's converter fails on `additionalProperties: false`, and the server refuses unknown names anyway.
    """
    schema = input_schema(tool, targets)
    properties = {
        name: {"type": "string", "description": f"JSON object. {each['description']}"}
        if each["type"] == "object"
        else each
        for name, each in schema["properties"].items()
    }
    return {key: value for key, value in schema.items() if key != "additionalProperties"} | {"properties": properties}


@cache
def output_schema(tool: Tool, targets: tuple[str, ...]) -> Schema:
    if tool.is_change:
        return _inlined(Change)
    if tool.is_listing:
        schema = _listing(tool, len(targets) > 1)
    else:
        schema = _inlined(tool.signature.return_annotation)
        if tool.answers_per_target and len(targets) > 1:
            by_cluster = {"clusters": {"type": "object", "additionalProperties": schema}}
            schema = {"type": "object", "properties": schema["properties"] | by_cluster}
    properties = {**schema["properties"], "warnings": STRINGS}
    if tool.is_per_target and len(targets) > 1:
        properties["target"] = {"type": "string"}
    return schema | {"properties": properties}


def _listing(tool: Tool, several_clusters: bool) -> Schema:
    names = {"enum": ["cluster", *tool.columns] if several_clusters else list(tool.columns)} if tool.columns else {}
    properties = {
        **(_inlined(tool.head)["properties"] if tool.head else {}),
        "columns": {"type": "array", "items": {"type": "string", **names}},
        "rows": {"type": "array", "items": {"type": "array"}},
        "total": {"type": "integer"},
        "next_cursor": {"type": "string"},
    }
    return {"type": "object", "properties": properties, "required": ["columns", "rows", "total"]}


def _inlined(declared: Any) -> Schema:
    root = msgspec.json.schema(declared)
    definitions = root.pop("$defs", {})

    def inline(node: Schema) -> Schema:
        if node.get("$ref") == f"#/$defs/{ErrorDict.__name__}":
            # Spelling out every error code would repeat that long list in each tool that changes something.
            return {"type": "object", "additionalProperties": {"type": "string"}}
        if "$ref" in node:
            named = definitions[node["$ref"].rpartition("/")[2]]
            node = {**{key: value for key, value in named.items() if key != "description"}, **node}
        flat = {key: value for key, value in node.items() if key not in ("$ref", "title", "default") and value != []}
        if "enum" in flat and "type" not in flat:
            flat = {"type": "string" if isinstance(flat["enum"][0], str) else "integer", **flat}
        if items := flat.pop("items", None):
            flat["items"] = inline(items)
        if isinstance(flat.get("additionalProperties"), dict):
            flat["additionalProperties"] = inline(flat["additionalProperties"])
        if "properties" in flat:
            flat["properties"] = {name: inline(each) for name, each in flat["properties"].items()}
        if "anyOf" in flat:
            flat["anyOf"] = [inline(each) for each in flat["anyOf"]]
        return flat or ANY_VALUE

    return inline(root)


def _for_input(node: Schema) -> Schema:
    if "anyOf" in node:
        node = {**next(each for each in node["anyOf"] if each.get("type") != "null"), **node}
    flat = {key: node[key] for key in INPUT_KEYWORDS if key in node}
    if "items" in flat:
        flat["items"] = _for_input(flat["items"])
    if "properties" in flat:
        flat["properties"] = {name: _for_input(each) for name, each in flat["properties"].items()}
    return flat
