"""describe_cluster, and what a token is told about its rights."""

import pytest

from pve_steward.simulator import presets


@pytest.mark.parametrize("version", [8, 9])
async def test_the_cluster_is_described_with_shared_storage_once(connect, version):
    sim = presets.build("demo", version=version)
    answer = await (await connect(sim, target={"protect": {"guests": ["tag:prod"]}})).read("describe_cluster")
    assert answer["version"].startswith(str(version))
    assert answer["quorum"] == "ok, 3 of 3 nodes online"
    assert [row["node"] for row in answer["storage"] if row["storage"] == "TrueNas_NVMe"] == ["shared"]
    assert [row["node"] for row in answer["storage"] if row["storage"] == "local"] == ["pve1", "pve2", "pve3"]
    assert answer["guests"]["vm"] + answer["guests"]["container"] == len(sim.guests)
    assert answer["next_id"] == sim.next_vmid()
    assert "protects tag:prod" in answer["server_may"]
    assert "warnings" not in answer


@pytest.mark.parametrize(
    ("version", "path", "params"),
    [
        (8, "/cluster/ha/groups", {"group": "near", "nodes": "pve2:2,pve3"}),
        (
            9,
            "/cluster/ha/rules",
            {"rule": "near", "type": "node-affinity", "resources": "vm:101", "nodes": "pve2:2,pve3"},
        ),
    ],
)
async def test_ha_groups_or_rules_are_read_whichever_the_cluster_has(connect, version, path, params):
    assistant = await connect(presets.build("demo", version=version))
    await assistant.change("write_api", method="POST", path=path, params=params)
    [rule] = (await assistant.read("describe_cluster"))["ha_rules"]
    assert (rule["rule"], rule["nodes"]) == ("near", "pve2:2,pve3")


async def test_a_standalone_node_has_no_quorum_to_lose(assistant, sim):
    sim.name = None
    assert (await assistant.call("describe_cluster"))["quorum"] == "standalone"


async def test_a_token_without_rights_is_told_so_with_the_cure(connect, sim):
    sim.add_token("new@pve!mcp", presets.TOKEN_SECRET, {})
    answer = await (await connect(sim, target={"token_id": "new@pve!mcp"})).call("list_guests")
    assert answer["rows"] == []
    assert 'grant="PVEAuditor /*"' in answer["warnings"][0]


async def test_an_auditor_token_is_told_what_it_may_not_do(connect, sim):
    assistant = await connect(
        sim, target={"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}
    )
    assert (await assistant.call("describe_cluster"))["token_may"].startswith("read; not: power (VM.PowerMgmt)")
    error = await assistant.error("power_guests", guests=["build"], action="start")
    assert error["code"] == "permission_denied"
    assert error["next"].startswith("describe_cluster(grant=")
