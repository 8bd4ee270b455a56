"""Holds requests against Proxmox's own published schema, so that the simulator is not the only witness."""

import re
from functools import cache

from tests.shared import shared_json


@cache
def operations(version):
    """{(method, path template): its description in the schema}"""
    found = {}

    def walk(nodes):
        for node in nodes:
            found.update({(method, node["path"]): info for method, info in node.get("info", {}).items()})
            walk(node.get("children", []))

    walk(shared_json(f"pve/api-schema-{version}.json"))
    return found


@cache
def _routes(version, method):
    def regex(template):
        return re.compile(re.sub(r"{(.*?)}", lambda m: ".+" if m[1] in ("volume", "cidr") else "[^/]+", template))

    templates = sorted((path for verb, path in operations(version) if verb == method), key=lambda p: p.count("{"))
    return [(regex(template), template) for template in templates]


def violations(version, method, path, params):
    template = next((template for regex, template in _routes(version, method) if regex.fullmatch(path)), None)
    if template is None:
        return [f"{method} {path} is not in the schema of {version}"]
    declared = operations(version)[method, template].get("parameters", {}).get("properties", {})
    in_path = re.findall(r"{(.*?)}", template)
    problems = [
        f"lacks {name}"
        for name, rule in declared.items()
        if not int(rule.get("optional", 0)) and name not in params and name not in in_path and "[n]" not in name
    ]
    for name, value in params.items():
        rule = declared.get(name) or declared.get(re.sub(r"\d+$", "[n]", name))
        if rule is None:
            problems.append(f"has no parameter {name}")
        elif rule.get("type") == "array":
            continue
        elif not all(_fits(str(item), rule) for item in (value if isinstance(value, list) else [value])):
            problems.append(f"does not take {name}={value}")
    return [f"{method} {path} {problem}" for problem in problems]


def _fits(text, rule):
    kind = rule.get("type")
    if kind == "boolean":
        return text in ("0", "1")
    if kind in ("integer", "number"):
        is_number = re.fullmatch(r"-?\d+" if kind == "integer" else r"-?\d+(\.\d+)?", text)
        return is_number and float(rule.get("minimum", "-inf")) <= float(text) <= float(rule.get("maximum", "inf"))
    if isinstance(rule.get("format"), dict):
        keys = [part.partition("=")[0] for part in text.split(",") if "=" in part]
        return all(key in rule["format"] for key in keys)
    if "pattern" in rule and "(?^" not in rule["pattern"] and not re.fullmatch(rule["pattern"], text, re.DOTALL):
        return False
    return text in rule.get("enum", [text]) and len(text) <= int(rule.get("maxLength", len(text)))
