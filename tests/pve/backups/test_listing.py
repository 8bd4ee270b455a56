import pytest

from pve_steward.simulator import Fault, presets
from pve_steward.simulator.backup_log import record_run

NAS = "TrueNas_NVMe"
AUDITOR = {"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}


def forget(sim, vmid):
    for storage in sim.storages.values():
        for volumes in storage.volumes.values():
            for name in [name for name, each in volumes.items() if each.content == "backup" and each.vmid == vmid]:
                del volumes[name]


def listings(sim):
    return [request.path for request in sim.requests if request.path.endswith(("/content", "/prunebackups"))]


@pytest.mark.parametrize("version", [8, 9])
async def test_the_analysis_of_the_demo_cluster(connect, version):
    answer = await (await connect(presets.build("demo", version=version))).read("analyze_backups")
    assert answer["backups"] == 150
    assert [(row["storage"], row["backups"], row["used_pct"], row["older"]) for row in answer["storages"]] == [
        ("Backups on pve1", 53, 97.7, 0),
        (NAS, 97, 13.6, 36),
    ]
    assert answer["no_backup"] == answer["no_job"] == ["scratch (202)"]
    [failure] = answer["failed"]
    assert failure.startswith("mail (104)")
    assert "VM is locked (snapshot-delete); last good one" in failure
    assert "warnings" not in answer


async def test_a_healthy_cluster_has_no_finding(connect):
    answer = await (await connect(presets.build("healthy"))).call("analyze_backups")
    assert set(answer) == {"backups", "storages", "jobs"}


async def test_stale_partial_corrupt_and_ownerless_backups_are_found(assistant, sim):
    forget(sim, 102)
    sim.add_backup(102, NAS, 20)
    sim.add_backup(102, NAS, -30)
    sim.guests[100].config["scsi1"] = "local-lvm:vm-100-disk-9,backup=0,size=8G"
    sim.add_backup(777, NAS, 3, notes="old-box")
    sim.add_storage("pbs", "pbs")
    sim.add_backup(101, "pbs", 0.01, verification="failed")
    sim.backup_jobs["nightly"].options["exclude"] = "202,201"
    answer = await assistant.call("analyze_backups")
    assert answer["stale"] == ["build (102): 20 days"]
    assert answer["disks_left_out"] == ["web (100): scsi1"]
    assert answer["guest_gone"] == ["777 (old-box): 1, newest 3 days"]
    assert answer["failed_verification"] == ["db (101) on pbs"]
    assert answer["no_job"] == ["wiki (201)", "scratch (202)"]


async def test_a_failure_stands_until_a_backup_reaches_the_jobs_storage(assistant, sim):
    record_run(sim, NAS, sim.clock.now() - 600, {100: "no space left"})
    sim.add_task("vzdump", node="pve3", error=f"could not activate storage '{NAS}': timeout", age_days=0.01)
    sim.add_backup(100, "local")
    failed = (await assistant.call("analyze_backups"))["failed"]
    assert [line.partition(" at ")[0] for line in failed] == ["web (100)", "the run on pve3", "mail (104)"]
    sim.add_backup(100, NAS)
    assert "web (100)" not in str((await assistant.call("analyze_backups"))["failed"])


async def test_an_auditor_sees_every_backup_without_sizes(connect, sim):
    auditor = await connect(sim, target=AUDITOR, access="read")
    answer = await auditor.read("analyze_backups")
    assert (answer["backups"], answer["no_backup"]) == (150, ["scratch (202)"])
    assert {row["size_gib"] for row in answer["storages"]} == {None}
    assert "hides sizes" in answer["warnings"][0]
    assert len(listings(sim)) == 5
    assert sum(row["protected"] for row in await auditor.rows("list_backups", guests=["db"])) == 1


async def test_a_token_that_manages_some_guests_still_sees_all_backups(connect, sim):
    sim.add_token("some@pve!t", "s3cret", {"/": "PVEAuditor,PVEDatastoreUser", "/vms/100": "PVEVMUser"})
    assistant = await connect(sim, target={"token_id": "some@pve!t", "token_secret": "s3cret"})
    rows = await assistant.rows("list_backups", guests=["web", "db"])
    assert {(row["guest"], row["size_gib"] is None) for row in rows} == {("web", False), ("db", True)}


@pytest.mark.parametrize("trouble", ["dead node", "hung storage", "no rights on storage", "no rights"])
async def test_what_cannot_be_seen_is_a_warning_and_never_no_backups(connect, sim, trouble):
    forget(sim, 100)
    sim.add_backup(100, "Backups", 1)
    target = {"timeout": 0.2}
    if trouble == "dead node":
        sim.nodes["pve2"].online = False
        sim.storages["Backups"].nodes = ["pve2"]
    elif trouble == "hung storage":
        sim.faults.append(Fault(path="*/Backups/content", hang=True))
    else:
        sim.add_token("blind@pve!t", "s3cret", {} if trouble == "no rights" else {"/vms": "PVEAuditor"})
        target |= {"token_id": "blind@pve!t", "token_secret": "s3cret"}
    assistant = await connect(sim, target=target)
    answer = await assistant.call("analyze_backups")
    assert answer["warnings"]
    assert answer["backups"] != 0
    assert not {"no_backup", "stale", "guest_gone"} & set(answer)
    assert trouble == "no rights" or "web (100)" in answer["unconfirmed"]
    assert (await assistant.call("list_backups", guests=["100"]))["warnings"]
    assert await assistant.error("prune_backups", storage="Backups", keep_last=1)


async def test_a_guest_or_storage_under_no_access_is_not_called_gone(connect, sim):
    sim.add_token("most@pve!t", "s3cret", {"/": "Administrator", "/vms/102": "NoAccess", f"/storage/{NAS}": "NoAccess"})
    assistant = await connect(sim, target={"token_id": "most@pve!t", "token_secret": "s3cret"})
    answer = await assistant.call("analyze_backups")
    assert not {"no_backup", "guest_gone"} & set(answer)
    assert NAS in answer["warnings"][0]


async def test_shared_storage_is_read_through_another_node_if_the_first_lost_it(assistant, sim):
    sim.faults.append(Fault(path=f"/nodes/pve1/storage/{NAS}/*", status=595))
    assert (await assistant.call("list_backups", storage=NAS))["total"] == 97


async def test_another_clusters_backups_do_not_count(assistant, sim):
    sim.add_storage("pbs", "pbs")
    sim.add_backup(202, "pbs", 0.1, notes="their-box")
    for vmid in (100, 101):
        sim.add_backup(vmid, "pbs", 0.1, notes="daily")
    answer = await assistant.call("analyze_backups")
    assert answer["unconfirmed"] == ["scratch (202)"]
    assert "IDs 202 have" in answer["warnings"][0]
    assert [row["guest"] for row in await assistant.rows("list_backups", guests=["web"], storage="pbs")] == ["web"]


async def test_backups_are_filtered_and_paged_once_each(assistant, sim):
    sim.add_backup(777, NAS, 3)
    assert (await assistant.call("list_backups", guests=[777]))["total"] == 1
    old = await assistant.call("list_backups", min_age_days=30)
    assert (old["total"], old["size_gib"]) == (36, 48.2)
    assert (await assistant.call("list_backups", storage="backups", max_age_days=7))["total"] == 53
    seen, page = [], {}
    while not seen or "next_cursor" in page:
        page = await assistant.read("list_backups", **({"cursor": page["next_cursor"]} if seen else {}))
        seen += [row["volume"] for row in page["rows"]]
    assert len(seen) == len(set(seen)) == 151
    assert "not set up to hold backup" in (await assistant.error("list_backups", storage="tank"))["message"]


async def test_the_scope_hides_other_guests_backups_but_not_ones_own_failure(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["104"]}})
    assert {row["guest"] for row in await assistant.rows("list_backups")} == {"mail"}
    answer = await assistant.call("analyze_backups")
    assert len(answer["failed"]) == 1
    assert "scratch" not in assistant.text


async def test_twenty_thousand_backups_take_one_listing_for_each_storage_and_under_10_kb(connect):
    sim = presets.build("large")
    assistant = await connect(sim)
    assert (await assistant.call("analyze_backups"))["backups"] == 20_000
    assert len(listings(sim)) == len(set(listings(sim))) == 2 * 16 + 2
    assert len(sim.requests) < 70
    assert len(assistant.text.encode()) < 10_000
    sim.backup_jobs.clear()
    assert "more: " in (await assistant.call("analyze_backups"))["no_job"][-1]
    assert len(assistant.text.encode()) < 10_000


async def test_one_storage_is_analysed_with_one_listing(assistant, sim):
    [row] = (await assistant.read("analyze_backups", storage="truenas_nvme"))["storages"]
    assert (row["backups"], row["older"]) == (97, 36)
    assert [request.path for request in sim.requests if "/nodes" in request.path] == [
        "/nodes/pve1/storage/TrueNas_NVMe/content"
    ]


@pytest.mark.parametrize(
    ("notes", "is_its_own"),
    [
        ("db-01-pve2", True),
        ("auto-101-db-01", True),
        ("db-01_101", True),
        ("nightly-DB-01", True),
        ("homelab.db-01", True),
        ("db-01-staging", False),
        ("db-012", False),
        ("old-db-01", False),
    ],
)
async def test_notes_may_put_what_is_ours_around_a_guests_name(assistant, sim, notes, is_its_own):
    sim.add_storage("pbs", "pbs")
    sim.guests[101].config["name"] = "db-01"
    sim.backup_jobs["nightly"].options["notes-template"] = "nightly-{{guestname}}"
    for age in (1, 2):
        sim.add_backup(101, "pbs", age, notes=notes)
    await assistant.attempt("prune_backups", storage="pbs", keep_last=1)
    assert len(sim.storages["pbs"].on("pve1")) == (1 if is_its_own else 2)


async def test_a_prune_preview_that_the_backup_server_refuses_has_its_cause_and_cure(connect, sim):
    sim.add_storage("pbs", "pbs", user_may_prune=False)
    sim.add_backup(202, "pbs", 0.1)
    answer = await (await connect(sim, target=AUDITOR, access="read")).call("analyze_backups")
    [warning] = [each for each in answer["warnings"] if "of pbs" in each]
    assert "storage user who may prune" in warning and 'grant="Datastore.Allocate /storage/pbs"' in warning
    assert "no_backup" not in answer and "scratch (202)" in answer["unconfirmed"]
    assert (await (await connect(sim)).call("list_backups", storage="pbs"))["total"] == 1


@pytest.mark.parametrize("other_id", [100, 555], ids=["our guest of that name", "their former guest"])
@pytest.mark.parametrize("only", [{}, {"guests": ["db"]}])
async def test_a_name_under_two_ids_is_no_fixed_text(assistant, sim, other_id, only):
    sim.add_storage("pbs", "pbs")
    sim.add_backup(other_id, "pbs", 1, notes="web")
    sim.add_backup(101, "pbs", 1, notes="db")
    sim.add_backup(101, "pbs", 2, notes="db")
    sim.add_backup(101, "pbs", 3, notes="web")
    await assistant.change("prune_backups", storage="pbs", keep_last=1, **only)
    assert sorted(each.notes for each in sim.storages["pbs"].on("pve1").values() if each.vmid == 101) == ["db", "web"]
