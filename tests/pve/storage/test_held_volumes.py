"""A volume is in use however a guest names it."""

import pytest

from tests.harness import writes
from tests.pve.storage.holdings import GIB, WAYS, add_plugin_disk, add_second_name

PLUGIN_NAMES = ["pm-5be1c07a_102", "vol-vm-102-disk-0-lun4"]


@pytest.mark.parametrize("way", WAYS)
async def test_a_held_volume_is_no_orphan_and_is_not_deleted(assistant, sim, way):
    volid = WAYS[way](sim)
    error = await assistant.error("delete_volumes", volumes=[volid], node="pve1")
    assert (error["code"], writes(sim)) == ("in_use", [])
    rows = await assistant.rows("list_volumes", content="disk", unused=True)
    assert [row["state"] for row in rows if row["volume"] == volid] == (["unused"] if way == "unused" else [])


@pytest.mark.parametrize("way", ["bind mount", "zvol", "pending removal", "pending attachment", "second name"])
async def test_the_plain_list_and_health_know_it_too(assistant, sim, way):
    volid = WAYS[way](sim)
    rows = await assistant.rows("list_volumes", storage=volid.partition(":")[0])
    assert [row["state"] for row in rows if row["volume"] == volid] == ["in_use"]
    await assistant.call("check_health", include=["guests"])
    assert ("no guest 150" in assistant.text, "no guest 160" in assistant.text) == (True, False)


async def test_a_host_path_on_another_node_does_not_hold_a_local_volume(assistant, sim):
    sim.guests[101].config["scsi1"] = "/dev/pve/vm-150-disk-0"
    await assistant.change("delete_volumes", volumes=["local-lvm:vm-150-disk-0"])
    assert sim.volume("pve1", "local-lvm:vm-150-disk-0") is None


async def test_an_unused_entry_that_is_the_live_disk_under_another_name_stays(assistant, sim):
    add_second_name(sim)
    sim.guests[101].config["unused0"] = "ceph-krbd:vm-101-disk-0"
    error = await assistant.error("delete_volumes", volumes=["ceph-krbd:vm-101-disk-0"])
    assert (error["code"], "scsi0 of db" in error["message"], writes(sim)) == ("in_use", True, [])


async def test_the_same_name_in_another_pool_is_another_disk(assistant, sim):
    old = sim.guests[101].config["unused0"] = sim.add_storage("slow", "rbd").allocate("pve2", 101, GIB, "images", 0)
    await assistant.change("delete_volumes", volumes=[old])
    assert (sim.volume("pve2", old), bool(sim.volume("pve2", "ceph-vm:vm-101-disk-0"))) == (None, True)


async def test_a_guest_stays_while_another_has_its_disk_by_a_host_path(assistant, sim):
    sim.guests[100].config["scsi1"] = "/dev/pve/vm-102-disk-0"
    assert (await assistant.error("delete_guests", guests=["build"]))["code"] == "in_use"


async def test_a_guest_that_stays_keeps_the_one_whose_disk_it_has(assistant, sim):
    first, second, third, _ = (sim.add_guest(vmid, node="pve1", status="stopped") for vmid in (701, 702, 703, 704))
    second.config["scsi1"], third.config["scsi1"] = first.config["scsi0"], second.config["scsi0"]
    await assistant.change("delete_guests", guests=[701, 702, 704])
    assert sim.guests.keys() & {701, 702, 704} == {701, 702}


@pytest.mark.parametrize("name", PLUGIN_NAMES)
async def test_a_plugins_disk_counts_as_its_guests(assistant, sim, name):
    volid = add_plugin_disk(sim, 102, name)
    sim.guests[102].config["scsi1"] = f"{volid},size=50G"
    sim.guests[102].config["scsi2"] = add_plugin_disk(sim, 103, "pm-00000000_103") + ",size=50G"
    plan = await assistant.call("delete_guests", guests=["build"], dry_run=True)
    assert plan["summary"] == "delete build (102) with 82 GiB of disks"
    assert f"{volid} (50 GiB)" in assistant.text
    sim.guests[101].config["scsi1"] = volid
    assert "another guest (101)" in (await assistant.error("delete_guests", guests=["build"]))["message"]


async def test_a_raw_listing_shows_a_plugins_disks_by_their_owner(connect, sim):
    own = add_plugin_disk(sim, 102, PLUGIN_NAMES[0])
    other = add_plugin_disk(sim, 103, "pm-00000000_103")
    assistant = await connect(sim, target={"allow": {"guests": ["102"]}})
    await assistant.call("read_api", path="/nodes/pve1/storage/repl/content")
    assert (own in assistant.text, other in assistant.text) == (True, False)
