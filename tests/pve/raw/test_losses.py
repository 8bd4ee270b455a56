"""A raw write names what it destroys, stops or takes off the network."""

import json
import re

import pytest

from pve_steward.simulator import Fault
from pve_steward.simulator.state.replication import ReplicationJob
from tests.harness import Person, writes

NODE = "/nodes/pve1"
WEB, BUILD = f"{NODE}/qemu/100", f"{NODE}/qemu/102"
NAS = "TrueNas_NVMe"


@pytest.fixture
def sim(real_schema):
    return real_schema(9)


async def plan(assistant, request, **params):
    method, path = request.split()
    return await assistant.call("write_api", method=method, path=path, params=params, dry_run=True)


async def shown(assistant, request, **params):
    planned = await plan(assistant, request, **params)
    return " ".join([planned["summary"], *planned["steps"], *planned.get("warnings", [])])


async def approved(connect, sim, request, **params):
    """Runs it, and gives the prompt that the person agreed to."""
    method, path = request.split()
    person = Person(True)
    assistant = await connect(sim, person=person, approval="auto")
    await assistant.change("write_api", method=method, path=path, params=params)
    [prompt] = person.prompts
    return prompt


def label(guest):
    return f"{guest.name} ({guest.vmid})"


def running(sim):
    return {label(guest) for guest in sim.guests.values() if guest.running}


def volumes(sim):
    return {f"{each.name}:{name}" for each in sim.storages.values() for held in each.volumes.values() for name in held}


def named_after(words, text):
    """The guests in the sentence that starts with these words."""
    clause = text[text.index(words) :].partition(".")[0]
    return set(re.findall(r"[\w-]+ \(\d+\)", clause))


@pytest.mark.parametrize(
    ("request_line", "params"),
    [
        ("POST /nodes/pve2/stopall", {}),
        ("POST /nodes/pve2/stopall", {"vms": "107,201,100"}),
        ("POST /cluster/bulk-action/guest/shutdown", {}),
    ],
)
async def test_a_bulk_shutdown_names_those_that_it_stops(connect, sim, request_line, params):
    sim.guests[104].config.pop("lock")
    before = running(sim)
    prompt = await approved(connect, sim, request_line, **params)
    stopped = before - running(sim)
    assert len(stopped) > 1 and "db (101)" not in stopped
    assert stopped == named_after("Shuts down ", prompt)
    assert f"shuts down {len(stopped)} guests" in prompt


async def test_a_bulk_shutdown_reaches_a_guest_under_ha_that_it_lists(connect, sim):
    assert "shuts down db (101)" in await approved(connect, sim, "POST /nodes/pve2/stopall", vms="101")
    assert sim.ha.managing("vm:101").state == "stopped"


@pytest.mark.parametrize(
    ("request_line", "params", "retention"),
    [
        (f"DELETE {NODE}/storage/{NAS}/prunebackups", {"prune-backups": "keep-last=4"}, None),
        (f"DELETE {NODE}/storage/{NAS}/prunebackups", {"vmid": 100}, "keep-last=1"),
        (f"POST {NODE}/vzdump", {"vmid": "100,200", "storage": NAS}, "keep-last=2"),
        (f"POST {NODE}/vzdump", {"vmid": "100", "storage": NAS, "prune-backups": "keep-last=3"}, "keep-last=1"),
    ],
)
async def test_pruning_names_exactly_the_backups_that_go(connect, sim, request_line, params, retention):
    if retention:
        sim.storages[NAS].options["prune-backups"] = retention
    before = volumes(sim)
    prompt = await approved(connect, sim, request_line, **params)
    gone = before - volumes(sim)
    assert gone and {volid for volid in before if volid in prompt} == gone
    assert f"deletes {len(gone)} backups" in prompt and "web (100)" in prompt


async def test_pruning_says_who_is_left_without_a_sound_backup(assistant, sim):
    sim.add_storage("pbs", "pbs")
    sim.add_backup(100, "pbs", 5, verification="ok")
    sim.add_backup(100, "pbs", 1, verification="failed")
    text = await shown(assistant, f"DELETE {NODE}/storage/pbs/prunebackups", **{"prune-backups": "keep-last=1"})
    assert "Leaves web (100) with no sound backup on pbs" in text


async def test_deleting_an_attached_volume_names_its_guest(assistant):
    planned = await plan(assistant, f"DELETE {NODE}/storage/local-lvm/content/vm-100-disk-0")
    assert planned["confirm"].endswith("destroys a disk of web (100), which has it as scsi0")


async def test_deleting_a_guest_names_its_disks_snapshots_and_last_backup(connect, sim):
    sim.add_snapshot(102, "before-upgrade")
    sim.storages["tank"].allocate("pve1", 102, 2**30, "images", 0)
    before = volumes(sim)
    prompt = await approved(connect, sim, f"DELETE {BUILD}", **{"destroy-unreferenced-disks": 1})
    gone = before - volumes(sim)
    assert len(gone) == 2 and all(volid in prompt for volid in gone)
    assert (
        "destroys build (102)" in prompt and "before-upgrade" in prompt and f"backup of build (102) is {NAS}:" in prompt
    )


async def test_a_wipe_late_in_a_batch_is_in_the_phrase_and_the_step(assistant):
    reads = [{"method": "GET", "path": "version"}] * 20
    wipe = {"method": "PUT", "path": "disks/wipedisk", "args": {"disk": "/dev/sda"}}
    planned = await plan(assistant, f"POST {NODE}/execute", commands=json.dumps([*reads, wipe]))
    assert planned["confirm"] == f"POST {NODE}/execute with 21 requests, which wipes /dev/sda on pve1"
    [step] = planned["steps"]
    assert f"[21] PUT {NODE}/disks/wipedisk disk=/dev/sda" in step
    warnings = " ".join(planned["warnings"])
    assert "ZFS pool tank" in warnings and "of nextcloud (103) tank:vm-103-disk-0" in warnings


async def test_no_value_is_cut_and_none_can_pose_as_our_words(assistant):
    text = await shown(assistant, f"PUT {BUILD}/config", args="-x " * 200 + '" -drive file=/dev/sda')
    assert '\\" -drive file=/dev/sda"' in text


@pytest.mark.parametrize(
    ("request_line", "params", "words"),
    [
        (f"POST {WEB}/status/stop", {}, ["stops web (100) hard"]),
        (f"POST {WEB}/agent", {"command": "shutdown"}, ["shuts down web (100)"]),
        (f"POST {NODE}/status", {"command": "reboot"}, ["reboots pve1, which stops", "web (100)", "mqtt (210)"]),
        (f"POST {NODE}/suspendall", {}, ["hibernates 5 guests", "docker (113)"]),
        (f"POST {NODE}/migrateall", {"target": "pve2"}, ["stops 5 guests for the move", "dns (200)"]),
        (f"POST {NODE}/lxc/200/migrate", {"target": "pve2", "restart": 1}, ["stops dns (200) for the move"]),
        ("POST /nodes/pve2/services/corosync/stop", {}, ["may make HA reset pve2", "wiki (201)"]),
        ("DELETE /cluster/config/nodes/pve3", {}, ["out of the cluster", "win11 (105)"]),
        ("PUT /cluster/ha/resources/vm:101", {"state": "disabled"}, ["has HA stop db (101)"]),
        ("POST /cluster/ha/resources", {"sid": "100", "state": "stopped"}, ["has HA stop web (100)"]),
        ("POST /cluster/ha/resources/vm:101/relocate", {"node": "pve1"}, ["stops db (101) and starts it"]),
        (f"POST {NODE}/vzdump", {"vmid": 100, "storage": NAS, "mode": "stop"}, ["shuts down web (100)"]),
        (
            f"POST {NODE}/vzdump",
            {"vmid": 100, "storage": NAS, "prune-backups": "keep-last=1"},
            ["Leaves web (100) with only the new backup"],
        ),
        (
            "POST /cluster/backup",
            {"vmid": 100, "storage": NAS, "schedule": "daily", "prune-backups": "keep-last=1"},
            ["first run deletes 6 backups"],
        ),
        (f"PUT /storage/{NAS}", {"prune-backups": "keep-last=5"}, ["lets later backups delete", "of web (100)"]),
        ("DELETE /nodes/pve3/lxc/202", {"force": 1}, ["Stops scratch (202) hard", "No backup of scratch (202) exists"]),
        (
            "POST /nodes/pve2/qemu/107/snapshot/pre-migration/rollback",
            {},
            ["discards all that gitlab (107) wrote since", "Stops gitlab (107) hard", "Leaves gitlab (107) stopped"],
        ),
        ("DELETE /nodes/pve2/qemu/107/snapshot/pre-migration", {}, ["snapshot pre-migration of gitlab (107)"]),
        (f"PUT {WEB}/unlink", {"idlist": "scsi0", "force": 1}, ["destroys local-lvm:vm-100-disk-0"]),
        (f"PUT {WEB}/unlink", {"idlist": "scsi0"}, ["detaches local-lvm:vm-100-disk-0"]),
        (f"POST {WEB}/move_disk", {"disk": "scsi0", "storage": "tank", "delete": 1}, ["destroys local-lvm:vm-100"]),
        (f"POST {BUILD}/move_disk", {"disk": "scsi0", "target-vmid": 100}, ["from build (102)", "to web (100)"]),
        (
            f"POST {WEB}/remote_migrate",
            {"target-endpoint": "host=far.invalid", "target-bridge": "1", "target-storage": "1", "delete": 1},
            ["web (100) to another cluster, and destroys it here", "local-lvm:vm-100-disk-0"],
        ),
        (f"PUT {WEB}/config", {"delete": "net0"}, ["takes net0 of web (100) off the network"]),
        (f"PUT {WEB}/config", {"net0": "virtio,bridge=vmbr0,tag=7"}, ["off its present bridge or VLAN"]),
        (f"DELETE {NODE}/network/vmbr0", {}, ["off the network", "web (100)", "mqtt (210)"]),
        (f"DELETE {NODE}/network/eno1", {}, ["off the network", "web (100)"]),
        ("DELETE /storage/tank", {}, ["takes tank from 5 guests", "nextcloud (103)", "jellyfin (207)"]),
        ("PUT /storage/tank", {"nodes": "pve1,pve2"}, ["takes tank from jellyfin (207)"]),
        (f"PUT /storage/{NAS}", {"disable": 1}, ["out of reach", "web (100)"]),
        (f"DELETE {NODE}/disks/zfs/tank", {}, ["ZFS pool tank", "of docker (113) tank:vm-113-disk-0"]),
        (f"DELETE {NODE}/disks/lvm/pve", {}, ["volume group pve", "of guest 150 local-lvm:vm-150-disk-0"]),
        (f"DELETE {NODE}/disks/lvmthin/data", {"volume-group": "pve"}, ["of web (100) local-lvm:vm-100-disk-0"]),
        (f"DELETE {NODE}/ceph/pool/ceph-vm", {"force": 1}, ["of db (101) ceph-vm:vm-101-disk-0"]),
        (f"POST {NODE}/ceph/stop", {}, ["may stall", "db (101)"]),
    ],
)
async def test_each_kind_of_loss_is_named(assistant, request_line, params, words):
    text = await shown(assistant, request_line, **params)
    assert [each for each in words if each not in text] == [], text
    assert "could not be named" not in text


@pytest.mark.parametrize(
    ("request_line", "params"),
    [
        (f"POST {BUILD}/status/start", {}),
        (f"PUT {WEB}/config", {"cores": 4}),
        (f"POST {WEB}/move_disk", {"disk": "scsi0", "storage": "tank"}),
        (f"POST {NODE}/vzdump", {"vmid": 100, "storage": NAS, "prune-backups": "keep-last=1", "remove": 0}),
        ("PUT /storage/tank", {"sparse": 0}),
        (f"PUT {NODE}/network", {}),
    ],
)
async def test_a_write_that_loses_nothing_claims_nothing(assistant, request_line, params):
    assert ", which " not in await shown(assistant, request_line, **params)


async def test_a_forced_restore_names_what_it_overwrites(assistant, sim):
    archive = min(volid for volid in volumes(sim) if volid.startswith(f"{NAS}:backup/vzdump-qemu-102"))
    text = await shown(assistant, f"POST {NODE}/qemu", vmid=102, archive=archive, force=1, start=1)
    assert "Overwrites build (102) with local-lvm:vm-102-disk-0 (32 GiB)" in text and "Starts build (102)" in text


async def test_a_plan_is_stale_once_it_would_take_more(assistant, sim):
    stop = await plan(assistant, f"POST {NODE}/stopall")
    prune = await plan(assistant, f"DELETE {NODE}/storage/{NAS}/prunebackups", **{"prune-backups": "keep-last=5"})
    sim.guests[102].status = "running"
    sim.add_backup(100, NAS)
    for planned in (stop, prune):
        error = await assistant.error("apply_plan", plan_id=planned["plan_id"], confirm=planned["confirm"])
        assert error["code"] == "plan_stale"
    assert not writes(sim)


async def test_deleting_a_guest_rests_on_the_backup_that_it_cited(assistant, sim):
    build, win11 = await plan(assistant, f"DELETE {BUILD}"), await plan(assistant, "DELETE /nodes/pve3/qemu/105")
    sim.add_backup(102, NAS)
    await assistant.change("apply_plan", plan_id=build["plan_id"], confirm=build["confirm"])
    held = sim.storages[NAS].on("pve3")
    del held[max(name for name in held if "qemu-105" in name)]
    error = await assistant.error("apply_plan", plan_id=win11["plan_id"], confirm=win11["confirm"])
    assert error["code"] == "plan_stale" and 105 in sim.guests and 102 not in sim.guests


async def test_a_plan_that_takes_less_still_runs(assistant, sim):
    planned = await plan(assistant, f"POST {NODE}/stopall", vms="100,200")
    sim.guests[200].status = "stopped"
    await assistant.change("apply_plan", plan_id=planned["plan_id"], confirm=planned["confirm"])
    assert not sim.guests[100].running


async def test_removing_an_unused_disk_names_the_volume(connect, sim):
    sim.guests[102].config["unused0"] = volid = sim.storages["tank"].allocate("pve1", 102, 2**30, "images", 0)
    prompt = await approved(connect, sim, f"PUT {BUILD}/unlink", idlist="unused0")
    assert f"destroys {volid} (unused0) of build (102)" in prompt and volid not in volumes(sim)


async def test_removing_a_replication_job_names_the_replica(assistant, sim):
    sim.replication["103-0"] = ReplicationJob("103-0", "pve2")
    assert "replica of nextcloud (103) on pve2" in await shown(assistant, "DELETE /cluster/replication/103-0")
    assert "destroys" not in await shown(assistant, "DELETE /cluster/replication/103-0", keep=1)


async def test_applying_network_edits_shows_them_and_who_is_on_the_bridge(assistant, sim):
    await assistant.change("write_api", method="DELETE", path=f"{NODE}/network/vmbr0")
    text = await shown(assistant, f"PUT {NODE}/network")
    there = {label(guest) for guest in sim.guests.values() if guest.node == "pve1"}
    assert named_after("Takes ", text) == there and "-iface vmbr0" in text


@pytest.mark.invalid_requests
async def test_applying_sdn_edits_names_the_guests_on_an_edited_vnet(assistant, sim):
    sim.guests[107].config["net1"] = "virtio=BC:24:11:00:00:07,bridge=dmz"
    answers = {"vnets": [{"vnet": "dmz", "zone": "lan"}], "zones": [{"zone": "lan", "state": "changed"}]}
    for kind, rows in answers.items():
        sim.faults.append(Fault(path=f"/cluster/sdn/{kind}", body=json.dumps({"data": rows}).encode(), times=None))
    for request in ("PUT /cluster/sdn", "DELETE /cluster/sdn/vnets/dmz", "DELETE /cluster/sdn/zones/lan"):
        assert "may take gitlab (107) off the network" in await shown(assistant, request)


@pytest.mark.parametrize(
    ("request_line", "failing", "words"),
    [
        (f"DELETE {NODE}/storage/{NAS}/prunebackups", "*/prunebackups", "may delete backups, which could not be named"),
        (f"POST {NODE}/stopall", f"{NODE}/lxc", "may stop guests, which could not be named"),
        (f"DELETE {NODE}/network/vmbr0", f"{WEB}/config", "may also affect web (100), whose config could not be read"),
        (f"DELETE {NODE}/disks/zfs/tank", "*/content", "the volumes on tank, which could not be named"),
    ],
)
async def test_what_cannot_be_read_is_said(assistant, sim, request_line, failing, words):
    sim.faults.append(Fault(method="GET", path=failing, status=500, message="broken", times=None))
    assert words in (await shown(assistant, request_line)).lower()


@pytest.mark.parametrize("outage", [{"drop": "connect"}, {"status": 595}, {"status": 596}, {"html": True}], ids=str)
@pytest.mark.parametrize(
    ("request_line", "failing"),
    [
        (f"DELETE {NODE}/storage/{NAS}/prunebackups", "*/prunebackups"),
        (f"POST {NODE}/stopall", f"{NODE}/lxc"),
        (f"DELETE {NODE}/disks/zfs/tank", "*/content"),
    ],
)
async def test_an_outage_leaves_no_plan_with_unnamed_losses(assistant, sim, request_line, failing, outage):
    sim.faults.append(Fault(method="GET", path=failing, times=None, **outage))
    method, path = request_line.split()
    error = await assistant.error("write_api", method=method, path=path, dry_run=True)
    assert "would destroy or stop could not be read" in error["message"]
    assert error["retry"] == "later"


@pytest.mark.parametrize("access", ["operate", "full"])
async def test_a_hidden_guest_is_never_named(connect, sim, access):
    assistant = await connect(sim, target={"allow": {"guests": ["100"]}}, access=access)
    for request, params in [
        (f"POST {NODE}/stopall", {}),
        (f"POST {NODE}/status", {"command": "reboot"}),
        (f"DELETE {BUILD}", {}),
        (f"DELETE {NODE}/storage/{NAS}/prunebackups", {"prune-backups": "keep-last=1"}),
        (f"DELETE {NODE}/disks/lvm/pve", {}),
        (f"DELETE {NODE}/disks/directory/{NAS}", {"cleanup-disks": 1}),
        (f"DELETE {NODE}/network/vmbr0", {}),
    ]:
        method, path = request.split()
        await assistant.error("write_api", method=method, path=path, params=params)
        assert not re.search(r"build|dns|-(102|200)-", assistant.text), assistant.text
    assert not writes(sim)


@pytest.mark.parametrize("path", [WEB, f"{NODE}/lxc/200", "/cluster/backup/nightly", "/storage/tank"])
async def test_a_plan_reads_the_same_a_day_later(assistant, sim, path):
    first = await shown(assistant, f"DELETE {path}")
    sim.clock.skip(86400 + 600)
    sim.storages["tank"].content.reverse()
    assert await shown(assistant, f"DELETE {path}") == first
