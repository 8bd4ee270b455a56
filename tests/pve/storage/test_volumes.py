import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.state.extras import RemoteFile
from pve_steward.simulator.state.replication import ReplicationJob
from tests.harness import writes

NAS, ORPHAN = "TrueNas_NVMe", "local-lvm:vm-150-disk-0"
ISO = "local:iso/debian-13.1.0-amd64-netinst.iso"
GIB = 2**30


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param)


def exists(sim, volid, node="pve1"):
    storage, _, name = volid.partition(":")
    return name in sim.storages[storage].on(node)


async def states(assistant, **arguments):
    rows = await assistant.rows("list_volumes", content="disk", limit=500, **arguments)
    return {row["volume"]: row["state"] for row in rows if row["state"] != "in_use"}


async def test_each_storage_is_listed_once_with_its_purpose_and_growth(connect, sim):
    target = {"purpose": {"Backups": "daily rotation"}, "retention": {"Backups": {"max_age_days": 7}}}
    rows = await (await connect(sim, target=target)).rows("list_storage", growth=True)
    assert [row["node"] for row in rows if row["storage"] in (NAS, "tank")].count("shared") == 1
    assert len(rows) == 3 * 3 + 3
    fullest, nas = rows[0], next(row for row in rows if row["storage"] == NAS)
    assert (fullest["used_pct"], fullest["purpose"], fullest["retention"]) == (97.7, "daily rotation", "max_age_days=7")
    assert fullest["days_until_full"] < 1
    assert (nas["gib_per_day"], nas["days_until_full"]) == (0.5, 1668)
    assert 6.5 < nas["window_days"] < 9


async def test_usage_on_a_dead_node_is_unknown(assistant, sim):
    sim.nodes["pve3"].online = False
    answer = await assistant.read("list_storage", storage="tank")
    assert [row["node"] for row in answer["rows"] if row["used_pct"] is None] == ["pve3"]
    assert "pve3" in answer["warnings"][0]


async def test_volumes_come_biggest_first_with_their_state(assistant, sim):
    detached = sim.storages["tank"].allocate("pve1", 100, GIB, "images", 0, suffix="disk-5")
    sim.guests[100].config["unused0"] = detached
    stray = sim.storages["tank"].allocate("pve1", 100, GIB, "images", 0, suffix="disk-6")
    sim.guests[102].config["scsi3"] = sim.storages["tank"].allocate("pve1", 151, GIB, "images", 0) + ",size=1G"
    assert await states(assistant) == {ORPHAN: "orphaned", detached: "unused", stray: "unreferenced"}
    sizes = [row["size_gib"] for row in await assistant.rows("list_volumes")]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("trouble", ["dead node", "hidden guest"])
async def test_nothing_is_called_an_orphan_or_deleted_on_a_partial_view(connect, sim, trouble):
    volid, target = sim.storages["ceph-vm"].allocate("pve1", 150, GIB, "images", 0), {}
    if trouble == "dead node":
        sim.nodes["pve3"].online = False
    else:
        sim.add_token("most@pve!t", "s3cret", {"/": "Administrator", "/vms/150": "NoAccess"})
        sim.add_guest(150, storage=None, scsi0=volid)
        target = {"token_id": "most@pve!t", "token_secret": "s3cret"}
    assistant = await connect(sim, target=target)
    assert (await states(assistant, storage="ceph-vm"))[volid] is None
    assert (await assistant.error("delete_volumes", volumes=[volid]))["code"] == "partial_view"


async def test_an_orphan_a_detached_disk_and_an_iso_are_deleted(assistant, sim):
    detached = sim.guests[100].config["unused0"] = sim.storages["tank"].allocate("pve1", 100, GIB, "images", 0)
    assert (await assistant.error("delete_volumes", volumes=[ISO]))["code"] == "ambiguous"
    await assistant.change("delete_volumes", volumes=[ORPHAN, detached, ISO, ISO], node="pve1")
    assert not any(exists(sim, volid) for volid in (ORPHAN, detached, ISO))
    assert exists(sim, ISO, "pve2")
    assert "unused0" not in sim.guests[100].config
    assert (await assistant.error("delete_volumes", volumes=[ORPHAN]))["code"] == "not_found"


async def test_whatever_a_guest_needs_is_refused(assistant, sim):
    tank, web = sim.storages["tank"], sim.guests[100]
    web.config["ide2"] = f"{ISO},media=cdrom"
    in_snapshot = web.config["scsi4"] = tank.allocate("pve1", 100, GIB, "images", 0, suffix="disk-4")
    sim.add_snapshot(100, "keeps-it")
    del web.config["scsi4"]
    attached = web.config["scsi5"] = tank.allocate("pve1", 100, GIB, "images", 0, suffix="disk-5")
    sim.add_volume("tank:base-160-disk-0", vmid=160, node="pve1")
    sim.guests[102].config["scsi6"] = "tank:base-160-disk-0/vm-102-disk-6,size=1G"
    replica = tank.allocate("pve2", 100, GIB, "images", 0, suffix="disk-5")
    sim.replication["100-0"] = ReplicationJob("100-0", "pve2")
    for volid, node, reason in [
        (ISO, "pve1", "ide2 of web"),
        (attached, "pve1", "scsi5 of web"),
        (in_snapshot, "pve1", "snapshot keeps-it"),
        ("tank:base-160-disk-0", "pve1", "linked clone"),
        (replica, "pve2", "replica"),
    ]:
        error = await assistant.error("delete_volumes", volumes=[volid], node=node)
        assert error["code"] == "in_use"
        assert reason in error["message"]
    assert not writes(sim)


async def test_an_orphan_stays_if_its_id_is_taken_after_the_plan(assistant, sim):
    plan = await assistant.call("delete_volumes", volumes=[ORPHAN])
    sim.add_guest(150, storage=None, scsi0=ORPHAN)
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))[
        "code"
    ] == "plan_stale"
    assert exists(sim, ORPHAN)


async def test_protected_and_last_backups_are_guarded(assistant, sim):
    shielded = next(each for each in sim.storages[NAS].on("pve1").values() if each.protected)
    assert (await assistant.error("delete_volumes", volumes=[f"{NAS}:{shielded.name}"]))["code"] == "protected"
    last = f"{NAS}:{sim.add_backup(202, NAS, 1).name}"
    assert (await assistant.error("delete_volumes", volumes=[last]))["code"] == "last_backup"
    await assistant.change("delete_volumes", volumes=[last], include_last=True)
    assert not exists(sim, last)


async def test_a_backup_with_an_umlaut_goes_and_one_with_a_space_is_explained(assistant, sim):
    for name in ("grün", "before upgrade"):
        sim.add_backup(100, NAS, name=f"backup/vzdump-qemu-100-{name}.vma")
    spaced, green = sorted(r["volume"] for r in await assistant.rows("list_backups", guests=[100]) if not r["age_days"])
    assert "pvesm free" in (await assistant.error("delete_volumes", volumes=[spaced]))["next"]
    assert green.endswith("grün.vma")
    await assistant.change("delete_volumes", volumes=[green])
    assert not exists(sim, green)


async def test_an_appliance_is_downloaded_once(assistant, sim):
    assert (await assistant.error("download_image", source="debian-12"))["next"] == "Give `node`."
    assert (await assistant.error("download_image", source="debian", node="pve2"))["code"] == "ambiguous"
    answer = await assistant.change("download_image", source="Debian 12", node="pve2")
    assert answer["risk"] == "safe"
    assert exists(sim, answer["result"]["volume"], "pve2")
    assert (await assistant.call("download_image", source="debian-12-standard", node="pve2"))["status"] == "unchanged"


async def test_a_url_is_downloaded_only_with_the_right_checksum(assistant, sim):
    url, digest = "https://me:hunter2@images.example/a/cloud%20os.qcow2?x=1", "ab" * 32
    sim.remote_files[url] = RemoteFile(checksum=digest)
    wrong = await assistant.attempt("download_image", source=url, node="pve1", checksum="cd" * 32)
    assert "checksum mismatch" in wrong["error"]["message"]
    assert "hunter2" not in assistant.text
    answer = await assistant.change("download_image", source=url, node="pve1", checksum=f"SHA256:{digest.upper()}")
    assert (answer["risk"], answer["result"]["volume"]) == ("destructive", "local:import/cloud_os.qcow2")
    assert exists(sim, "local:import/cloud_os.qcow2")
    for bad in ({"source": "ftp://images.example/a.iso"}, {"source": url, "checksum": "abc"}, {"source": url[:33]}):
        assert (await assistant.error("download_image", node="pve1", **bad))["code"] == "invalid_argument"
