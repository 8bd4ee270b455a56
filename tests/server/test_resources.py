import json

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ResourceTemplateReference

from pve_steward.simulator import presets

GUEST = ResourceTemplateReference(type="ref/resource", uri="pve://lab/guests/{guest}")


async def read(assistant, uri):
    [content] = (await assistant.client.read_resource(uri)).contents
    return json.loads(content.text)


async def completed(assistant, reference, name, value):
    return (await assistant.client.complete(reference, {"name": name, "value": value})).completion


@pytest.mark.parametrize(("era", "missing"), [("auto", -32602), ("legacy", -32002)])
async def test_resources_are_listed_without_asking_the_cluster_and_read_as_the_tools_answer(connect, sim, era, missing):
    assistant = await connect(sim, era=era)
    topology, dashboard = (await assistant.client.list_resources()).resources
    [template] = (await assistant.client.list_resource_templates()).resource_templates
    assert not sim.requests
    assert (await read(assistant, topology.uri))["name"] == "homelab"
    assert (await read(assistant, template.uri_template.format(guest="Web")))["id"] == 100
    [page] = (await assistant.client.read_resource(dashboard.uri)).contents
    assert (page.mime_type, page.text[:15]) == ("text/html;profile=mcp-app", "<!doctype html>")
    for uri in ("pve://lab/guests/999", "pve://other/topology", "pve://lab/guests/a/b", "test://nothing"):
        with pytest.raises(MCPError) as refusal:
            await assistant.client.read_resource(uri)
        assert (refusal.value.error.code, refusal.value.error.data) == (missing, {"uri": uri})


async def test_the_scope_holds_for_resources_and_completion(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["tag:lab"]}})
    with pytest.raises(MCPError, match="No guest '100'"):
        await read(assistant, "pve://lab/guests/100")
    values = (await completed(assistant, GUEST, "guest", "w")).values
    assert "wiki" in values
    assert "web" not in values


async def test_a_tool_that_is_off_takes_its_resource_with_it(connect, sim):
    assistant = await connect(sim, tools=["-get_guest", "-describe_cluster"])
    assert [each.name for each in (await assistant.client.list_resources()).resources] == ["dashboard"]
    assert not (await assistant.client.list_resource_templates()).resource_templates
    with pytest.raises(MCPError, match="not enabled"):
        await read(assistant, "pve://lab/guests/100")
    assert not (await completed(assistant, GUEST, "guest", "")).values


async def test_completion_gives_names_that_can_be_read(assistant, sim):
    sim.guests[102].config["name"] = "web"
    assert (await completed(assistant, GUEST, "guest", "NEXT")).values == ["nextcloud"]
    assert (await completed(assistant, GUEST, "guest", "900")).values == ["9000"]
    values = (await completed(assistant, GUEST, "guest", "")).values
    assert {"100", "102", "db"} <= set(values)
    assert "web" not in values


async def test_each_cluster_has_its_own_resources_and_at_most_100_completions(connect, sim):
    assistant = await connect({"home": sim, "lab": presets.sized(2, 120, 0)})
    assert (await read(assistant, "pve://home/topology"))["name"] == "homelab"
    assert (await read(assistant, "pve://lab/topology"))["name"] == "datacenter"
    completion = await completed(assistant, GUEST, "guest", "")
    assert (len(completion.values), completion.total, completion.has_more) == (100, 120, True)
    assert completion.values[0] == "web"
