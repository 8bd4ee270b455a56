"""Where a restore puts the disks, what it refuses beforehand, and what it says is lost."""

import pytest

from tests.harness import Person, writes

NAS, GIB = "TrueNas_NVMe", 2**30
BIND = "/srv/media,mp=/media"


def add_disk(sim, vmid, key, storage, gib, options=""):
    guest = sim.guests[vmid]
    content = "images" if guest.kind == "qemu" else "rootdir"
    volid = sim.storages[storage].allocate(guest.node, vmid, int(gib * GIB), content, 0)
    guest.config[key] = f"{volid}{options},size={int(gib * 1024)}M"
    return volid


def leave_free(sim, storage, gib):
    sim.storages[storage].total = sim.storages[storage].used("pve1") + gib * GIB


def layout(guest):
    return {disk.key: (disk.storage, disk.size / GIB, disk.options.get("mp")) for disk in guest.disks}


@pytest.fixture
def two_storages(sim):
    add_disk(sim, 200, "mp0", "tank", 2000, ",mp=/data,backup=1")
    add_disk(sim, 200, "mp1", "tank", 0.5, ",mp=/cache")
    sim.add_backup(200, NAS)
    leave_free(sim, "local-lvm", 200)


@pytest.mark.parametrize(("arguments", "vmid"), [({"overwrite": True}, 200), ({"new_id": 500}, 500)])
async def test_each_volume_of_a_container_returns_to_its_storage(assistant, sim, two_storages, arguments, vmid):
    before = layout(sim.guests[200])
    await assistant.change("restore_backup", guest="dns", **arguments)
    assert layout(sim.guests[vmid]) == before


async def test_an_overwrite_without_room_is_refused_and_a_copy_needs_approval(assistant, sim, two_storages):
    error = await assistant.error("restore_backup", guest="dns", overwrite=True, storage="local-lvm")
    assert (error["code"], writes(sim)) == ("no_room", [])
    plan = await assistant.call("restore_backup", guest="dns", storage="local-lvm")
    assert (plan["status"], "it fills up" in str(plan["warnings"]), writes(sim)) == ("needs_confirmation", True, [])


@pytest.mark.parametrize("overwrite", [True, False])
async def test_a_backup_with_more_data_than_a_thin_pool_could_hold_is_refused(assistant, sim, overwrite):
    sim.volume("pve1", add_disk(sim, 102, "scsi1", "local-lvm", 1000)).used = GIB
    sim.add_backup(102, NAS, size=900 * GIB)
    leave_free(sim, "local-lvm", 50)
    assert (await assistant.error("restore_backup", guest=102, overwrite=overwrite))["code"] == "no_room"


async def test_a_raw_restore_meets_the_same_checks(assistant, sim, two_storages):
    async def refusal(backup):
        params = {"vmid": 200, "ostemplate": backup, "restore": 1, "force": 1, "storage": "local-lvm"}
        return (await assistant.error("write_api", method="POST", path="/nodes/pve1/lxc", params=params))["message"]

    sim.guests[200].status = "stopped"
    sim.add_storage("pbs", "pbs")
    assert "The disks take up to" in await refusal(f"pbs:{sim.add_backup(200, 'pbs', 3).name}")
    assert "unfinished" in await refusal(f"pbs:{sim.add_backup(200, 'pbs', 2, size=1).name}")
    sim.guests[200].config["mp0"] = BIND
    assert "only root@pam" in await refusal(f"pbs:{sim.add_backup(200, 'pbs', 1).name}")


async def test_the_raw_lines_that_a_token_loses_are_named(assistant, sim):
    sim.guests[200].config["lxc"] = [["lxc.idmap", "u 0 100000 1000"], ["lxc.mount.entry", "/dev/net/tun a none bind"]]
    sim.add_backup(200, NAS)
    answer = await assistant.change("restore_backup", guest=200, overwrite=True)
    assert "Lost: the backup's lxc.idmap, lxc.mount.entry lines" in str(answer["warnings"])
    assert "lxc" not in sim.guests[200].config


async def test_a_passed_through_disk_is_named_and_needs_room(assistant, sim):
    sim.guests[102].config["scsi1"] = "/dev/disk/by-id/ata-X,size=2000G"
    sim.add_backup(102, NAS)
    overwrite = {"guest": 102, "overwrite": True}
    assert "would go to local," in (await assistant.error("restore_backup", **overwrite))["message"]
    assert (await assistant.error("restore_backup", **overwrite, storage="local-lvm"))["code"] == "no_room"
    answer = await assistant.change("restore_backup", **overwrite, storage="tank")
    assert "scsi1 was the host's disk /dev/disk/by-id/ata-X" in str(answer["warnings"])
    assert layout(sim.guests[102])["scsi1"] == ("tank", 2000, None)


async def test_on_thick_storage_only_a_vm_gets_the_room_of_its_old_disks(assistant, sim):
    sim.add_storage("thick", "lvm")
    add_disk(sim, 102, "scsi1", "thick", 100)
    add_disk(sim, 200, "mp0", "thick", 100, ",mp=/data,backup=1")
    sim.add_backup(102, NAS)
    sim.add_backup(200, NAS)
    leave_free(sim, "thick", 10)
    assert (await assistant.error("restore_backup", guest=200, overwrite=True))["code"] == "no_room"
    assert (await assistant.error("restore_backup", guest=102))["code"] == "no_room"
    await assistant.change("restore_backup", guest=102, overwrite=True)


async def test_a_token_cannot_overwrite_a_container_with_a_bind_mount_but_can_copy_it(assistant, sim):
    sim.guests[200].config["mp0"] = BIND
    sim.add_backup(200, NAS)
    error = await assistant.error("restore_backup", guest="dns", overwrite=True)
    assert ("mp0 (/srv/media)" in error["message"], writes(sim)) == (True, [])
    answer = await assistant.change("restore_backup", guest="dns", new_id=500)
    assert list(layout(sim.guests[500])) == ["rootfs"]
    assert "without the host mounts mp0" in str(answer["warnings"])


async def test_root_overwrites_a_container_with_its_bind_mount(connect, sim):
    sim.guests[200].config["mp0"] = BIND
    sim.add_backup(200, NAS)
    sim.access.users["root@pam"].password = "s3cret"
    root = await connect(sim, target={"token_id": None, "token_secret": None, "user": "root@pam", "password": "s3cret"})
    await root.change("restore_backup", guest="dns", overwrite=True)
    assert sim.guests[200].config["mp0"] == BIND


@pytest.mark.parametrize("device", [{"hostpci0": "0000:01:00,pcie=1"}, {"usb0": "host=046d:c52b"}])
async def test_a_token_cannot_overwrite_a_vm_with_a_host_device(assistant, sim, device):
    sim.guests[100].config |= device
    sim.add_backup(100, NAS)
    error = await assistant.error("restore_backup", guest="web", overwrite=True)
    assert ("only root@pam" in error["message"], writes(sim)) == (True, [])


async def test_a_guest_is_not_overwritten_while_another_has_its_disk(assistant, sim):
    sim.guests[100].config["scsi1"] = sim.guests[102].config["scsi0"]
    error = await assistant.error("restore_backup", guest="build", overwrite=True)
    assert (error["code"], "another guest (100)" in error["message"]) == ("in_use", True)


async def test_starting_a_copy_on_its_originals_address_needs_approval(assistant, sim):
    plan = await assistant.call("restore_backup", guest="wiki", start=True)
    assert (plan["status"], writes(sim)) == ("needs_confirmation", [])
    assert "10.20.0.201 from wiki (201)" in str(plan["warnings"])


@pytest.mark.parametrize("overwrite", [True, False])
async def test_a_restore_that_starts_says_so(assistant, overwrite):
    plan = await assistant.call("restore_backup", guest="build", overwrite=overwrite, start=True, dry_run=True)
    assert plan["summary"].endswith(", and start it")
    assert ", and start it" in plan["steps"][-1]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("restore_backup", {"guest": 200, "overwrite": True}), ("delete_guests", {"guests": [200], "stop": True})],
)
async def test_every_disk_and_snapshot_that_is_lost_is_named(connect, sim, tool, arguments):
    lost = [f"{add_disk(sim, 200, f'mp{n}', 'tank', n + 1, f',mp=/m{n}')} ({n + 1} GiB)" for n in range(10)]
    unused = sim.guests[200].config["unused0"] = sim.storages["tank"].allocate("pve1", 200, 500 * GIB, "rootdir", 0)
    lost += ["local-lvm:vm-200-disk-0 (8 GiB)", f"{unused} (500 GiB)"]
    for letter in "abcdefghij":
        sim.add_snapshot(200, f"before-{letter}")
        lost.append(f"before-{letter}")
    person = Person(False)
    await (await connect(sim, person=person, approval="auto")).call(tool, **arguments)
    assert [each for each in lost if each not in person.prompts[0]] == []


async def test_a_vms_disk_that_the_backup_lacks_is_left_detached(assistant, sim):
    volid = add_disk(sim, 102, "scsi1", "tank", 5)
    answer = await assistant.change("restore_backup", guest="build", overwrite=True)
    assert f"Left detached, and not in the backup: scsi1 {volid} (5 GiB)." in answer["warnings"]
    assert sim.guests[102].config["unused0"] == volid
