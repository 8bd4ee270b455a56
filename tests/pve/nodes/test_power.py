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
    plan = await assistant.call("power_node", node="pve2", action="reboot")
    running, under_ha, off, stuck, quorum = plan["warnings"]
    assert stuck.endswith("will not come back: mail (104), as it is locked for snapshot-delete.")
    assert "wiki (201)" in running
    assert under_ha.endswith(": db (101).")
    assert off.endswith("off after the reboot: wiki (201).")
    assert quorum == "Quorum holds: 2 of 3 votes remain, and it takes 2."


@pytest.mark.parametrize(
    ("settings", "foreseen", "reported"),
    [
        ({"ide2": "local:iso/gone.iso,media=cdrom"}, "local:iso/gone.iso does not exist", "gone.iso' does not exist"),
        ({"net1": "virtio=BC:24:11:00:00:01,bridge=vmbr7"}, "the bridge vmbr7 is missing", "web (100) ["),
        ({"scsi1": "old:vm-100-disk-1"}, "old is disabled or gone", "storage 'old' does not exist"),
        ({"lock": "snapshot"}, "it is locked for snapshot", "is locked (snapshot)"),
    ],
)
async def test_a_guest_that_does_not_come_back_is_foreseen_reported_and_found(connect, settings, foreseen, reported):
    sim = presets.build("healthy", task_seconds=0.01)
    sim.guests[100].config.update(settings)
    assistant = await connect(sim)
    plan = await assistant.call("power_node", node="pve1", action="reboot")
    assert f"Set to start at boot, but will not come back: web (100), as {foreseen}." in plan["warnings"]
    [step] = (await assistant.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))["steps"]
    assert "did not come back: web (100)" in step
    assert reported in step
    [found] = (await assistant.read("check_health", code="not_started_at_boot"))["findings"]
    assert found["evidence"].startswith("web (100): off since pve1 booted")


async def test_the_last_node_is_foreseen_to_wait_for_quorum(assistant, sim):
    sim.nodes["pve2"].online = sim.nodes["pve3"].online = False
    sim.quorate = True
    await assistant.call("power_node", node="pve1", action="reboot", dry_run=True)
    assert "No guest will come back until other nodes do: it will have 1 of 3 votes" in assistant.text


async def test_a_reboot_waits_for_its_guests_and_names_those_that_it_will_start(assistant, sim):
    sim.guests[201].status = "stopped"
    plan = await assistant.call("power_node", node="pve2", action="reboot")
    assert "Off now, but set to start when it boots: wiki (201)." in plan["warnings"]
    await assistant.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert sim.guests[201].running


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
