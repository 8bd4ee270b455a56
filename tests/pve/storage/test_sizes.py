"""Sizes that Proxmox knows only roughly or not at all, and storages that have none."""

import json

import pytest

from pve_steward.simulator.faults import Fault
from pve_steward.simulator.state.storage import Volume

GIB = 2**30
CHAINED = "san:vm-150-disk-0.qcow2"


@pytest.fixture
def san(sim):
    storage = sim.add_storage("san", "lvm", shared=True, options={"snapshot-as-volume-chain": 1})
    storage.add("pve1", Volume("vm-150-disk-0.qcow2", "images", "qcow2", 32 * GIB, vmid=150))
    return storage


async def test_a_volume_with_only_an_approximate_size_is_about_that_size(assistant, san):
    listed = await assistant.read("list_volumes", storage="san")
    assert (listed["rows"][0]["size_gib"], listed["size_gib"]) == (32, 32)
    assert "about that size" in listed["warnings"][0]
    plan = await assistant.call("delete_volumes", volumes=[CHAINED], dry_run=True)
    assert plan["summary"] == f"delete {CHAINED} (about 32 GiB)"


async def test_a_guests_unused_disk_counts_with_its_approximate_size(assistant, sim, san):
    sim.add_guest(150, "chained", status="stopped", storage=None, unused0=CHAINED)
    assert "about 32 GiB" in (await assistant.call("delete_guests", guests=["150"], dry_run=True))["summary"]


async def test_an_unknown_size_is_never_nothing(assistant, sim, san):
    row = {"volid": CHAINED, "content": "images", "vmid": 150}
    sim.faults.append(Fault(path="*/storage/san/content", body=json.dumps({"data": [row]}).encode()))
    assert "size_gib" not in await assistant.call("list_volumes", storage="san")
    assert (await assistant.call("delete_volumes", volumes=[CHAINED], dry_run=True))["summary"] == f"delete {CHAINED}"


async def test_an_iscsi_target_is_no_place_for_a_new_disk(assistant, sim):
    sim.add_storage("luns", "iscsi", content=["images"], total=0)
    too_large = await assistant.error("create_guest", name="big", image="ubuntu", disk_size="900T", dry_run=True)
    assert too_large["code"] == "no_room"
    for tool, arguments in [
        ("create_guest", {"name": "new", "image": "ubuntu"}),
        ("configure_disk", {"guest": "102", "disk": "new", "size": "1G"}),
        ("clone_guest", {"guest": "102", "name": "copy", "full": True}),
        ("restore_backup", {"guest": "102", "new_id": 500}),
    ]:
        await assistant.raw(tool, **arguments, storage="luns", dry_run=True)
        assert "iSCSI target" in assistant.text, tool


async def test_nor_is_a_disk_copied_to_one_by_a_migration_or_by_default(assistant, sim):
    sim.add_storage("luns", "iscsi", content=["images"], total=0)
    error = await assistant.error("migrate_guests", guests=["web"], node="pve2", storage="luns", dry_run=True)
    assert "iSCSI target" in error["message"]
    sim.guests[102].config["scsi1"] = "luns:0.0.1.scsi-36001405,size=8G"
    error = await assistant.error("clone_guest", guest="102", name="copy", dry_run=True)
    assert "iSCSI target" in error["message"] and "`storage`" in error["next"]
    await assistant.call("clone_guest", guest="102", name="copy", storage="local-lvm", dry_run=True)
