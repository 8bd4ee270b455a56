"""Each check finds the fault planted in a healthy cluster, and nothing else."""

import json
import re
import time

import pytest

from pve_steward.pve.health.decisions.findings import NEXT
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.state.extras import Ceph, Firewall
from pve_steward.simulator.state.ha import HaResource
from pve_steward.simulator.state.nodes import GIB, PhysicalDisk, Update
from pve_steward.simulator.state.replication import ReplicationJob
from tests.pve.health.test_diagnosis import AUDITOR, FAILED_STARTS, TROUBLES
from tests.shared import shared_json, shared_path

EVERYTHING = ["guests", "security"]
NAS = "TrueNas_NVMe"
FAULTS = []


@pytest.fixture
def sim():
    return presets.build("healthy")


def plants(code, severity, evidence, also=()):
    def declare(plant):
        FAULTS.append(pytest.param(plant, code, severity, evidence, set(also), id=f"{code}-{len(FAULTS)}"))
        return plant

    return declare


def on_node(code, severity, evidence, also=(), **fields):
    plants(code, severity, evidence, also)(lambda sim: vars(sim.nodes["pve3"]).update(fields))


def answer(sim, path, data):
    sim.faults.append(Fault(path=path, body=json.dumps({"data": data}).encode()))


def fill(sim, name, share, **fields):
    sim.add_storage(name, content="iso", nodes=["pve1"], total=100 * GIB, other_used=int(share * GIB), **fields)


def drop_backups(sim, vmid):
    volumes = sim.storages[NAS].on("pve1")
    for name in [name for name, volume in volumes.items() if volume.vmid == vmid]:
        del volumes[name]


on_node("node_down", "critical", "pve3: offline", ["quorum_at_risk"], online=False)
on_node("node_not_reporting", "warning", "pve3", reports=False)
on_node("version_drift", "warning", "pve3: 8.4.1, others 9.2.11", release="8.4.1")
on_node("version_drift", "info", "pve3: 9.0.3", release="9.0.3")
on_node("node_cpu", "warning", "pve3: 95%", idle_cpu=0.95)
on_node("node_memory", "warning", "pve3: 94%", idle_memory=120 * GIB)
on_node("node_swap", "warning", "pve3: 88%", swap_used=7 * GIB)
on_node("node_iowait", "warning", "pve3: 35%", iowait=0.35)
on_node("root_disk_full", "critical", "pve3: 95%, 5 GiB free", root_used=95 * GIB)
on_node("service_down", "critical", "pve3: corosync stopped", services={"corosync": "dead"})
on_node("service_down", "warning", "pve3: postfix failed", services={"postfix": "failed"})
on_node("clock_drift", "warning", "s behind", clock_offset=-90)
on_node("certificate_expiring", "warning", "pve3: pve-ssl.pem expires", certificate_days=5)
on_node("certificate_expiring", "critical", "pve-ssl.pem expired", certificate_days=-1)
on_node("updates_pending", "info", "pve3: 1 package", updates=[Update("openssl", "1", "2")])
on_node("zfs_unhealthy", "critical", "pve3: tank DEGRADED", zfs_health={"tank": "DEGRADED"})
on_node("thin_metadata_full", "warning", "pve3: pve/data 85%", thin_metadata_used=0.85)
plants("disk_failing", "critical", "pve3: /dev/sda SMART FAILED!", ["zfs_unhealthy"])(
    lambda sim: setattr(sim.nodes["pve3"].disks[1], "health", "FAILED!")
)
plants("disk_worn", "warning", "4% life left")(lambda sim: setattr(sim.nodes["pve3"].disks[0], "life_left", 4))
plants("no_quorum", "critical", "no guest can start")(lambda sim: setattr(sim, "quorate", False))
plants("quorum_at_risk", "warning", "2 of 2 votes")(lambda sim: sim.nodes.pop("pve3"))
plants("node_unresponsive", "critical", "pve3")(lambda sim: sim.faults.append(Fault(path="/nodes/pve3/*", status=595)))
plants("node_in_maintenance", "info", "pve3")(lambda sim: sim.ha.maintenance.add("pve3"))
plants("ha_error", "critical", "db (101)")(lambda sim: setattr(sim.ha.resources["vm:101"], "error", True))
plants("ha_recovering", "critical", "db (101)")(lambda sim: setattr(sim.ha.resources["vm:101"], "activity", "fence"))
plants("ha_local_disk", "warning", "web (100): on local-lvm")(
    lambda sim: sim.ha.resources.update({"vm:100": HaResource("vm:100")})
)
plants("ceph_health", "critical", "PG_DAMAGED: 1 pg inconsistent")(
    lambda sim: setattr(sim, "ceph", Ceph({"PG_DAMAGED": ("HEALTH_ERR", "1 pg inconsistent")}))
)
plants("replication_failing", "warning", "nextcloud (103): 3 failures, no route")(
    lambda sim: sim.replication.update({"103-0": ReplicationJob("103-0", "pve2", fail_count=3, error="no route")})
)
plants("task_failed", "warning", "web (100): qmigrate: migration aborted")(
    lambda sim: sim.add_task("qmigrate", 100, error="migration aborted", age_days=0.1)
)
plants("storage_unreachable", "critical", f"{NAS}: inactive on pve2")(
    lambda sim: sim.storages[NAS].offline_on.add("pve2")
)
plants("storage_full", "warning", "isos on pve1: 81%")(lambda sim: fill(sim, "isos", 81))
plants("storage_full", "critical", "isos on pve1: 91%")(lambda sim: fill(sim, "isos", 91))
plants("storage_full_soon", "warning", "60%, full in 8 d")(lambda sim: fill(sim, "isos", 60, growth_per_day=5 * GIB))
plants("thin_overcommitted", "info", "local-lvm on pve1: 1")(
    lambda sim: sim.add_volume("local-lvm:vm-100-disk-7", 2000 * GIB, node="pve1", vmid=100, used=GIB)
)
plants("orphaned_disk", "info", "vm-150-disk-0, 8 GiB")(
    lambda sim: sim.storages["tank"].allocate("pve2", 150, 8 * GIB, "images", 0)
)
plants("backup_failed", "warning", "web (100): out of space")(
    lambda sim: sim.add_task("vzdump", 100, error="out of space")
)
plants("no_backup", "warning", "web (100)")(lambda sim: drop_backups(sim, 100))
plants("backup_stale", "warning", "20 d old")(lambda sim: (drop_backups(sim, 100), sim.add_backup(100, NAS, 20)))
plants("backup_corrupt", "critical", "web (100): newest on pbs")(
    lambda sim: (sim.add_storage("pbs", "pbs"), sim.add_backup(100, "pbs", verification="failed"))
)
plants("not_in_backup_job", "warning", "web (100)")(
    lambda sim: sim.backup_jobs["nightly"].options.update(exclude="100")
)
plants("backup_job_disabled", "info", "nightly", ["not_in_backup_job"])(
    lambda sim: sim.backup_jobs["nightly"].options.update(enabled=0)
)
plants("backup_job_no_retention", "warning", f"nightly: to {NAS}")(
    lambda sim: sim.backup_jobs["nightly"].options.update({"prune-backups": "keep-all=1"})
)
plants("orphaned_backups", "info", "777: 1 backup, 1 GiB")(lambda sim: sim.add_backup(777, NAS))
plants("stale_lock", "warning", "dns (200): backup")(lambda sim: sim.guests[200].config.update(lock="backup"))
plants("guest_disk_full", "critical", "dns (200): 97%")(lambda sim: setattr(sim.guests[200], "disk_load", 0.97))
plants("pending_changes", "info", "web (100): cores")(lambda sim: sim.guests[100].pending.update(cores=8))
plants("old_snapshot", "warning", "web (100): before 40 d")(lambda sim: sim.add_snapshot(100, "before", 40))
plants("unused_disk", "info", "tank:vm-100-disk-0")(
    lambda sim: sim.guests[100].config.update(unused0=sim.storages["tank"].allocate("pve1", 100, GIB, "images", 0))
)
plants("duplicate_mac", "warning", "web (100), db (101): BC:24:11")(
    lambda sim: sim.guests[101].config.update(net0=sim.guests[100].config["net0"].lower())
)
plants("agent_silent", "warning", "web (100)")(lambda sim: setattr(sim.guests[100], "agent_silent", True))
plants("admin_without_2fa", "warning", "root@pam")(lambda sim: sim.access.users["root@pam"].second_factors.clear())
plants("token_without_expiry", "info", "steward@pve!ci")(lambda sim: sim.add_token("steward@pve!ci", "x"))
plants("privileged_container", "warning", "dns (200)")(lambda sim: sim.guests[200].config.pop("unprivileged"))
plants("firewall_off", "warning", "datacenter")(lambda sim: sim.firewalls.pop("cluster"))
plants("firewall_off", "warning", "pve2")(lambda sim: sim.firewalls.update(pve2=Firewall({"enable": 0})))


on_node("zfs_unhealthy", "critical", "tank ONLINE (3 data errors)", zfs_errors="3 data errors, use '-v' for a list")
on_node("node_memory", "info", "94%, of which 110 GiB is ZFS's cache", idle_memory=120 * GIB, zfs_cache=110 * GIB)
plants("disk_worn", "warning", "127% of its rated life used")(
    lambda sim: setattr(sim.nodes["pve3"].disks[0], "life_left", -27)
)


@plants("zfs_unhealthy", "warning", "tank ONLINE (/dev/sda has checksum errors, /dev/sdx is a spare in use)")
def online_pool_that_is_failing(sim):
    sim.nodes["pve3"].disks[1].checksum_errors = 41
    sim.nodes["pve3"].disks.append(PhysicalDisk("/dev/sdx", "hdd", used="ZFS", spare="INUSE"))


@plants("qdevice_down", "warning", "(Connect failed); 4 of 5 votes are present, and it takes 3")
def four_nodes_without_their_qdevice(sim):
    sim.add_node()
    sim.nodes["pve1"].qdevice = {"State": "Connect failed", "Algorithm": "Fifty-Fifty split"}


@plants("qdevice_down", "warning", "its daemon does not answer", ["quorum_at_risk"])
def dead_qdevice_daemon(sim):
    message = (
        "Can't use an undefined value as a symbol reference at /usr/share/perl5/PVE/API2/ClusterConfig.pm line 720."
    )
    sim.faults.append(Fault(path="/cluster/config/qdevice", status=500, message=message))


@plants("ceph_health", "critical", "OSD_FULL: 1 full osd(s)")
def ceph_on_other_nodes_only(sim):
    sim.ceph = Ceph({"OSD_FULL": ("HEALTH_ERR", "1 full osd(s)")})
    sim.nodes["pve1"].has_ceph_monitor = sim.nodes["pve2"].has_ceph_monitor = False


@plants("replication_failing", "warning", "its job cannot be removed: 2 failures, no route")
def failing_removal(sim):
    options = {"remove_job": "full", "disable": 1}
    sim.replication["103-0"] = ReplicationJob("103-0", "pve2", options, fail_count=2, error="no route")


@plants("ha_local_disk", "warning", "nextcloud (103): on tank")
def ha_guest_that_loses_its_replica(sim):
    replicated_ha_guest(sim)
    sim.replication["103-0"].options["remove_job"] = "full"


@plants("not_started_at_boot", "warning", "despite onboot; storage 'tank' is not online")
def failed_start_at_boot(sim):
    sim.guests[100].status = "stopped"
    sim.nodes["pve1"].booted = sim.clock.now() - 5 * 86400
    sim.add_task("startall", age_days=4.999)
    sim.add_task("qmstart", 100, error="storage 'tank' is not online", age_days=4.999)


@plants("not_started_at_boot", "warning", "web (100): off since pve1 booted")
def boot_without_startall(sim):
    sim.guests[100].status = "stopped"
    sim.nodes["pve1"].booted = sim.clock.now() - 600


@plants("replication_failing", "warning", "180 min overdue")
def overdue_replication(sim):
    sim.replication["103-0"] = ReplicationJob("103-0", "pve2")
    answer(sim, "/nodes/pve1/replication", [{"guest": 103, "next_sync": int(time.time()) - 3 * 3600}])


@plants("disk_not_backed_up", "info", "web (100): scsi0")
def skipped_disk(sim):
    sim.guests[100].config["scsi0"] += ",backup=0"


@plants("admin_without_2fa", "warning", "ann@pve")
def administrator_through_a_group(sim):
    sim.add_user("ann@pve", acl={}, groups=["operators"])
    sim.access.acls.append(type(sim.access.acls[0])("/", "operators", "PVEAdmin"))


@plants("ha_no_room", "warning", "pve2: if it fails, 16 GiB")
def small_neighbours(sim):
    sim.nodes["pve1"].memory, sim.nodes["pve3"].memory = 20 * GIB, 8 * GIB


@plants("guest_fault", "critical", "web (100): io-error")
def io_error(sim):
    sim.stats_lag, sim.sampled_at = 3600, sim.clock.now()
    sim.samples[100]["status"] = "io-error"


@plants("ha_manager_down", "critical", "pve2: lrm: old timestamp")
def dead_manager(sim):
    rows = [{"type": "lrm", "node": "pve2", "status": "pve2 (old timestamp - dead?, Thu Jul 23 12:37:01 2026)"}]
    answer(sim, "/cluster/ha/status/current", [*rows, {"type": "service", "sid": "vm:101"}])


@plants("ha_disarmed", "warning", "no guest is recovered")
def recorded_disarming(sim):
    calls = shared_json("pve/captures/proxmox-go-sdk/seq_ha_arm_disarm.json")
    body = next(call["body"] for call in calls if '"armed-state": "disarmed"' in json.dumps(call["body"]))
    answer(sim, "/cluster/ha/status/current", [*body["data"], {"type": "service", "sid": "vm:101"}])


@plants("ceph_health", "warning", "OSD_NEARFULL: 3 nearfull osd(s); POOL_NEARFULL: 4 pool(s) nearfull")
def recorded_ceph(sim):
    answer(sim, "/cluster/ceph/status", shared_json("pve/captures/luthermonson-go-proxmox/ceph_status.json")["data"])


@plants("updates_pending", "info", "pve1: 4 packages")
def recorded_updates(sim):
    answer(sim, "/nodes/pve1/apt/update", shared_json("pve/captures/home-assistant/update.json"))


@pytest.mark.parametrize(("plant", "code", "severity", "evidence", "also"), FAULTS)
async def test_a_planted_fault_is_found(connect, sim, plant, code, severity, evidence, also):
    plant(sim)
    assistant = await connect(sim)
    report = await assistant.read("check_health", include=EVERYTHING)
    found = {row["code"]: row for row in report.get("findings", [])}
    assert set(found) == {code, *also}
    assert found[code]["severity"] == severity
    assert evidence in found[code]["evidence"]
    assert report["verdict"] == ("warning" if also and severity == "info" else severity.replace("info", "ok"))
    # Whatever is found about a guest is in that guest's own report too.
    for row in found.values():
        if guest := re.match(r"[\w-]+ \((\d+)\)", row["evidence"]):
            own = await assistant.read("check_health", guest=guest[1], include=EVERYTHING)
            assert (row["code"], row["severity"]) in [(each["code"], each["severity"]) for each in own["findings"]]


def test_every_code_has_a_planted_fault():
    planted = {fault.values[1] for fault in FAULTS} | {each[0] for each in (*FAILED_STARTS, *TROUBLES)}
    assert planted == set(NEXT)


@pytest.mark.parametrize("version", [8, 9])
async def test_a_healthy_cluster_has_no_finding(connect, version):
    assistant = await connect(presets.build("healthy", version))
    assert await assistant.call("check_health", include=EVERYTHING) == {"verdict": "ok"}


async def test_a_backup_server_that_shows_a_read_only_token_nothing_is_named_beside_ok(connect, sim):
    drop_backups(sim, 100)
    sim.add_storage("pbs", "pbs", user_may_prune=False)
    sim.add_backup(100, "pbs")
    report = await (await connect(sim, target=AUDITOR)).call("check_health")
    assert (report["verdict"], "findings" in report) == ("ok", False)
    assert [sentence.partition(":")[0] for sentence in report["not_visible"][:2]] == [
        "backups of pbs",
        "backups of web (100)",
    ]


def hibernated(sim):
    sim.guests[102].config["lock"] = "suspended"


def backup_in_progress(sim):
    sim.guests[100].config["lock"] = "backup"
    sim.tasks.record("pve1", "vzdump", "", "root@pam", sim.clock.now())


def failures_made_good(sim):
    sim.add_task("qmigrate", 100, error="migration aborted", age_days=0.2)
    sim.add_task("qmigrate", 100, age_days=0.1)
    sim.add_task("qmstart", 100, error="timeout", age_days=0.1)
    sim.add_task("vncproxy", 100, error="connection timed out")


def replicated_ha_guest(sim):
    sim.ha.resources["vm:103"] = HaResource("vm:103")
    sim.replication["103-0"] = ReplicationJob("103-0", "pve2")


def two_nodes_and_a_qdevice(sim):
    del sim.nodes["pve3"]
    answer(sim, "/cluster/config/qdevice", {"State": "Connected", "Algorithm": "Fifty-Fifty split"})


def standalone(sim):
    sim.name = None
    sim.guests = {vmid: guest for vmid, guest in sim.guests.items() if guest.node == "pve1"}
    for vmid in (101, 104, 201):
        drop_backups(sim, vmid)
    del sim.nodes["pve2"], sim.nodes["pve3"], sim.ha.resources["vm:101"]
    del sim.storages["ceph-vm"].on("pve1")["vm-101-disk-0"]


def our_own_clock_is_wrong(sim):
    for node in sim.nodes.values():
        node.clock_offset = 300


def borrowed_disk(sim):
    sim.guests[100].config["scsi1"] = sim.storages["tank"].allocate("pve1", 150, GIB, "images", 0)


def replication_being_removed(sim):
    sim.replication["103-0"] = ReplicationJob("103-0", "pve2", {"remove_job": "full"}, last_sync=int(sim.clock.now()))


def replication_that_has_not_run_yet(sim):
    sim.replication["103-0"] = ReplicationJob("103-0", "pve2")


def shut_down_from_inside_after_boot(sim):
    boot_without_startall(sim)
    sim.add_task("startall", age_days=0.006)
    sim.add_task("qmstart", 100, age_days=0.006)


def stopped_on_purpose_after_a_failed_boot(sim):
    failed_start_at_boot(sim)
    sim.add_task("qmstart", 100, age_days=4)
    sim.add_task("qmshutdown", 100, age_days=3)


def node_that_is_still_starting_guests(sim):
    boot_without_startall(sim)
    sim.tasks.record("pve1", "startall", "", "root@pam", sim.clock.now() - 550)


def node_without_zfs(sim):
    sim.storages["tank"].nodes = ["pve1", "pve2"]
    sim.nodes["pve3"].has_zfs_tools = False


def node_without_the_zfs_module(sim):
    sim.storages["tank"].nodes = ["pve1", "pve2"]
    message = "command '/sbin/zpool list -HpPLo name,size,alloc,free,frag,dedup,health' failed: exit code 1"
    sim.faults.append(Fault(path="/nodes/pve3/disks/zfs", status=500, message=message))


def ceph_that_is_installed_but_not_set_up(sim):
    message = "pveceph configuration not initialized - missing '/etc/pve/ceph.conf'"
    sim.faults.append(Fault(path="*/ceph/status", status=500, message=message))


def disks_without_smart_and_an_idle_spare(sim):
    sim.nodes["pve3"].disks += [
        PhysicalDisk("/dev/sdx", "ssd", health="UNKNOWN", life_left="N/A"),
        PhysicalDisk("/dev/sdy", "hdd", health="SMART Disabled"),
        PhysicalDisk("/dev/sdz", "hdd", used="ZFS", spare="AVAIL"),
    ]


def no_ha_ceph_subscription_or_swap(sim):
    sim.ha.resources.clear()
    sim.ceph = None
    for node in sim.nodes.values():
        node.subscription_key, node.swap_size = None, 0


def storage_without_history(sim):
    fill(sim, "isos", 50)
    message = "RRD error: opening '/var/lib/rrdcached/db/pve-storage-9.0/pve1/isos': No such file or directory"
    sim.faults.append(Fault(path="*/isos/rrddata", status=500, message=message))


def muted_ceph_check(sim):
    check = {"severity": "HEALTH_WARN", "summary": {"message": "noout flag(s) set"}, "muted": True}
    answer(sim, "/cluster/ceph/status", {"health": {"checks": {"OSDMAP_FLAGS": check}}})


@pytest.mark.parametrize(
    "arrange",
    [
        hibernated,
        backup_in_progress,
        failures_made_good,
        replicated_ha_guest,
        two_nodes_and_a_qdevice,
        standalone,
        our_own_clock_is_wrong,
        borrowed_disk,
        muted_ceph_check,
        replication_being_removed,
        replication_that_has_not_run_yet,
        shut_down_from_inside_after_boot,
        stopped_on_purpose_after_a_failed_boot,
        node_that_is_still_starting_guests,
        node_without_zfs,
        node_without_the_zfs_module,
        ceph_that_is_installed_but_not_set_up,
        disks_without_smart_and_an_idle_spare,
        no_ha_ceph_subscription_or_swap,
        storage_without_history,
        lambda sim: fill(sim, "isos", 80),
    ],
)
async def test_it_is_quiet_about_what_is_fine_or_deliberate(connect, sim, arrange):
    arrange(sim)
    assert await (await connect(sim)).call("check_health", include=EVERYTHING) == {"verdict": "ok"}


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("proxmox-go-sdk/ha_status_active", "pve2-dogfood"),
        ("proxmox-go-sdk/ha_status_idle", "pve"),
        ("anaryk/ha_status_maintenance", "pco-lab-3"),
        ("anaryk/ha_status_standalone", "pco-test-1"),
    ],
)
async def test_recorded_sound_ha_states_give_no_finding(connect, sim, name, node):
    body = shared_path(f"pve/captures/{name}.json").read_text().replace(f'"{node}"', '"pve2"')
    sim.faults.append(fault := Fault(path="/cluster/ha/status/current", body=body.encode()))
    assert await (await connect(sim)).call("check_health") == {"verdict": "ok"}
    assert fault.hits
