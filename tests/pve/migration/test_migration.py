import pytest

from pve_steward.simulator import Fault, presets
from pve_steward.simulator.state.ha import HaGroup, HaRule
from pve_steward.simulator.state.replication import ReplicationJob
from tests.harness import writes
from tests.task_peaks import watch_peaks

GIB = 1 << 30


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param)


def prefer(sim, nodes, strict=False):
    """Ties db to nodes, in the way of the cluster's version."""
    if sim.version == 8:
        sim.ha.groups["home"] = HaGroup("home", nodes, restricted=strict)
        sim.ha.resources["vm:101"].options["group"] = "home"
    else:
        sim.ha.rules["home"] = HaRule("home", "node-affinity", "vm:101", nodes, strict)


@pytest.mark.parametrize(("vmid", "how"), [(100, "live"), (102, "stopped"), (200, "down until restarted there")])
async def test_a_guest_moves_with_its_disk_and_back(assistant, sim, vmid, how):
    guest, status = sim.guests[vmid], sim.guests[vmid].status
    answer = await assistant.change("migrate_guests", guests=[vmid], node="PVE3")
    assert f"from pve1 to pve3: {how}, copies" in answer["steps"][0]
    assert (guest.node, guest.status) == ("pve3", status)
    await assistant.change("control_job", job_id=answer["job_id"], action="undo")
    assert (guest.node, guest.status) == ("pve1", status)


@pytest.mark.parametrize("vmid", [100, 200])
async def test_local_disks_go_to_the_storage_named(assistant, sim, vmid):
    await assistant.change("migrate_guests", guests=[vmid], node="pve2", storage="ceph-vm")
    assert sim.guests[vmid].disks[0].storage == "ceph-vm"


async def test_a_node_is_emptied_two_at_a_time_and_what_stays_is_named(connect):
    sim = presets.build("demo", task_seconds=0.01)
    sim.guests[111].config["hostpci0"] = "0000:01:00.0"
    peaks = watch_peaks(sim)
    answer = await (await connect(sim)).change("migrate_guests", guests=["node:pve2"])
    assert peaks["pve2"] == 2
    assert answer["summary"].endswith(", leaving 3 behind")
    assert {guest.name for guest in sim.guests.values() if guest.node == "pve2"} == {"mail", "gitlab", "k3s-2"}
    for name, reason in [("mail", "locked"), ("gitlab", "snapshots"), ("k3s-2", "hostpci0")]:
        assert any(name in warning and reason in warning for warning in answer["warnings"])


async def test_memory_given_to_one_guest_is_not_given_to_the_next(assistant, sim):
    for number in range(3):
        sim.add_guest(300 + number, f"big{number}", node="pve1", memory=str(70 * 1024), storage="ceph-vm")
    answer = await assistant.change("migrate_guests", guests=["big*"])
    assert sorted(sim.guests[300 + number].node for number in range(3)) == ["pve1", "pve2", "pve3"]
    assert "no room: 70 GiB needed" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("vmid", "config", "says"),
    [
        (100, {"ide2": "local:iso/debian-13.1.0-amd64-netinst.iso,media=cdrom"}, "local ISO"),
        (100, {"usb0": "host=046d:c52b"}, "usb0"),
        (100, {"net1": "virtio=BC:24:11:00:00:09,bridge=vmbr5"}, "lacks the bridge vmbr5"),
        (100, {"scsi1": "only1:vm-100-disk-1,size=1G"}, "no usable storage only1"),
        (100, {"scsi1": "tank:vm-100-disk-1,size=9T"}, "no room"),
        (200, {"mp0": "/srv/share,mp=/mnt"}, "mp0 is a path"),
    ],
)
async def test_a_blocker_is_named_in_the_plan(assistant, sim, vmid, config, says):
    sim.add_storage("only1", "lvmthin", nodes=["pve1"])
    sim.nodes["pve1"].bridges.append("vmbr5")
    sim.guests[vmid].config |= config
    assert says in (await assistant.error("migrate_guests", guests=[vmid], node="pve2"))["message"]
    assert not writes(sim)


@pytest.mark.parametrize("vmid", [102, 200])
async def test_snapshots_on_thin_lvm_hold_a_guest(assistant, sim, vmid):
    sim.add_snapshot(vmid, "old")
    assert "snapshots on local-lvm" in (await assistant.error("migrate_guests", guests=[vmid], node="pve2"))["message"]


async def test_a_replica_lets_snapshots_move_live_and_draws_the_guest(assistant, sim):
    sim.replication["107-0"] = ReplicationJob("107-0", "pve3")
    sim.nodes["pve1"].memory = 1024 * GIB
    await assistant.change("migrate_guests", guests=["gitlab"])
    assert sim.guests[107].node == "pve3"


async def test_a_dead_node_is_no_destination(assistant, sim):
    sim.nodes["pve3"].online = False
    assert (await assistant.error("migrate_guests", guests=["web"], node="pve3"))["code"] == "node_unreachable"
    await assistant.change("migrate_guests", guests=["web"])
    assert (await assistant.call("migrate_guests", guests=["web"], node="pve2"))["status"] == "unchanged"


@pytest.mark.parametrize("version", [8, 9])
async def test_an_ha_guest_is_followed_until_it_has_moved(connect, version):
    sim = presets.build("demo", version=version, task_seconds=0.05)
    await (await connect(sim)).change("migrate_guests", guests=["db"], node="pve1")
    assert (sim.guests[101].node, sim.guests[101].status) == ("pve1", "running")


async def test_a_migration_that_ha_fails_is_a_failure_at_once(connect):
    sim = presets.build("demo", task_seconds=0.02)
    assistant = await connect(sim)
    plan = await assistant.call("migrate_guests", guests=["db"], node="pve1")
    sim.nodes["pve1"].bridges = []
    answer = await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"], wait_seconds=5)
    assert (answer["status"], sim.guests[101].node) == ("failed", "pve2")
    assert "HA's migration of db (101) has failed" in answer["error"]["message"]


async def test_the_plan_warns_where_ha_would_move_it_back(assistant, sim):
    prefer(sim, "pve2:2,pve3:1")
    plan = await assistant.call("migrate_guests", guests=["db"], dry_run=True)
    assert plan["summary"] == "migrate db (101) to pve3"
    assert "HA will move db (101) back to pve2" in plan["warnings"][0]


async def test_a_strict_ha_rule_blocks(assistant, sim):
    prefer(sim, "pve2,pve3", strict=True)
    assert "HA rule home" in (await assistant.error("migrate_guests", guests=["db"], node="pve1"))["message"]


async def test_guests_that_ha_keeps_together_move_together_or_not_at_all(connect):
    sim = presets.build("demo", task_seconds=0.01)
    sim.add_guest(300, "cache", node="pve2", storage="ceph-vm", ha="started")
    sim.add_guest(301, "rival", node="pve1", storage="ceph-vm", ha="started")
    sim.ha.rules["near"] = HaRule("near", "resource-affinity", "vm:101,vm:300", affinity="positive")
    sim.ha.rules["far"] = HaRule("far", "resource-affinity", "vm:300,vm:301", affinity="negative")
    sim.nodes["pve1"].memory = 1024 * GIB
    assistant = await connect(sim)
    assert "keeps it with" in (await assistant.error("migrate_guests", guests=["db"]))["message"]
    await assistant.change("migrate_guests", guests=["db", "cache"])
    assert (sim.guests[101].node, sim.guests[300].node) == ("pve3", "pve3")


async def test_of_protected_guests_only_running_vms_move(connect, sim):
    assistant = await connect(sim, target={"protect": {"guests": ["tag:web"]}})
    answer = await assistant.change("migrate_guests", guests=["tag:web"], node="pve2")
    assert (sim.guests[100].node, sim.guests[203].node) == ("pve2", "pve1")
    assert "proxy (203)" in answer["warnings"][0]


async def test_one_failed_migration_leaves_the_others_alone(assistant, sim):
    sim.faults.append(Fault(path="*/100/migrate", task_error="migration aborted", task_log=["ERROR: broken pipe"]))
    answer = await assistant.attempt("migrate_guests", guests=["web", "dns"], node="pve2")
    assert (answer["status"], sim.guests[100].node, sim.guests[200].node) == ("partial", "pve1", "pve2")
    assert "broken pipe" in answer["steps"][0]
