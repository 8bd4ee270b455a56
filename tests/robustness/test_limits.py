"""Oversize and over-deep arguments are refused before any request, whichever way they come."""

import json

import pytest

from tests.cli.conftest import steward  # noqa: F401
from tests.server.http.conftest import serve  # noqa: F401

PATH = "/nodes/pve1/qemu/102/config"


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


EXCESSES = {"large": json.dumps({"description": "x" * 270_000}), "deep": nested(17), "bottomless": nested(5000)}
every_excess = pytest.mark.parametrize("params", EXCESSES.values(), ids=EXCESSES)


def forms(params):
    """As a JSON string, and as the object itself where a client can build it."""
    return [params] if params == EXCESSES["bottomless"] else [params, json.loads(params)]


@every_excess
async def test_over_mcp(assistant, sim, params):
    for form in forms(params):
        assert (await assistant.error("write_api", method="PUT", path=PATH, params=form))["code"] == "too_large"
    assert not sim.requests


@every_excess
async def test_over_rest(serve, sim, params):  # noqa: F811
    site = await serve(sim, {"ann": {"access": "full"}})
    for form in forms(params):
        answer = await site.post("ann", "/api/write_api", method="PUT", path=PATH, params=form)
        assert (answer.status_code, answer.json()["error"]["code"]) == (413, "too_large")
    assert not sim.requests


@every_excess
async def test_on_the_command_line(steward, https, sim, params):  # noqa: F811
    environment = (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "full"}
    words = ["call", "write_api", "--method", "PUT", "--path", PATH, "--params", params, "--yes", "--json"]
    result = await steward(*words, **environment)
    assert (result.exit_code, json.loads(result.output)["error"]["code"]) == (1, "too_large")
    assert not sim.requests


@pytest.mark.parametrize("call", [f"write_api('PUT', '{PATH}', params)", f"read_api('{PATH}', params)"])
@pytest.mark.parametrize(
    "building",
    [
        "params = {'description': 'x' * 270_000}",
        "params = {}\nfor _ in range(17):\n    params = {'a': params}",
        "params = '{\"a\":' * 5000 + '1' + '}' * 5000",
    ],
    ids=EXCESSES,
)
async def test_in_a_script(assistant, sim, building, call):
    error = await assistant.error("run_script", code=f"{building}\nawait {call}")
    assert "too_large" in error["message"] or "script_limit" in error["message"], error
    assert not sim.requests


async def test_a_query_too_long_for_a_url_is_refused(assistant, sim):
    error = await assistant.error("read_api", path="/cluster/nextid", params={"vmid": "1" * 70_000})
    assert error["code"] == "too_large"
    assert "/cluster/nextid" not in [request.path for request in sim.requests]


async def test_a_selector_takes_any_number_of_ids_but_not_of_globs(assistant):
    assert (await assistant.call("list_guests", guests=["100", "w*b"] * 5000))["total"] == 1
    globs = [f"web{number}*" for number in range(201)]
    assert (await assistant.error("list_guests", guests=globs))["code"] == "too_large"


@pytest.mark.parametrize("value", ["float('nan')", "float('inf')", "{'size': float('nan')}"])
async def test_a_number_that_json_would_turn_into_null_deletes_nothing(assistant, sim, value):
    error = await assistant.error("run_script", code=f"await configure_guest('102', options={{'scsi0': {value}}})")
    assert "finite" in error["message"]
    assert not sim.requests
