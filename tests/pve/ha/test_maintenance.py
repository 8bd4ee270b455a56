"""A node in maintenance is the emptiest, and Proxmox lists it as online."""

import pytest

from tests.harness import writes

pytestmark = pytest.mark.anyio

NEW_CONTAINER = {"name": "fresh", "image": "debian", "type": "container"}


def empty_for_maintenance(sim, node):
    sim.nodes[node].memory *= 8
    sim.ha.maintenance.add(node)


async def test_it_is_shown_wherever_nodes_are(assistant, sim):
    empty_for_maintenance(sim, "pve3")
    nodes = (await assistant.read("describe_cluster"))["nodes"]
    assert [node["status"] for node in nodes] == ["online", "online", "maintenance"]
    for tool, arguments in [
        ("get_node", {"node": "pve3"}),
        ("check_health", {}),
        ("power_node", {"node": "pve3", "action": "reboot", "dry_run": True}),
    ]:
        await assistant.call(tool, **arguments)
        assert "maintenance" in assistant.text, tool


async def test_it_is_never_picked_for_a_new_or_moving_guest(assistant, sim):
    empty_for_maintenance(sim, "pve3")
    created = await assistant.change("create_guest", **NEW_CONTAINER)
    await assistant.change("migrate_guests", guests=["web", "db"])
    assert "pve3" not in {sim.guests[vmid].node for vmid in (created["result"]["vmid"], 100, 101)}


async def test_a_copy_of_one_of_its_guests_goes_elsewhere(assistant, sim):
    empty_for_maintenance(sim, "pve1")
    before = set(sim.guests)
    await assistant.change("clone_guest", guest="web", name="twin")
    await assistant.change("restore_backup", guest="web")
    assert [sim.guests[vmid].node != "pve1" for vmid in set(sim.guests) - before] == [True, True]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("create_guest", NEW_CONTAINER),
        ("clone_guest", {"guest": "web", "name": "twin"}),
        ("restore_backup", {"guest": "web"}),
        ("migrate_guests", {"guests": ["web"]}),
    ],
)
async def test_naming_it_gets_a_warning(assistant, sim, tool, arguments):
    empty_for_maintenance(sim, "pve3")
    plan = await assistant.call(tool, node="pve3", dry_run=True, **arguments)
    assert "pve3 is in maintenance, so it may soon be shut down." in plan["warnings"]


async def test_an_ha_guest_is_refused_there_and_the_others_go(assistant, sim):
    empty_for_maintenance(sim, "pve3")
    for tool, arguments in [
        ("migrate_guests", {"guests": ["db"], "node": "pve3"}),
        ("write_api", {"method": "POST", "path": "/cluster/ha/resources/vm:101/migrate", "params": {"node": "pve3"}}),
    ]:
        assert "in maintenance" in (await assistant.error(tool, **arguments))["message"]
    assert writes(sim) == []
    await assistant.change("migrate_guests", guests=["db", "web"], node="pve3")
    assert (sim.guests[100].node, sim.guests[101].node) == ("pve3", "pve2")
