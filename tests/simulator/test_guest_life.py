import pytest

from pve_steward.simulator import Simulator
from pve_steward.simulator.state.guests import Process
from tests.simulator.client import Client, Refusal

VM, CT = "/nodes/pve1/qemu/100", "/nodes/pve1/lxc/101"
GIB = 2**30


@pytest.fixture(params=[8, 9])
def sim(request):
    sim = Simulator(request.param)
    for _ in range(3):
        sim.add_node()
    sim.add_storage("ceph", "rbd")
    return sim


@pytest.fixture
def api(sim):
    return Client(sim)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ide2": "local:iso/gone.iso,media=cdrom"}, "volume 'local:iso/gone.iso' does not exist"),
        ({"net0": "virtio=BC:24:11:00:00:01,bridge=vmbr9"}, "bridge 'vmbr9' does not exist"),
        ({"scsi1": "nas:100/vm-100-disk-0.raw"}, "storage 'nas' is not online"),
        ({"memory": 999999}, "Cannot allocate memory"),
        ({"lock": "backup"}, "VM is locked (backup)"),
        ({"hostpci0": "0000:01:00.0"}, "no PCI device found for '0000:01:00.0'"),
        ({"cores": 64}, "MAX 16 vcpus allowed per VM on this node"),
    ],
)
async def test_why_a_vm_does_not_start(sim, api, settings, cause):
    sim.add_storage("nas", "nfs", offline_on={"pve1"})
    guest = sim.add_guest(status="stopped", **settings)
    task = await api.task("POST", f"{VM}/status/start")
    assert task.failed and not guest.running
    assert cause in "\n".join(task.log)


async def test_a_shutdown_that_is_ignored_blocks_a_stop_until_overruled(sim, api):
    guest = sim.add_guest(ignores_shutdown=True)
    sim.task_seconds = 100
    shutdown = await api.task("POST", f"{VM}/status/shutdown")
    stop = await api.task("POST", f"{VM}/status/stop")
    sim.advance(100)
    assert stop.status.endswith("got timeout") and shutdown.running
    await api("POST", f"{VM}/status/stop", overrule_shutdown=1)
    sim.advance(100)
    assert shutdown.failed and not guest.running


async def test_pending_changes_wait_for_a_reboot_whose_task_ends_early(sim, api):
    guest = sim.add_guest()
    await api("PUT", f"{VM}/config", cores=4, name="web")
    assert guest.pending == {"cores": 4} and guest.name == "web"
    sim.task_seconds = 100
    reboot = await api.task("POST", f"{VM}/status/reboot")
    sim.advance(100)
    assert reboot.status == "OK" and not guest.running
    sim.advance(100)
    assert guest.running and guest.cpus == 4


async def test_hibernation(sim, api):
    guest = sim.add_guest()
    await api("POST", f"{VM}/status/suspend", todisk=1)
    assert (guest.status, guest.config["lock"]) == ("stopped", "suspended")
    await api("POST", f"{VM}/status/resume")
    assert guest.running and len(sim.storages["local-lvm"].on("pve1")) == 1


async def test_zfs_rolls_back_only_to_the_newest_snapshot(sim, api):
    sim.add_storage("tank", "zfspool")
    guest = sim.add_guest(storage="tank")
    for name in ("older", "newer"):
        await api("POST", f"{VM}/snapshot", snapname=name)
    assert "not most recent" in await api.verdict("POST", f"{VM}/snapshot/older/rollback")
    assert guest.running
    assert await api.verdict("POST", f"{VM}/snapshot/newer/rollback") == "OK"
    assert not guest.running


async def test_a_cloud_image_becomes_a_template_that_its_linked_clone_pins(sim, api):
    sim.add_volume("local:import/debian.qcow2", 3 * GIB)
    disks = {"scsi0": "ceph:0,import-from=local:import/debian.qcow2", "ide2": "ceph:cloudinit"}
    assert await api.verdict("POST", "/nodes/pve1/qemu", vmid=100, **disks) == "OK"
    await api("POST", f"{VM}/template")
    assert await api.verdict("POST", f"{VM}/clone", newid=200, target="pve2") == "OK"
    assert sim.guests[200].config["scsi0"] == "ceph:base-100-disk-0/vm-200-disk-0,size=3G"
    assert await api.verdict("POST", "/nodes/pve2/qemu/200/status/start") == "OK"
    assert "still in use" in await api.verdict("DELETE", VM)


async def test_a_container_is_created_grown_moved_and_destroyed(sim, api):
    sim.add_volume(template := "local:vztmpl/debian-13-standard.tar.zst")
    net = "name=eth0,bridge=vmbr0,ip=dhcp"
    await api("POST", "/nodes/pve1/lxc", vmid=101, ostemplate=template, rootfs="local:4", net0=net, start=1)
    assert (await api("GET", f"{CT}/interfaces"))[1]["inet"].startswith("10.")
    await api("PUT", f"{CT}/resize", disk="rootfs", size="+1G")
    with pytest.raises(Refusal, match="without --online or --restart"):
        await api("POST", f"{CT}/migrate", target="pve2")
    assert await api.verdict("POST", f"{CT}/migrate", target="pve2", restart=1, target_storage="ceph") == "OK"
    guest = sim.guests[101]
    assert (guest.node, guest.status, guest.config["rootfs"]) == ("pve2", "running", "ceph:vm-101-disk-0,size=5G")
    await api("DELETE", "/nodes/pve2/lxc/101", force=1)
    assert not sim.guests and not sim.storages["ceph"].on("pve2")


async def test_restoring_a_copy_and_over_the_original(sim, api):
    original = sim.add_guest(name="web")
    archive = "local:" + sim.add_backup(100).name
    await api("POST", "/nodes/pve1/qemu", vmid=200, archive=archive, unique=1, storage="ceph")
    copy = sim.guests[200]
    assert (copy.name, copy.config["scsi0"]) == ("web", "ceph:vm-200-disk-0,size=8G")
    assert copy.config["net0"] != original.config["net0"]
    verdict = await api.verdict("POST", "/nodes/pve1/qemu", vmid=100, archive=archive, force=1)
    assert verdict == "unable to restore VM 100 - vm is running"
    original.status, original.config["name"] = "stopped", "renamed"
    await api("POST", "/nodes/pve1/qemu", vmid=100, archive=archive, force=1)
    assert sim.guests[100].name == "web"


async def test_local_disks_need_their_option_to_migrate_live(sim, api):
    guest = sim.add_guest()
    assert await api.verdict("POST", f"{VM}/migrate", target="pve2", online=1) == "migration aborted"
    assert await api.verdict("POST", f"{VM}/migrate", target="pve2", online=1, with_local_disks=1) == "OK"
    await api("POST", "/nodes/pve2/qemu/100/move_disk", disk="scsi0", storage="ceph")
    assert [disk.volid for disk in guest.disks] == ["ceph:vm-100-disk-0", "local-lvm:vm-100-disk-0"]
    assert not sim.storages["local-lvm"].on("pve1")


async def test_a_programs_result_is_read_once(sim, api):
    sim.add_guest(programs={"df": Process("full\n", seconds=50)})
    pid = (await api("POST", f"{VM}/agent/exec", command=["df", "-h"]))["pid"]
    assert await api("GET", f"{VM}/agent/exec-status", pid=pid) == {"exited": 0}
    sim.advance(50)
    assert (await api("GET", f"{VM}/agent/exec-status", pid=pid))["out-data"] == "full\n"
    with pytest.raises(Refusal, match="does not exist"):
        await api("GET", f"{VM}/agent/exec-status", pid=pid)


async def test_an_ha_shutdown_ends_ok_first_and_then_stops_hard(sim, api):
    guest = sim.add_guest(ha="started", ignores_shutdown=True)
    sim.task_seconds = 100
    task = await api.task("POST", f"{VM}/status/shutdown")
    sim.advance(100)
    assert (task.type, task.status, guest.running) == ("hastop", "OK", True)
    sim.advance(1000)
    assert not guest.running


async def test_ha_moves_a_guest_back_to_its_preferred_node(sim, api):
    guest = sim.add_guest(ha="started", storage="ceph")
    if sim.version == 8:
        await api("POST", "/cluster/ha/groups", group="home", nodes="pve1:2,pve2:1")
        await api("PUT", "/cluster/ha/resources/100", group="home")
    else:
        await api("POST", "/cluster/ha/rules", rule="home", type="node-affinity", nodes="pve1:2", resources="vm:100")
    await api("POST", f"{VM}/migrate", target="pve2", online=1)
    assert [(task.type, task.node) for task in sim.tasks.values()][1:] == [("qmigrate", "pve1"), ("qmigrate", "pve2")]
    assert guest.node == "pve1"


async def test_ha_gives_up_on_a_guest_that_cannot_start(sim, api):
    sim.add_guest(ha="started", status="stopped", cores=64)
    assert (await api("GET", "/cluster/ha/status/current"))[-1]["state"] == "error"
    with pytest.raises(Refusal, match="in error state"):
        await api("PUT", "/cluster/ha/resources/vm:100", state="started")


async def test_ha_recovers_a_dead_nodes_guest(sim):
    guest = sim.add_guest(ha="started", storage="ceph", node="pve3")
    sim.nodes["pve3"].online = False
    sim.advance(200)
    assert (guest.node, guest.status) == ("pve1", "running")


async def test_a_reboot_brings_back_only_guests_that_start_at_boot(sim, api):
    guests = [sim.add_guest(node="pve2", onboot=onboot) for onboot in (1, 0)]
    sim.task_seconds = 100
    await api("POST", "/nodes/pve2/status", command="reboot")
    sim.advance(100)
    assert not sim.nodes["pve2"].online
    sim.advance(600)
    assert [guest.running for guest in guests] == [True, False]


async def test_bulk_actions(sim, api):
    guests = [sim.add_guest(storage="ceph", kind=kind) for kind in ("qemu", "lxc")]
    await api("POST", "/nodes/pve1/migrateall", target="pve2")
    await api("POST", "/nodes/pve2/stopall")
    await api("POST", "/nodes/pve2/startall", force=1, vms="101")
    assert [(guest.node, guest.running) for guest in guests] == [("pve2", False), ("pve2", True)]


async def test_replication_needs_zfs_and_holds_its_guest(sim, api):
    sim.add_storage("tank", "zfspool")
    sim.add_guest(storage="tank", status="stopped")
    sim.add_guest()
    with pytest.raises(Refusal, match="No replicatable volumes"):
        await api("POST", "/cluster/replication", id="101-0", type="local", target="pve2")
    await api("POST", "/cluster/replication", id="100-0", type="local", target="pve2")
    assert [row["id"] for row in await api("GET", "/nodes/pve1/replication")] == ["100-0"]
    with pytest.raises(Refusal, match="replication job"):
        await api("DELETE", VM)
