import json
from pathlib import Path

import pytest

from pve_steward.simulator import Fault, presets
from pve_steward.toolkit.results import PAGE_BYTES
from tests.api_schema import operations
from tests.shared import shared_path

# Model-labelled. Only the `tuning` half may be looked at while the ranking is changed.
QUERIES = [json.loads(line) for line in (Path(__file__).parent / "queries.jsonl").read_text().splitlines()]
RULES = "POST /nodes/{node}/qemu/{vmid}/firewall/rules"


async def calls(assistant, query):
    return [row["call"] for row in (await assistant.read("search_api", query=query))["matches"]]


def fetches(sim):
    return sum(request.path.startswith("/pve-docs") for request in sim.requests)


@pytest.mark.parametrize("half", ["tuning", "kept"])
async def test_plain_words_find_a_right_answer_in_the_top_five(connect, real_schema, half):
    assistant = await connect(real_schema())
    asked = [each for each in QUERIES if each["half"] == half]
    found = {each["query"]: (await calls(assistant, each["query"]))[:5] for each in asked}
    missed = [each["query"] for each in asked if not set(each["right"]) & set(found[each["query"]])]
    hits = len(asked) - len(missed)
    print(f"{half}: {hits} of {len(asked)}", *(f"\n{query}: {found[query]}" for query in missed if half == "tuning"))
    assert hits >= 45


async def test_our_own_tool_comes_first_if_the_caller_may_use_it(connect, sim):
    assert (await calls(await connect(sim), "start a vm"))[0] == "power_guests"
    assert "power_guests" not in await calls(await connect(sim, access="read"), "start a vm")


async def test_an_endpoint_is_described_by_its_template_or_a_real_path(connect, real_schema):
    assistant = await connect(real_schema())
    found = await assistant.call("search_api", query=RULES)
    assert found["parameters"]["type"].startswith("required in|out")
    assert (found["risk"], found["privileges"]) == ("disruptive: use write_api", "VM.Config.Network on /vms/{vmid}")
    assert "disabled" in found["notes"][0]
    assert await assistant.call("search_api", query="post /api2/json/nodes/pve1/qemu/100/firewall/rules/") == found
    net = await assistant.call("search_api", query="PUT /nodes/{node}/qemu/{vmid}/config net0")
    assert "1..4094" in net["parameters"]["tag"]
    assert "/access/groups" in (await assistant.error("search_api", query="GET /access/grups"))["message"]


@pytest.mark.parametrize("version", [8, 9])
async def test_the_largest_endpoints_fit_a_page_with_every_parameter(connect, real_schema, version):
    assistant = await connect(real_schema(version))
    for (method, path), info in operations(version).items():
        declared = {name for name in info["parameters"].get("properties", {}) if f"{{{name}}}" not in path}
        if len(declared) > 15:
            found = await assistant.call("search_api", query=f"{method} {path}")
            assert set(found["parameters"]) == declared
            assert len(assistant.text) <= PAGE_BYTES


async def test_the_schema_is_fetched_once_for_each_version(connect, sim):
    first = await connect(sim)
    assert not fetches(sim)
    await calls(first, "ha rules")
    assert "GET /cluster/ha/rules" in await calls(await connect(sim), "list ha rules")
    assert fetches(sim) == 1
    older = presets.build("demo", version=8)
    assert "GET /cluster/ha/rules" not in await calls(await connect(older), "list ha rules")


async def test_without_a_schema_the_setting_is_named_and_the_other_tools_work(connect, sim):
    sim.faults.append(Fault(path="/pve-docs/*", status=500, message="unable to open file"))
    assistant = await connect(sim)
    assert "schema_file" in (await assistant.call("search_api", query="add a group"))["warnings"][0]
    await assistant.change("write_api", method="POST", path="/access/groups", params={"groupid": "ops"})
    assert await assistant.rows("read_api", path="/access/groups", filter="groupid=ops")
    mended = await connect(sim, target={"schema_file": str(shared_path("pve/api-schema-9.json"))})
    assert "POST /access/groups" in await calls(mended, "add a group")


@pytest.mark.parametrize("query", ['"', "user* AND NEAR(", "é ü x", "a " * 5000, "GET /", "DELETE /x/../y"])
async def test_odd_queries_break_nothing(assistant, query):
    answer = await assistant.raw("search_api", query=query)
    assert "matches" in answer or answer["error"]["code"] in ("invalid_argument", "not_found")
