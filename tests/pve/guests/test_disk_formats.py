"""A VM's disks are made so that it can take snapshots, and a plan foresees what its storage cannot do."""

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.state.replication import ReplicationJob
from tests.harness import writes


def with_storages(version=9):
    sim = presets.build("healthy", version=version)
    sim.add_storage("files", "dir")
    sim.add_storage("rawfiles", "dir", options={"format": "raw"})
    sim.add_storage("btr", "btrfs")
    sim.add_storage("chained", "lvm", options={"snapshot-as-volume-chain": 1})
    return sim


@pytest.fixture
def sim():
    return with_storages()


def formats(sim, vmid):
    guest = sim.guests[vmid]
    return {disk.key: sim.volume(guest.node, disk.volid).format for disk in guest.disks if disk.is_image}


async def refusal(assistant, sim, tool, **arguments):
    sent = writes(sim)
    error = await assistant.error(tool, dry_run=True, **arguments)
    assert writes(sim) == sent
    return f"{error['message']} {error['next']}"


@pytest.mark.parametrize(
    ("image", "storage", "made"),
    [
        ("netinst", "files", {"scsi0": "qcow2"}),
        ("netinst", "rawfiles", {"scsi0": "raw"}),
        ("genericcloud", "files", {"scsi0": "qcow2", "ide2": "qcow2"}),
        ("genericcloud", "btr", {"scsi0": "raw", "ide2": "raw"}),
    ],
)
async def test_a_new_vm_gets_the_format_that_takes_snapshots(assistant, sim, image, storage, made):
    await assistant.change("create_guest", name="fresh", image=image, storage=storage, vmid=300)
    assert formats(sim, 300) == made


@pytest.mark.parametrize(("version", "tpm"), [(8, "raw"), (9, "qcow2")])
async def test_so_do_the_disks_that_options_add(connect, version, tpm):
    sim = with_storages(version)
    sim.add_guest(300, storage="files", status="stopped")
    options = {"efidisk0": "files:1", "tpmstate0": "files:1,version=v2.0", "scsi1": "files:1,format=raw"}
    await (await connect(sim)).change("configure_guest", guest="300", options=options)
    assert formats(sim, 300) == {"scsi0": "qcow2", "efidisk0": "qcow2", "tpmstate0": tpm, "scsi1": "raw"}


async def test_so_do_added_moved_and_cloned_disks(assistant, sim):
    sim.add_guest(300)
    await assistant.change("clone_guest", guest="300", name="copy", storage="files", vmid=301)
    await assistant.change("configure_disk", guest="300", disk="new", size="1G", storage="files")
    await assistant.change("configure_disk", guest="300", storage="chained", delete_source=True)
    assert (formats(sim, 300), formats(sim, 301)) == ({"scsi0": "qcow2", "scsi1": "qcow2"}, {"scsi0": "qcow2"})
    await assistant.change("create_snapshot", guests=[300, 301], name="works")


async def test_a_machine_too_old_for_volume_chains_gets_a_raw_disk(assistant, sim):
    sim.add_guest(300, machine="pc-q35-8.1")
    await assistant.change("configure_disk", guest="300", disk="new", size="1G", storage="chained")
    assert formats(sim, 300)["scsi1"] == "raw"


async def test_the_disk_in_a_snapshots_way_is_named_and_its_cure_works(assistant, sim):
    guest = sim.add_guest(300)
    await assistant.change("configure_disk", guest="300", disk="new", size="1G", storage="files", format="raw")
    said = await refusal(assistant, sim, "create_snapshot", guests=[300], name="before")
    assert 'no snapshots: scsi1 is raw on files. Convert each disk: configure_disk with format="qcow2"' in said
    await assistant.change("configure_disk", guest="300", disk="scsi1", format="qcow2", delete_source=True)
    await assistant.change("create_snapshot", guests=[300], name="before")
    assert list(guest.snapshots) == ["before"]


async def test_guests_that_take_no_snapshot_are_skipped_with_their_reasons(assistant, sim):
    sim.add_guest(300, kind="lxc", storage="files")
    sim.add_guest(301, kind="lxc", mp0="/srv/share,mp=/mnt")
    sim.add_guest(302, virtiofs0="share")
    sim.add_snapshot(sim.add_guest(303).vmid, "before")
    answer = await assistant.change(
        "create_snapshot", guests=[100, 300, 301, 302, 303], name="before", include_ram=True
    )
    said = " ".join(answer["warnings"])
    for reason in ("rootfs is raw on files. Move", "mp0 is a path", "saved with virtiofs0", "before already"):
        assert reason in said
    assert writes(sim) == ["POST /nodes/pve1/qemu/100/snapshot"]


async def test_the_source_of_a_disk_that_is_in_no_snapshot_can_be_deleted(assistant, sim):
    guest = sim.add_guest(300)
    sim.add_snapshot(300, "old")
    await assistant.change("configure_disk", guest="300", disk="new", size="1G")
    await assistant.change("configure_disk", guest="300", disk="scsi1", storage="btr", delete_source=True)
    assert [disk.storage for disk in guest.disks] == ["local-lvm", "btr"]
    said = await refusal(assistant, sim, "configure_disk", guest="300", storage="btr", delete_source=True)
    assert "need the source: old" in said


@pytest.mark.parametrize(
    ("kind", "storage", "says", "other_way"),
    [
        ("qemu", "chained", "volume chains", "clone the guest"),
        ("qemu", "tank", "ZFS", "restore a backup"),
        ("lxc", "tank", "ZFS", "clone the guest"),
    ],
)
async def test_a_rollback_past_newer_snapshots_advises_only_what_works(assistant, sim, kind, storage, says, other_way):
    sim.add_guest(300, kind=kind, storage=storage)
    sim.add_snapshot(300, "older", 2)
    sim.add_snapshot(300, "newer", 1)
    said = await refusal(assistant, sim, "rollback_snapshot", guest="300", name="older")
    assert says in said
    assert other_way in said
    copy = {"guest": "300", "name": "copy", "snapshot": "older"}
    if other_way == "clone the guest":
        await assistant.change("clone_guest", **copy)
    else:
        assert "from a snapshot of scsi0 on tank" in await refusal(assistant, sim, "clone_guest", **copy)


async def test_a_tpm_is_copied_and_moved_only_at_rest(assistant, sim):
    guest = sim.add_guest(300, status="stopped")
    await assistant.change("configure_guest", guest="300", options={"tpmstate0": "local-lvm:1"})
    await assistant.change("clone_guest", guest="300", name="at-rest")
    guest.status = "running"
    assert "TPM" in await refusal(assistant, sim, "clone_guest", guest="300", name="copy")
    assert "TPM" in await refusal(assistant, sim, "configure_disk", guest="300", disk="tpmstate0", storage="tank")
    sim.add_snapshot(300, "now")
    await assistant.change("clone_guest", guest="300", name="copy", snapshot="now")


async def test_a_guest_with_a_host_path_is_not_cloned(assistant, sim):
    sim.add_guest(300, kind="lxc", status="stopped", mp0="/srv/share,mp=/mnt")
    assert "mp0 is /srv/share on the host" in await refusal(assistant, sim, "clone_guest", guest="300", name="copy")


async def test_a_replicated_guest_gets_no_disk_that_cannot_be_replicated(assistant, sim):
    sim.add_guest(300, storage="tank")
    sim.replication["300-0"] = ReplicationJob("300-0", "pve2")
    new = {"guest": "300", "disk": "new", "size": "1G"}
    assert "is replicated" in await refusal(assistant, sim, "configure_disk", storage="local-lvm", **new)
    await assistant.change("configure_disk", storage="ceph-vm", **new)


async def test_a_cloud_init_drive_does_not_fail_a_clone_to_lvm(assistant, sim):
    await assistant.change("create_guest", name="fresh", image="genericcloud", storage="files", vmid=300)
    await assistant.change("clone_guest", guest="300", name="copy", storage="chained", vmid=301)
    assert formats(sim, 301) == {"scsi0": "raw", "ide2": "raw"}


async def test_on_version_8_a_running_vms_disk_is_not_copied_to_thick_lvm(connect):
    sim = with_storages(8)
    sim.add_storage("thick", "lvm")
    guest, assistant = sim.add_guest(300), await connect(sim)
    assert "io_uring (scsi0)" in await refusal(assistant, sim, "configure_disk", guest="300", storage="thick")
    assert "io_uring" in await refusal(assistant, sim, "clone_guest", guest="300", name="copy", storage="thick")
    guest.config["scsi0"] += ",aio=native"
    await assistant.change("configure_disk", guest="300", storage="thick")


async def test_a_vmdk_file_grows_only_once_it_is_converted(assistant, sim):
    sim.add_guest(300)
    await assistant.change("configure_guest", guest="300", options={"scsi1": "files:1,format=vmdk"})
    grow = {"guest": "300", "disk": "scsi1", "size": "2G"}
    assert 'format="qcow2"' in await refusal(assistant, sim, "configure_disk", **grow)
    await assistant.change("configure_disk", format="qcow2", **grow)
    assert "qcow2,size=2G" in sim.guests[300].config["scsi1"]


async def test_a_vm_is_placed_on_files_rather_than_where_it_takes_no_snapshots(assistant, sim):
    for name in ("local-lvm", "tank", "ceph-vm", "btr", "rawfiles", "chained"):
        sim.storages[name].enabled = False
    sim.add_storage("thick", "lvm", total=100 << 40)
    await assistant.change("create_guest", name="fresh", image="netinst", vmid=300)
    assert formats(sim, 300) == {"scsi0": "qcow2"}
