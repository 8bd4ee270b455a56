import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.state.replication import ReplicationJob
from tests.harness import writes


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param)


async def test_a_guest_goes_with_its_disks_and_its_backups_stay(assistant, sim):
    backups = (await assistant.call("delete_guests", guests=["build"], dry_run=True))["steps"][0]
    assert "local-lvm:vm-102-disk-0 (32 GiB); last backup 20" in backups
    before = len(sim.storages["TrueNas_NVMe"].on("pve1"))
    answer = await assistant.change("delete_guests", guests=["build"])
    assert (answer["summary"], answer["risk"]) == ("delete build (102) with 32 GiB of disks", "destructive")
    assert 102 not in sim.guests
    assert sim.volume("pve1", "local-lvm:vm-102-disk-0") is None
    assert len(sim.storages["TrueNas_NVMe"].on("pve1")) == before


@pytest.mark.parametrize("vmid", [100, 202])
async def test_a_running_guest_is_refused_unless_it_may_be_stopped(assistant, sim, vmid):
    assert "stop=true" in (await assistant.error("delete_guests", guests=[vmid]))["next"]
    assert not writes(sim)
    answer = await assistant.change("delete_guests", guests=[vmid], stop=True)
    assert vmid not in sim.guests
    assert answer.get("warnings") == (["No backup exists of scratch (202)."] if vmid == 202 else None)


async def test_ha_and_replication_are_named_and_ended(connect):
    sim = presets.build("demo", task_seconds=0.01)
    sim.replication["101-0"] = ReplicationJob("101-0", "pve3")
    answer = await (await connect(sim)).change("delete_guests", guests=["db"], stop=True)
    assert answer["steps"][1].endswith("leaves HA; ends replication to pve3")
    assert (101 in sim.guests, sim.ha.resources, sim.replication) == (False, {}, {})


async def test_protection_is_never_lifted(assistant, sim):
    sim.guests[100].config["protection"] = 1
    assert (await assistant.error("delete_guests", guests=["web"], stop=True))["code"] == "protected"
    answer = await assistant.change("delete_guests", guests=["web", "build"], stop=True)
    assert (sim.guests[100].status, 102 in sim.guests) == ("running", False)
    assert "Skipped web (100): protected" in answer["warnings"][0]


async def test_a_template_goes_only_with_and_after_its_linked_clones(assistant, sim):
    vmid = (await assistant.change("clone_guest", guest=9000, name="leaf", vmid=9500))["result"]["vmid"]
    assert f"linked clones rest on it ({vmid})" in (await assistant.error("delete_guests", guests=[9000]))["message"]
    await assistant.change("delete_guests", guests=[9000, vmid])
    assert not {9000, vmid} & sim.guests.keys()


async def test_a_token_with_rights_through_a_pool_sees_its_deletion_done(connect, sim):
    sim.add_token("lab@pve!t", "lab-secret", {"/pool/lab": "PVEVMAdmin"})
    assistant = await connect(sim, target={"token_id": "lab@pve!t", "token_secret": "lab-secret"})
    answer = await assistant.change("delete_guests", guests=["build"])
    assert 102 not in sim.guests
    assert answer["warnings"][0] == "No backup could be seen of build (102)."


async def test_a_guest_started_after_the_plan_is_kept(assistant, sim):
    plan = await assistant.call("delete_guests", guests=["build"])
    sim.guests[102].status = "running"
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (error["code"], writes(sim)) == ("plan_stale", [])


async def test_a_guest_is_not_deleted_while_another_has_its_disk(assistant, sim):
    sim.guests[100].config["scsi1"] = sim.guests[102].config["scsi0"]
    error = await assistant.error("delete_guests", guests=["build"])
    assert (error["code"], "another guest (100)" in error["message"]) == ("in_use", True)
    await assistant.change("delete_guests", guests=["build", "web"], stop=True)
