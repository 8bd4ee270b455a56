"""The API schema, in the shape in which a node serves it to its documentation viewer."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from .cluster import Cluster
from .editing import present
from .endpoints import Route
from .params import Param, Params
from .privileges import Needs
from .routing import routes

PATH = "/pve-docs/api-viewer/apidoc.js"


def script(cluster: Cluster) -> bytes:
    """`schema_file` may hold the bare JSON array or a node's whole script."""
    schema = Path(cluster.schema_file).read_bytes().strip() if cluster.schema_file else _own_schema(cluster.version)
    if not schema.startswith(b"["):
        return schema
    return b"const apiSchema = " + schema + b"\n;\n\nlet viewer = { schema: [apiSchema] };\n"


@cache
def _own_schema(version: int) -> bytes:
    root: dict[str, Any] = {}
    known = {"": root}

    def node_at(path: str) -> dict[str, Any]:
        if path not in known:
            parent, _, text = path.rpartition("/")
            known[path] = {"path": path, "text": text, "leaf": 1}
            node_at(parent)["leaf"] = 0
            node_at(parent).setdefault("children", []).append(known[path])
        return known[path]

    for route in routes(version):
        node_at(route.path).setdefault("info", {})[route.method] = _operation(route)
    return json.dumps(root["children"]).encode()


def _operation(route: Route) -> dict[str, Any]:
    operation = {
        "method": route.method,
        "name": route.handler.__name__,
        "description": route.about,
        "allowtoken": int(route.tokens),
        "parameters": {"additionalProperties": 0} | present(properties=_properties(route.params)),
        "returns": {"type": "string" if route.returns == "task" else route.returns},
    } | present(proxyto="node" if route.proxied else None)
    if isinstance(needs := route.permission, Needs):
        check = ["perm", needs.path, list(needs.privileges), *(["any", 1] if needs.any_of else [])]
        operation["permissions"] = {"check": check}
    elif needs != "root":
        operation["permissions"] = {"user": needs}
    return operation


def _properties(params: Params) -> dict[str, Any]:
    """A numbered family such as net0, net1... appears once, as net[n]."""

    def family(name: str) -> str:
        stem = re.sub(r"\d+$", "", name)
        return f"{stem}[n]" if stem != name and f"{stem}0" in params else name

    return {name: _property(param) for name, param in {family(name): each for name, each in params.items()}.items()}


def _property(param: Param) -> dict[str, Any]:
    if param.alias:
        return {"alias": param.alias}
    limits = {"minimum": param.minimum, "maximum": param.maximum, "maxLength": param.max_length}
    return {key: value for key, value in limits.items() if value is not None} | present(
        type=param.type,
        description=param.about,
        optional=int(not param.required),
        enum=list(param.enum),
        pattern=param.pattern,
        format=param.format if isinstance(param.format, str) else _properties(param.format or {}),
        default_key=int(param.bare),
        items=_property(param.items) if param.items else None,
    )
