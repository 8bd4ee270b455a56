"""Whatever the simulator declares, the real schema of its version has."""

import re

import pytest

from pve_steward.simulator import workers
from pve_steward.simulator.routing import routes
from tests.shared import shared_json


def operations(nodes):
    for node in nodes:
        for method, operation in node.get("info", {}).items():
            yield (method, node["path"]), operation
        yield from operations(node.get("children", []))


def differences(name, ours, real):
    if ours.type != real.get("type", "string"):
        yield f"{name} is {real.get('type')}"
    if ours.required == bool(int(real.get("optional", 0))):
        yield f"{name} is {'optional' if ours.required else 'required'}"
    if ours.enum and "enum" in real and (extra := set(ours.enum) - set(real["enum"])):
        yield f"{name} has no {sorted(extra)[:3]}"
    for bound in ("minimum", "maximum"):
        if getattr(ours, bound) is not None and bound in real and getattr(ours, bound) != float(real[bound]):
            yield f"{name} has {bound} {real[bound]}"


@pytest.mark.parametrize("version", [8, 9])
def test_routes_and_parameters_are_real(version):
    schema = dict(operations(shared_json(f"pve/api-schema-{version}.json")))
    problems = []
    for route in routes(version):
        where = f"{route.method} {route.path}"
        if (route.method, route.path) not in schema:
            problems.append(f"{where} does not exist")
            continue
        real = schema[route.method, route.path]["parameters"].get("properties", {})
        for name, param in route.params.items():
            counterpart = real.get(name) or real.get(re.sub(r"\d+$", "[n]", name))
            if counterpart is None:
                problems.append(f"{where}: {name} does not exist")
            elif f"{{{name}}}" not in route.path:
                problems += [f"{where}: {text}" for text in differences(name, param, counterpart)]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("version", [8, 9])
def test_no_route_is_declared_twice(version):
    declared = [(route.method, route.path) for route in routes(version)]
    assert len(declared) == len(set(declared))


@pytest.mark.parametrize("version", [8, 9])
def test_the_routes_that_hold_a_worker_are_the_protected_ones(version):
    schema = dict(operations(shared_json(f"pve/api-schema-{version}.json")))
    ours, real = {}, {}
    for route in routes(version):
        operation = schema[route.method, route.path]
        if workers.is_privileged(route.method, route.path):
            ours[route.method, route.path] = workers.stays_on_entry_node(route.path)
        if int(operation.get("protected", 0)):
            real[route.method, route.path] = not operation.get("proxyto")
    assert ours == real
