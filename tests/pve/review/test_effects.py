"""The risk follows what a request does to this cluster: options, notes, copies of privileges, kills and backup jobs."""

import pytest

from pve_steward.simulator.state.backup_jobs import BackupJob
from tests.harness import writes

NAS = "TrueNas_NVMe"
WEB = "/nodes/pve1/qemu/100"
DNS = "/nodes/pve1/lxc/200"
JOB = "/cluster/backup/lab"
PROTECTED = {"protect": {"guests": ["100", "200"]}}


def raw(method, path, **params):
    return {"method": method, "path": path, "params": params}


def said(plan):
    return " ".join(plan.get("warnings", []))


async def test_a_backup_that_leaves_files_out_is_destructive(connect, sim):
    request = raw("POST", "/nodes/pve1/vzdump", vmid=200, storage=NAS, mode="snapshot", remove=0)
    request["params"]["exclude-path"] = ["/*"]
    plan = await (await connect(sim)).call("write_api", **request)
    assert (plan["risk"], "will lack the files" in said(plan)) == ("destructive", True)
    assert (await (await connect(sim, target=PROTECTED)).error("write_api", **request))["code"] == "protected"
    assert not writes(sim)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"snapshot": 1}, "discarded when the VM stops"),
        ({"backup": 0}, "left out of backups"),
        ({"backup": "off"}, "left out of backups"),
        ({"replicate": 0}, "left out of replication"),
        ({"cache": "unsafe"}, "corrupt"),
        ({"werror": "ignore"}, "writes that fail"),
        ({"rerror": "ignore"}, "reads that fail"),
        ({"shared": 1}, "leave its data behind"),
        ({"scsiblock": 1}, "SCSI commands"),
        ({"media": "cdrom"}, "as a CD drive"),
        ({"format": "qcow2"}, "not converted"),
        ({"invented": 1}, "does not know what the option invented does"),
    ],
)
async def test_a_disk_option_that_loses_data_is_destructive(connect, sim, option, words):
    operator = await connect(sim, access="operate")
    error = await operator.error("configure_guest", guest="web", options={"scsi0": option})
    assert error["code"] == "access_denied"
    assert "scsi0 of web (100)" in error["message"] and words in error["message"]
    assert not writes(sim)


async def test_an_option_that_a_disk_keeps_raises_nothing(connect, sim):
    sim.guests[100].config["scsi0"] += ",backup=0,cache=unsafe"
    await (await connect(sim, access="operate")).change("configure_disk", guest="web", limits={"mbps": 50})
    assert "mbps=50" in sim.guests[100].config["scsi0"]


async def test_a_mount_point_that_loses_its_backup_flag_leaves_the_backups(assistant, sim):
    await assistant.change("configure_disk", guest="dns", disk="new", size="1G", mount_path="/data")
    without = sim.guests[200].config["mp0"].replace(",backup=1", "")
    plan = await assistant.call("write_api", **raw("PUT", f"{DNS}/config", mp0=without))
    assert (plan["risk"], "mp0 of dns (200): it will be left out of backups" in said(plan)) == ("destructive", True)


async def test_a_new_guest_whose_writes_are_discarded_is_not_safe(assistant, sim):
    plan = await assistant.call("write_api", **raw("POST", "/nodes/pve1/qemu", vmid=500, scsi0="tank:8,snapshot=1"))
    assert (plan["risk"], 500 in sim.guests) == ("destructive", False)


async def test_a_nic_that_goes_down_is_said_in_words(assistant):
    plan = await assistant.call("configure_guest", guest="web", options={"net0": {"link_down": 1}})
    assert (plan["risk"], said(plan)) == ("disruptive", "net0 of web (100): it will be off the network.")


async def test_notes_with_a_secret_are_not_replaced_unasked(assistant, sim):
    sim.guests[100].config["description"] = notes = "admin\npassword: hunter2-hunter2\n"
    sim.add_snapshot(100, "old", description=notes)
    backup = sim.add_backup(100, NAS, notes=notes)
    for tool, arguments in [
        ("configure_guest", {"guest": "web", "notes": "tidy"}),
        ("write_api", raw("PUT", f"{WEB}/config", delete="description")),
        ("write_api", raw("PUT", f"{WEB}/snapshot/old/config", description="tidy")),
        ("write_api", raw("PUT", f"/nodes/pve1/storage/{NAS}/content/{NAS}:{backup.name}", notes="tidy")),
    ]:
        plan = await assistant.call(tool, **arguments)
        assert (plan["risk"], "hold a secret" in said(plan)) == ("destructive", True)
        assert "hunter2" not in assistant.text
    assert not writes(sim)
    assert (await assistant.call("configure_guest", guest="db", notes="tidy"))["status"] == "done"


@pytest.mark.parametrize(
    ("setting", "words"), [({"unprivileged": 0}, "privileged container"), ({"features": "mknod=1"}, "by features")]
)
async def test_a_copy_is_judged_by_the_config_that_it_brings(connect, sim, setting, words):
    sim.guests[201].status = "stopped"
    sim.guests[201].config |= setting
    sim.add_backup(201, NAS)
    assistant, limited = await connect(sim), await connect(sim, target=PROTECTED)
    for tool, arguments in [("restore_backup", {}), ("clone_guest", {"name": "copy"})]:
        plan = await assistant.call(tool, guest="wiki", **arguments)
        assert (plan["risk"], words in said(plan)) == ("destructive", True)
        assert (await limited.error(tool, guest="wiki", **arguments))["code"] == "out_of_scope"
    assert not writes(sim)
    assert (await limited.call("restore_backup", guest="wiki", overwrite=True))["status"] == "needs_confirmation"
    assert (await assistant.call("restore_backup", guest="grafana"))["status"] == "done"


async def test_the_reboot_of_a_container_says_that_it_may_kill(assistant, sim):
    sim.guests[200].ignores_shutdown, started = True, sim.guests[200].started
    answer = await assistant.change("power_guests", guests=["dns"], action="reboot", timeout=5)
    assert "killing it if it has not shut down after 5 s" in answer["steps"][0]
    assert sim.guests[200].started > started
    assert "kills a container" in said(await assistant.call("write_api", **raw("POST", f"{DNS}/status/reboot")))


async def test_what_may_end_in_a_kill_needs_the_action_stop(connect, sim):
    sim.add_guest(300, "held", kind="lxc", node="pve1", storage="ceph-vm", ha="started")
    assistant = await connect(sim, target={"allow": {"actions": ["reboot", "shutdown", "migrate"]}})
    for tool, arguments in [
        ("power_guests", {"guests": ["dns"], "action": "reboot"}),
        ("power_guests", {"guests": ["db"], "action": "shutdown"}),
        ("migrate_guests", {"guests": ["held"], "node": "pve2"}),
        ("write_api", raw("POST", "/cluster/ha/resources/ct:300/migrate", node="pve2")),
    ]:
        assert "the action 'stop' is not allowed" in (await assistant.error(tool, **arguments))["message"]
    assert not writes(sim)
    await assistant.change("power_guests", guests=["web"], action="reboot")
    await assistant.change("power_guests", guests=["dns"], action="shutdown")


@pytest.fixture
def job(sim):
    options = {"schedule": "01:00", "storage": NAS, "vmid": "102,200", "mode": "snapshot"}
    sim.backup_jobs["lab"] = BackupJob("lab", options | {"prune-backups": "keep-last=20"})
    return sim.backup_jobs["lab"]


async def test_an_operator_adds_a_protected_guest_to_a_job_and_moves_its_hour(connect, sim, job):
    operator = await connect(sim, target=PROTECTED, access="operate")
    assert "schedule_backup" in operator.tools
    await operator.change("schedule_backup", job="lab", guests=["web"])
    await operator.change("schedule_backup", job="lab", schedule="04:30")
    options = sim.backup_jobs["lab"].options
    assert (options["vmid"], options["schedule"]) == ("100,102,200", "04:30")


@pytest.mark.parametrize(
    "edit",
    [
        {"vmid": "102"},
        {"pool": "lab"},
        {"node": "pve2"},
        {"enabled": 0},
        {"prune-backups": "keep-last=3"},
        {"prune-backups": "keep-daily=30"},
        {"storage": "local"},
        {"exclude-path": ["/var"]},
        {"schedule": "*:00/5"},
        {"schedule": "1,13:00"},
        {"schedule": "sun 01:00"},
        {"schedule": "2099-01-01 01:00"},
    ],
    ids=str,
)
async def test_an_edit_that_takes_backups_away_stays_destructive(connect, sim, job, edit):
    request = raw("PUT", JOB, **edit)
    assert (await (await connect(sim)).call("write_api", **request))["risk"] == "destructive"
    assert (await (await connect(sim, target=PROTECTED)).error("write_api", **request))["code"] == "protected"
    assert not writes(sim)


async def test_more_runs_or_a_looser_retention_lose_nothing(connect, sim, job):
    job.options["prune-backups"] = "keep-daily=7"
    operator = await connect(sim, access="operate")
    await operator.change("schedule_backup", job="lab", schedule="1,13:00", keep_daily=14)
    options = sim.backup_jobs["lab"].options
    assert (options["schedule"], options["prune-backups"]) == ("1,13:00", "keep-daily=14")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "stop"}, "will shut down dns (200) at each run"),
        ({"exclude-path": ["/*"]}, "backups of dns (200) that will lack the files"),
        ({"prune-backups": "keep-last=1"}, "will prune several older backups of dns (200)"),
    ],
)
async def test_a_protected_guest_does_not_join_a_job_that_would_harm_it(connect, sim, job, options, words):
    job.options |= {"vmid": "102", **options}
    error = await (await connect(sim, target=PROTECTED)).error("schedule_backup", job="lab", guests=["dns"])
    assert (error["code"], words in error["message"], writes(sim)) == ("protected", True, [])


async def test_a_container_that_ignores_the_shutdown_is_not_killed_for_a_migration(assistant, sim):
    dns = sim.guests[200]
    dns.ignores_shutdown, started = True, dns.started
    assert (await assistant.attempt("migrate_guests", guests=["dns"], node="pve3"))["status"] == "failed"
    assert (dns.node, dns.running, dns.started) == ("pve1", True, started)


async def test_a_new_disk_goes_where_the_approver_was_told(assistant, sim):
    home = sim.storages["local-lvm"]
    total, home.total = home.total, home.used("pve1") + (1 << 30)
    sim.clock.skip(60)
    plan = await assistant.call("configure_disk", guest="web", disk="new", size="20G")
    home.total = total
    sim.clock.skip(60)
    await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert sim.guests[100].config["scsi1"].partition(":")[0] == plan["expected"]["storage"] != "local-lvm"


async def test_a_refused_creation_names_no_guest_that_allow_hides(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["tag:prod", "-mail"]}})
    error = await assistant.error("write_api", **raw("POST", "/nodes/pve1/qemu", vmid=500, name="new"))
    assert (error["code"], "mail" in assistant.text) == ("out_of_scope", False)


@pytest.mark.parametrize("options", ["backup=1", "backup=1,replicate=0", "backup=0"])
async def test_a_restore_that_names_its_volumes_is_no_edit_of_them(connect, sim, options):
    volume = sim.storages["tank"].allocate("pve1", 200, 1 << 30, "rootdir", 0)
    sim.guests[200].config["mp0"] = f"{volume},mp=/data,size=1G,{options}"
    sim.add_backup(200, NAS)
    answer = await (await connect(sim, access="operate")).call("restore_backup", guest="dns")
    assert (answer["status"], "detached" in said(answer)) == ("done", False)


async def test_a_spice_usb_port_is_no_device_of_the_host(connect, sim):
    sim.guests[9000].config["usb0"] = "spice"
    await (await connect(sim, access="operate")).change("clone_guest", guest="9000", name="desk", vmid=500)
    assert sim.guests[500].config["usb0"] == "spice"


async def test_a_new_job_is_destructive_only_if_it_prunes(connect, sim):
    operator, new = await connect(sim, access="operate"), {"schedule": "04:30", "storage": NAS, "guests": ["scratch"]}
    await operator.change("schedule_backup", job="first", **new)
    sim.storages[NAS].options["prune-backups"] = "keep-last=1"
    assert (await operator.error("schedule_backup", job="second", **new))["code"] == "access_denied"
    assert sim.backup_jobs.keys() & {"first", "second"} == {"first"}
