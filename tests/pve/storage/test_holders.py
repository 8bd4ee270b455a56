"""A request that deletes or attaches a volume reaches every guest that holds it."""

import pytest

from tests.harness import Person, writes
from tests.pve.storage.holdings import GIB, WAYS, add_plugin_disk, add_second_name

NAS = "TrueNas_NVMe"
PROTECTED = {"protect": {"guests": ["100", "200"]}}
BUILD = "/nodes/pve1/qemu/102"


def deletion(volid):
    return {"method": "DELETE", "path": f"/nodes/pve1/storage/{volid.partition(':')[0]}/content/{volid}"}


def edit(**params):
    return {"method": "PUT", "path": f"{BUILD}/config", "params": params}


@pytest.mark.parametrize("way", WAYS)
async def test_protect_covers_a_volume_however_it_is_held(connect, sim, way):
    volid = WAYS[way](sim)
    assistant = await connect(sim, target=PROTECTED)
    assert (await assistant.error("write_api", **deletion(volid)))["code"] == "protected"
    assert (await assistant.error("write_api", **edit(scsi5=volid)))["code"] == "protected"
    assert not writes(sim)


async def test_allow_covers_it_too_and_a_true_orphan_goes(connect, sim):
    volid = WAYS["attached"](sim)
    assistant = await connect(sim, target={"allow": {"guests": ["150-160"]}})
    assert (await assistant.error("write_api", **deletion(volid)))["code"] == "out_of_scope"
    await assistant.change("write_api", **deletion("local-lvm:vm-150-disk-0"))
    assert sim.volume("pve1", "local-lvm:vm-150-disk-0") is None


async def test_the_approver_is_told_who_holds_it(connect, sim):
    person = Person(False)
    await (await connect(sim, person=person, approval="auto")).call("write_api", **deletion(WAYS["zvol"](sim)))
    assert "Destroys /dev/zvol/rpool/data/vm-160-disk-0, which is scsi1 of web (100)." in person.prompts[0]


async def test_an_iso_in_a_protected_guests_drive_stays(connect, sim):
    iso = "local:iso/debian-13.1.0-amd64-netinst.iso"
    sim.guests[100].config["ide2"] = f"{iso},media=cdrom"
    assert (await (await connect(sim, target=PROTECTED)).error("write_api", **deletion(iso)))["code"] == "protected"


async def test_whatever_destroys_a_guests_disk_reaches_its_other_holder(connect, sim):
    tank = sim.storages["tank"]
    detached, stray = (tank.allocate("pve1", 102, GIB, "images", 0) for _ in range(2))
    sim.guests[102].config["unused0"] = detached
    live = sim.guests[102].disks[0].volid
    restore = {"vmid": 102, "archive": f"{NAS}:{sim.add_backup(102, NAS).name}", "force": 1}
    assistant = await connect(sim, target=PROTECTED)
    for held, method, path, params in [
        (live, "DELETE", BUILD, {}),
        (stray, "DELETE", BUILD, {"destroy-unreferenced-disks": 1}),
        (live, "POST", "/nodes/pve1/qemu", restore),
        (detached, "PUT", f"{BUILD}/config", {"delete": "unused0"}),
        (live, "PUT", f"{BUILD}/unlink", {"idlist": "scsi0", "force": 1}),
        (live, "POST", f"{BUILD}/move_disk", {"disk": "scsi0", "storage": "tank", "delete": 1}),
    ]:
        sim.guests[100].config["scsi1"] = held
        error = await assistant.error("write_api", method=method, path=path, params=params)
        assert (error["code"], "web (100)" in error["message"]) == ("protected", True), path
    assert not writes(sim)


async def test_an_unused_entry_is_not_destroyed_while_it_is_the_live_disk(assistant, sim):
    add_second_name(sim)
    sim.guests[102].config["scsi1"] = sim.storages["ceph-vm"].allocate("pve1", 102, GIB, "images", 0)
    sim.guests[102].config["unused0"] = "ceph-krbd:vm-102-disk-0"
    assert (await assistant.error("write_api", **edit(delete="unused0")))["code"] == "in_use"


async def test_a_shared_volume_stays_while_a_protected_guest_cannot_be_read(connect, sim):
    volid = sim.storages["ceph-vm"].allocate("pve1", 160, GIB, "images", 0)
    sim.guests[105].config["scsi1"] = volid
    sim.nodes["pve3"].online = False
    assistant = await connect(sim, target={"protect": {"guests": ["105"]}})
    assert (await assistant.error("write_api", **deletion(volid)))["code"] == "out_of_scope"
    await assistant.change("write_api", **deletion("local-lvm:vm-150-disk-0"))


async def test_a_plugins_disk_has_the_scope_and_risk_of_its_owner(connect, sim):
    own = sim.guests[102].config["unused0"] = add_plugin_disk(sim, 102, "pm-5be1c07a_102")
    other = add_plugin_disk(sim, 100, "vol-vm-100-disk-0-lun4")
    assistant = await connect(sim, target=PROTECTED)
    assert (await assistant.error("write_api", **edit(scsi1=other)))["code"] == "protected"
    assert (await assistant.error("write_api", **deletion(other)))["code"] == "protected"
    assert (await assistant.change("write_api", **edit(scsi1=own)))["risk"] == "disruptive"


async def test_attaching_its_own_disk_is_destructive_while_another_guest_has_it(assistant, sim):
    volid = sim.guests[102].config["unused0"] = sim.storages["tank"].allocate("pve1", 102, GIB, "images", 0)
    assert (await assistant.call("write_api", **edit(scsi1=volid)))["risk"] == "disruptive"
    sim.guests[100].config["scsi1"] = volid
    assert (await assistant.call("write_api", **edit(scsi1=volid)))["risk"] == "destructive"


async def test_a_disk_that_is_attached_while_the_job_runs_stays(assistant, sim, monkeypatch):
    plan = await assistant.call("delete_guests", guests=["web"], stop=True)
    start_task = sim.tasks.record

    def borrow_the_disk(*arguments, **keywords):
        sim.guests[102].config["scsi3"] = "local-lvm:vm-100-disk-0,size=32G"
        return start_task(*arguments, **keywords)

    monkeypatch.setattr(sim.tasks, "record", borrow_the_disk)
    await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (writes(sim), "build (102)" in assistant.text) == (["POST /nodes/pve1/qemu/100/status/stop"], True)


async def test_many_guests_configs_are_read_once_for_a_plan_and_not_for_each_step(connect, sim):
    for vmid in range(600, 800):
        sim.add_guest(vmid, node="pve1", status="stopped")
    assistant = await connect(sim, target=PROTECTED)
    await assistant.change("delete_guests", guests=["600-605"])
    # Once for the plan, and once when it is made again.
    assert sum("/qemu/799/" in request.path for request in sim.requests) == 2
