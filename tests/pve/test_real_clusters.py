"""What a real cluster does and a tidy one hides: late samples, narrow tokens, respelled values, unmarked sharing."""

import json

import pytest

from pve_steward.simulator import Fault, presets
from pve_steward.simulator.state.guests import Process
from tests.clock import until
from tests.harness import writes

NAS, GIB = "TrueNas_NVMe", 2**30
ISO = "local:iso/debian-13.1.0-amd64-netinst.iso"


@pytest.fixture
def with_rights(connect, sim):
    async def with_rights(acl, **target):
        sim.add_token("narrow@pve!t", "s3cret", acl)
        return await connect(sim, target={"token_id": "narrow@pve!t", "token_secret": "s3cret", **target})

    return with_rights


async def test_an_old_sample_does_not_prove_an_ha_start(connect):
    sim = presets.build("demo", stats_lag=10)
    assistant = await connect(sim)
    await assistant.change("power_guests", guests=["db"], action="stop")
    answer = await assistant.call("power_guests", guests=["db"], action="start", wait_seconds=0.3)
    assert answer["status"] == "running"
    sim.sampled_at = 0
    assert (await assistant.call("get_job", job_id=answer["job_id"], wait_seconds=20))["status"] == "done"


async def test_a_new_guest_is_found_by_name_before_its_first_sample(connect):
    sim = presets.build("demo", stats_lag=1000)
    assistant = await connect(sim)
    vmid = (await assistant.change("create_guest", name="fresh", image="standard"))["result"]["vmid"]
    assert (await assistant.error("create_guest", name="fresh", image="standard"))["code"] == "already_exists"
    assert (await assistant.call("get_guest", guest="fresh"))["id"] == vmid
    await assistant.change("power_guests", guests=["fresh"], action="start")


async def test_a_missing_guest_is_told_from_a_hidden_one(with_rights):
    assistant = await with_rights({"/": "Administrator", "/vms/100": "NoAccess"})
    assert "hides it" in (await assistant.error("get_guest", guest="100"))["message"]
    assert "PVEAuditor /vms/100" in (await assistant.error("power_guests", guests=[100], action="stop"))["next"]
    assert "hides it" not in (await assistant.error("get_guest", guest="777"))["message"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("power_node", {"node": "pve1", "action": "reboot"}),
        ("write_api", {"method": "POST", "path": "/nodes/pve1/stopall"}),
        ("schedule_backup", {"job": "nightly", "keep_last": 1}),
    ],
)
async def test_a_protected_guest_that_the_token_cannot_see_is_not_swept_up(with_rights, sim, tool, arguments):
    assistant = await with_rights({"/": "Administrator", "/vms/100": "NoAccess"}, protect={"guests": ["100"]})
    assert (await assistant.error(tool, **arguments))["code"] == "out_of_scope"


async def test_an_iso_in_a_hidden_guest_is_not_called_unused(with_rights, sim):
    sim.guests[100].config["ide2"] = f"{ISO},media=cdrom"
    assistant = await with_rights({"/": "Administrator", "/vms/100": "NoAccess"})
    assert (await assistant.error("delete_volumes", volumes=[ISO], node="pve1"))["code"] == "partial_view"


@pytest.mark.parametrize(
    ("tool", "arguments", "privilege"),
    [
        ("power_guests", {"guests": ["web"], "action": "stop"}, "VM.PowerMgmt on /vms/100"),
        ("configure_guest", {"guest": "web", "cores": 3}, "VM.Config.Options on /vms/100"),
        ("create_snapshot", {"guests": ["web"], "name": "one", "dry_run": True}, "VM.Snapshot on /vms/100"),
        ("create_guest", {"name": "new", "image": "standard", "dry_run": True}, "VM.Allocate on /vms/116"),
        ("power_node", {"node": "pve3", "action": "reboot"}, "Sys.PowerMgmt on /nodes/pve3"),
    ],
)
async def test_a_plan_says_that_the_token_may_not_do_it(assistant, with_rights, tool, arguments, privilege):
    assert "will refuse" not in str(await assistant.call(tool, **arguments))
    auditor = await with_rights({"/": "PVEAuditor"})
    warning = (await auditor.call(tool, **arguments))["warnings"][0]
    assert privilege in warning and "pveum" in warning


async def test_a_retry_does_not_destroy_the_disk_that_took_over_a_slot(assistant, sim):
    tank, config = sim.storages["tank"], sim.guests[102].config
    first, second = (tank.allocate("pve1", 102, GIB, "images", 0) for _ in range(2))
    config |= {"unused0": first, "scsi1": f"{second},size=1G"}
    sim.faults.append(Fault(method="PUT", status=595, times=1))
    failed = await assistant.attempt("delete_volumes", volumes=[first])
    config |= {"unused0": second, "scsi1": f"{first},size=1G"}
    assert (await assistant.error("control_job", job_id=failed["job_id"], action="retry"))["code"] == "in_use"
    assert config["unused0"] == second


async def test_a_retry_names_the_disk_that_took_over_a_slot(assistant, sim):
    sim.faults.append(Fault(method="POST", status=595, times=1))
    failed = await assistant.attempt("configure_disk", guest="build", storage="tank", delete_source=True)
    other = sim.storages["ceph-vm"].allocate("pve1", 102, GIB, "images", 0)
    sim.guests[102].config["scsi0"] = f"{other},size=1G"
    retried = await assistant.call("control_job", job_id=failed["job_id"], action="retry")
    assert (retried["status"], len(writes(sim))) == ("needs_confirmation", 1)
    assert f"delete {other}" in retried["steps"][0]


async def test_a_live_disk_on_a_mount_that_is_not_marked_shared_is_kept(assistant, sim):
    mount = sim.add_storage("san", "lvm", "images")
    disk, _ = (mount.allocate(node, 102, GIB, "images", 0) for node in ("pve1", "pve2"))
    sim.guests[102].config["scsi1"] = f"{disk},size=1G"
    assert (await assistant.error("delete_volumes", volumes=[disk], node="pve2"))["code"] == "in_use"


async def test_an_orphan_on_shared_storage_may_be_another_clusters(assistant, sim):
    disk = sim.storages["ceph-vm"].allocate("pve1", 150, GIB, "images", 0)
    assert "Another cluster" in (await assistant.call("delete_volumes", volumes=[disk]))["warnings"][0]


@pytest.mark.parametrize(
    ("guest", "options"),
    [
        ("wiki", {"nameserver": "192.0.2.1,192.0.2.2", "searchdomain": "a.example;b.example"}),
        ("build", {"vmgenid": 1}),
        ("build", {"cdrom": ISO}),
    ],
)
async def test_a_value_that_proxmox_respells_is_still_done(connect, sim, guest, options):
    sim.access.users["root@pam"].password = "s3cret"
    root = await connect(sim, target={"token_id": None, "token_secret": None, "user": "root@pam", "password": "s3cret"})
    await root.change("configure_guest", guest=guest, options=options)


async def test_a_failed_hotplug_says_that_the_value_stays_pending(assistant, sim):
    body = {"data": None, "errors": {"net0": "hotplug problem - error on hot-unplugging device 'net0'"}}
    sim.faults.append(Fault(method="PUT", status=400, body=json.dumps(body).encode()))
    assert "stays pending" in (await assistant.attempt("configure_guest", guest="web", vlan=7))["error"]["next"]


async def test_another_guest_on_the_id_does_not_prove_a_lost_restore(assistant, sim):
    sim.faults.append(Fault(method="POST", drop="before"))
    job = await assistant.call("restore_backup", guest="web", new_id=500, wait_seconds=0)
    await until(lambda: writes(sim))
    sim.add_guest(500, "stranger")
    assert (await assistant.call("get_job", job_id=job["job_id"], wait_seconds=0.5))["status"] != "done"


async def test_a_raw_backup_of_a_guest_on_another_node_has_failed(assistant):
    params = {"vmid": 100, "storage": NAS, "remove": 0}
    answer = await assistant.attempt("write_api", method="POST", path="/nodes/pve2/vzdump", params=params)
    assert (answer["status"], answer["error"]["code"]) == ("failed", "not_as_planned")


async def test_ones_own_guest_is_backed_up_where_the_backup_server_forbids_pruning(with_rights, sim):
    sim.add_storage("pbs", "pbs")
    sim.faults.append(Fault(path="*/prunebackups", status=500, message="error pruning backups - check log"))
    assistant = await with_rights({"/": "PVEAuditor", "/storage": "PVEDatastoreUser", "/vms/100": "PVEVMUser"})
    await assistant.change("create_backup", guests=["web"], storage="pbs")


async def test_the_approver_reads_a_raw_command(connect, sim):
    sim.guests[100].programs["df"] = Process()
    assistant = await connect(sim, target={"commands": [{"guests": ["web"], "allow": [["df", "*"]]}]})
    request = {"method": "POST", "path": "/nodes/pve1/qemu/100/agent/exec", "params": {"command": ["df", "/srv"]}}
    assert (await assistant.call("write_api", **request))["confirm"].endswith("command=df,/srv")


async def test_a_vm_that_sleeps_is_migrated(assistant, sim):
    asleep = {"status": "running", "qmpstatus": "suspended", "ha": {"managed": 0}}
    sim.faults.append(Fault(path="*/100/status/current", body=json.dumps({"data": asleep}).encode()))
    await assistant.change("migrate_guests", guests=["web"], node="pve3")


async def test_an_answer_says_what_the_next_step_needs(assistant):
    assert (await assistant.change("clone_guest", guest="build", name="twin"))["result"]["state"] == "stopped"
    assert (await assistant.change("restore_backup", guest="web"))["result"]["state"] == "stopped"
    assert "pct enter" in (await assistant.change("create_guest", name="bare", image="standard"))["warnings"][0]
    found = await assistant.call("search_api", query="POST /nodes/{node}/qemu/{vmid}/status/stop")
    assert found["tool"] == "power_guests" and "write_api" not in found["risk"]
