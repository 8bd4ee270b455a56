import pytest

from pve_steward.simulator import Fault, presets
from tests.harness import writes


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param, task_seconds=0.01)


@pytest.mark.parametrize("node", ["pve1", "pve3"])  # The server talks to pve1.
async def test_a_reboot_is_done_when_the_node_is_back(assistant, sim, node):
    before = sim.nodes[node].booted
    await assistant.change("power_node", node=node.upper(), action="reboot")
    assert sim.nodes[node].online
    assert sim.nodes[node].booted > before


@pytest.mark.parametrize("node", ["pve1", "pve3"])
async def test_a_shutdown_is_done_when_the_node_is_gone(assistant, sim, node):
    answer = await assistant.change("power_node", node=node, action="shutdown")
    assert not sim.nodes[node].online
    assert ("no longer answers" in answer["steps"][0]) == (node == "pve1")


async def test_the_plan_names_the_running_guests_and_the_quorum(assistant, sim):
    del sim.guests[201].config["onboot"]
    running, under_ha, off, quorum = (await assistant.call("power_node", node="pve2", action="reboot"))["warnings"]
    assert "wiki (201)" in running
    assert under_ha.endswith(": db (101).")
    assert off.endswith("off after the reboot: wiki (201).")
    assert quorum == "Quorum holds: 2 of 3 votes remain, and it takes 2."


async def test_quorum_is_broken_only_when_told_to(assistant, sim):
    sim.nodes["pve3"].online = False
    error = await assistant.error("power_node", node="pve2", action="reboot")
    assert (error["code"], writes(sim)) == ("no_quorum", [])
    assert "reset themselves" in error["message"]
    answer = await assistant.change("power_node", node="pve2", action="shutdown", break_quorum=True)
    assert answer["summary"] == "shut down node pve2 and lose quorum"


async def test_a_node_that_fails_after_the_plan_stops_it(assistant, sim):
    plan = await assistant.call("power_node", node="pve2", action="reboot")
    sim.nodes["pve3"].online = False
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (error["code"], writes(sim)) == ("plan_stale", [])


async def test_a_qdevice_keeps_two_nodes_quorate(connect):
    sim = presets.sized(2, 8, 0)
    assistant = await connect(sim)
    assert (await assistant.error("power_node", node="pve2", action="reboot"))["code"] == "no_quorum"
    sim.faults.append(Fault(path="/cluster/config/qdevice", body=b'{"data": {"State": "Connected"}}'))
    assert "2 of 3 votes" in (await assistant.call("power_node", node="pve2", action="reboot"))["warnings"][-1]


async def test_a_standalone_node_has_no_quorum_to_lose(connect):
    sim = presets.sized(1, 8, 0, task_seconds=0.01)
    sim.name = None
    assistant = await connect(sim)
    await assistant.change("power_node", node="pve1", action="reboot")
    assert "uorum" not in assistant.text


async def test_a_node_with_a_protected_guest_running_is_refused(connect, sim):
    assistant = await connect(sim, target={"protect": {"guests": ["db"]}})
    assert (await assistant.error("power_node", node="pve2", action="reboot"))["code"] == "protected"
