import pytest

from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.simulator import Fault, presets
from pve_steward.simulator.state.backup_jobs import BackupJob
from tests.harness import writes

NAS = "TrueNas_NVMe"


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param)


def names(sim, vmid, storage=NAS):
    return {name for name, each in sim.storages[storage].on("pve1").items() if each.vmid == vmid}


async def test_guests_on_two_nodes_are_backed_up_and_nothing_is_pruned(assistant, sim):
    sim.storages[NAS].options["prune-backups"] = "keep-last=1"
    before = names(sim, 100) | names(sim, 201)
    answer = await assistant.change("create_backup", guests=["web", "wiki"], notes="before {{this}}\nupgrade")
    made = (names(sim, 100) | names(sim, 201)) ^ before
    assert answer["risk"] == "safe"
    assert set(answer["result"]["volumes"]) == {f"{NAS}:{name}" for name in made}
    assert len(made) == 2
    assert sorted(writes(sim)) == ["POST /nodes/pve1/vzdump", "POST /nodes/pve2/vzdump"]
    assert sim.storages[NAS].on("pve1")[max(made)].notes == "web: before { {this}}\nupgrade"


@pytest.mark.parametrize(
    ("settings", "freezes"),
    [
        ({"storage": "files"}, True),
        ({"mp0": "files:300/vm-300-disk-1.raw,mp=/srv,backup=1,size=1G"}, True),
        ({"mp0": "files:300/vm-300-disk-1.raw,mp=/srv,size=1G"}, False),
        ({"mp0": "/tank/media,mp=/srv"}, False),
        ({"storage": "files", "status": "stopped"}, False),
        ({"storage": "files", "kind": "qemu"}, False),
    ],
)
async def test_a_backup_that_freezes_a_container_waits_for_approval(assistant, sim, settings, freezes):
    sim.add_storage("files", "dir", "rootdir,images")
    sim.add_guest(300, "shop", **{"kind": "lxc", "node": "pve1"} | settings)
    raw = {"all": 1, "mode": "snapshot", "remove": 0, "storage": NAS}
    sweep = await assistant.call("write_api", method="POST", path="/nodes/pve1/vzdump", params=raw, dry_run=True)
    answer = await assistant.call("create_backup", guests=["shop"], storage=NAS)
    assert bool(writes(sim)) != freezes
    assert ("may freeze" in str(sweep), "may freeze" in str(answer)) == (freezes, freezes)
    assert answer["risk"] == ("disruptive" if freezes else "safe")


async def test_a_backup_to_a_backup_server_is_found_and_protected(assistant, sim):
    sim.add_storage("pbs", "pbs")
    answer = await assistant.change("create_backup", guests=["dns"], storage="pbs", protected=True)
    [volume] = sim.storages["pbs"].on("pve1").values()
    assert volume.protected
    assert answer["result"]["volumes"] == [f"pbs:{volume.name}"]


async def test_a_token_that_cannot_lift_the_limit_is_told_before_anything_runs(connect, sim):
    sim.storages[NAS].options["prune-backups"] = "keep-last=2"
    sim.add_token("op@pve!t", "s3cret", {"/": "PVEAuditor,PVEDatastoreUser,PVEVMUser"})
    assistant = await connect(sim, target={"token_id": "op@pve!t", "token_secret": "s3cret"})
    assert (await assistant.error("create_backup", guests=["web"]))["code"] == "backup_limit"
    assert not writes(sim)
    await assistant.change("create_backup", guests=["scratch"], storage=NAS)
    assert len(names(sim, 202)) == 1


async def test_pruning_is_shown_and_follows_only_a_good_backup(assistant, sim):
    sim.storages[NAS].options["prune-backups"] = "keep-last=2"
    sim.backup_failures[102] = "disk on fire"
    spared = names(sim, 102)
    answer = await assistant.attempt("create_backup", guests=["web", "build", "mail"], prune=True)
    assert (answer["status"], answer["risk"]) == ("partial", "destructive")
    assert answer["summary"].endswith("and delete 9 older backups")
    assert "disk on fire" in answer["steps"][0]
    assert "locked (snapshot-delete)" in answer["warnings"][0]
    assert (len(names(sim, 100)), names(sim, 102)) == (2, spared)


async def test_a_bare_ok_is_no_backup(assistant, sim):
    sim.faults.append(Fault(path="*/vzdump", body=b'{"data":"OK"}'))
    assert (await assistant.attempt("create_backup", guests=["web"]))["status"] == "failed"


@pytest.mark.parametrize(("guest", "vmid"), [("web", 100), ("wiki", 201)])
async def test_a_restore_is_a_stopped_copy_with_its_own_name_and_macs(assistant, sim, guest, vmid):
    original = sim.guests[vmid]
    original.config["onboot"] = 1
    newest = sim.add_backup(vmid, NAS)
    before = dict(original.config)
    answer = await assistant.change("restore_backup", guest=guest)
    copy = sim.guests[answer["result"]["vmid"]]
    assert newest.name in answer["steps"][0]
    assert (answer["risk"], copy.status, copy.name, copy.node) == (
        "safe",
        "stopped",
        f"{guest}-restored",
        original.node,
    )
    assert not copy.config["onboot"]
    assert GuestConfig(copy.config).macs != GuestConfig(before).macs
    assert {disk.storage for disk in copy.disks} == {disk.storage for disk in original.disks}
    assert original.config == before


async def test_a_restore_takes_another_id_if_its_own_is_taken_meanwhile(assistant, sim):
    plan = await assistant.call("restore_backup", guest="web", dry_run=True)
    winner = sim.add_guest(plan["expected"]["vmid"], "winner")
    answer = await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan.get("confirm"))
    assert sim.guests[answer["result"]["vmid"]].name == "web-restored"
    assert sim.guests[winner.vmid].name == "winner"


async def test_a_chosen_backup_of_a_guest_that_is_gone_is_restored(assistant, sim):
    volume = sim.add_backup(777, NAS, 9, guest_config={"name": "old", "scsi0": "retired:vm-777-disk-0,size=8G"})
    assert "Give `storage`" in (await assistant.error("restore_backup", guest=777))["next"]
    await assistant.change("restore_backup", backup=f"{NAS}:{volume.name}", new_id=777, storage="tank", start=True)
    assert (sim.guests[777].status, sim.guests[777].disks[0].storage) == ("running", "tank")
    assert (await assistant.error("restore_backup", guest=777, new_id=100, storage="tank"))["code"] == "id_taken"
    assert (await assistant.error("restore_backup", guest="scratch"))["code"] == "not_found"


async def test_a_corrupt_backup_is_passed_over(assistant, sim):
    sim.add_storage("pbs", "pbs")
    sim.add_backup(100, "pbs", verification="failed")
    answer = await assistant.change("restore_backup", guest="web")
    assert NAS in answer["steps"][0]
    assert "Passed over 1 newer backup" in str(answer["warnings"])


@pytest.mark.parametrize(
    ("guest", "vmid", "start"), [("web", 100, True), ("dns", 200, True), ("db", 101, False), ("db", 101, True)]
)
async def test_an_overwrite_names_what_is_lost(assistant, sim, guest, vmid, start):
    sim.add_snapshot(vmid, "precious")
    macs = GuestConfig(sim.guests[vmid].config).macs
    key = "mp0" if vmid == 200 else "scsi5"
    sim.guests[vmid].config[key] = f"tank:vm-{vmid}-disk-7,size=1G"
    answer = await assistant.change("restore_backup", guest=guest, overwrite=True, start=start)
    assert answer["risk"] == "destructive"
    assert all(word in str(answer["warnings"]) for word in ("precious", key))
    restored = sim.guests[vmid]
    assert (restored.running, restored.snapshots, GuestConfig(restored.config).macs) == (start, {}, macs)


async def test_a_guest_with_the_protection_flag_is_not_even_shut_down(assistant, sim):
    sim.guests[100].config["protection"] = 1
    assert (await assistant.error("restore_backup", guest="web", overwrite=True))["code"] == "protected"
    assert not writes(sim)


async def test_a_job_is_created_edited_and_put_back(assistant, sim):
    job = {"job": "weekly", "schedule": "sun 01:00", "storage": NAS, "guests": ["web", "db"]}
    await assistant.change("schedule_backup", **job, keep_weekly=4, keep_monthly=2)
    assert (await assistant.call("schedule_backup", **job))["status"] == "unchanged"
    before = dict(sim.backup_jobs["weekly"].options)
    edit = await assistant.change("schedule_backup", job="weekly", guests=["dns"], remove_guests=["db"], keep_weekly=8)
    changed = {"vmid": "100,200", "prune-backups": "keep-weekly=8,keep-monthly=2"}
    assert sim.backup_jobs["weekly"].options == before | changed
    await assistant.change("control_job", job_id=edit["job_id"], action="undo")
    assert sim.backup_jobs["weekly"].options == before
    await assistant.change("schedule_backup", job="weekly", guests=["*", "-scratch"])
    assert [sim.backup_jobs["weekly"].options.get(key) for key in ("all", "exclude", "vmid")] == [1, "202", None]


async def test_a_guest_joins_a_job_for_all_guests(assistant, sim):
    before = dict(sim.backup_jobs["nightly"].options)
    await assistant.change("schedule_backup", job="nightly", guests=["scratch"])
    assert sim.backup_jobs["nightly"].options | {"exclude": "202"} == before
    assert "exclude" not in sim.backup_jobs["nightly"].options
    assert "Did you mean nightly" in (await assistant.error("schedule_backup", job="nighly", guests=["web"]))["message"]


async def test_the_plan_shows_what_the_next_run_would_prune(assistant, sim):
    sim.backup_jobs["one"] = BackupJob("one", {"schedule": "03:00", "storage": NAS, "vmid": "100"})
    before = len(names(sim, 100))
    answer = await assistant.change("schedule_backup", job="one", keep_last=2)
    assert f"its next run would prune {before + 1 - 2} backups" in answer["warnings"][-1]
    assert len(names(sim, 100)) == before


async def test_a_job_that_changed_since_the_plan_is_left_alone(assistant, sim):
    plan = await assistant.call("schedule_backup", job="nightly", remove_guests=["web"])
    sim.backup_jobs["nightly"].options["exclude"] = "202,201"
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))[
        "code"
    ] == "plan_stale"


async def test_a_job_can_be_paused_while_its_storage_is_away(assistant, sim):
    sim.storages[NAS].enabled = False
    await assistant.change("schedule_backup", job="nightly", enabled=False)
    assert sim.backup_jobs["nightly"].options["enabled"] == 0


async def test_a_backup_is_found_without_its_name_in_the_log(assistant, sim):
    sim.faults.append(Fault(path="*/log", body=b'{"data":[]}'))
    before = names(sim, 100)
    answer = await assistant.change("create_backup", guests=["web"])
    assert answer["result"]["volumes"] == [f"{NAS}:{name}" for name in names(sim, 100) - before]
