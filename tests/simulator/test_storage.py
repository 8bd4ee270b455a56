from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from pve_steward.simulator import Fault, Simulator
from pve_steward.simulator.state.extras import RemoteFile
from tests.shared import shared_lines
from tests.simulator.client import Client, Refusal

NAS, VZDUMP = "/nodes/pve1/storage/nas", "/nodes/pve1/vzdump"


@pytest.fixture
def sim():
    sim = Simulator()
    sim.add_guest(100, "web")
    sim.add_guest(200, "dns", kind="lxc")
    sim.add_guest(101, node="pve2")
    sim.add_storage("nas", "nfs", "backup", options={"prune-backups": "keep-last=2"})
    for days in (1, 2):
        sim.add_backup(100, "nas", days)
    return sim


@pytest.fixture
def api(sim):
    return Client(sim)


async def test_pruning_gives_proxmoxs_marks():
    for case in shared_lines("pve/prune-cases.jsonl"):
        sim = Simulator()
        sim.zone = ZoneInfo(case["tz"])
        # Only a backup server's names tell the two halves of a repeated hour apart.
        storage = sim.add_storage("nas", "nfs" if case["via"] == "prune_backups" else "pbs")
        sim.add_node()
        expected = {}
        for each in case["backups"]:
            named = {"name": f"backup/{each['file']}"} if "file" in each else {}
            volume = storage.add_backup(
                "pve1",
                each["vmid"],
                each["type"],
                each["ctime"] or 0,
                1024,
                sim.zone,
                protected=each["protected"],
                **named,
            )
            expected[f"nas:{volume.name}"] = each["mark"]
        assert len(expected) == len(case["backups"]), case["id"]
        api, policy = Client(sim), ",".join(f"{key}={count}" for key, count in case["keep"].items())
        params = {"prune_backups": policy, **case.get("filter", {})}

        marks = {row["volid"]: row["mark"] for row in await api("GET", f"{NAS}/prunebackups", **params)}
        assert marks == {volid: mark for volid, mark in expected.items() if mark}, case["id"]
        assert await api.verdict("DELETE", f"{NAS}/prunebackups", **params) == "OK"
        left = {row["volid"] for row in await api("GET", f"{NAS}/content")}
        assert left == {volid for volid, mark in expected.items() if mark != "remove"}, case["id"]


@pytest.mark.parametrize(
    ("acl", "visible"),
    [
        ({"/": "PVEAuditor"}, 0),
        ({"/storage": "PVEDatastoreUser"}, 0),
        ({"/storage": "PVEDatastoreUser", "/vms/100": "PVEVMUser"}, 2),
        ({"/storage": "PVEDatastoreAdmin"}, 3),
    ],
)
async def test_backups_are_filtered_silently_but_the_prune_preview_is_not(sim, acl, visible):
    sim.add_backup(200, "nas")
    api = Client(sim, acl)
    assert len(await api("GET", f"{NAS}/content")) == visible
    assert len(await api("GET", f"{NAS}/prunebackups")) == 3


async def test_only_a_shared_storage_shows_the_same_on_each_node(sim, api):
    sim.add_backup(100, "local")
    assert len(await api("GET", "/nodes/pve2/storage/nas/content")) == 2
    assert len(await api("GET", "/nodes/pve1/storage/local/content")) == 1
    assert await api("GET", "/nodes/pve2/storage/local/content") == []


async def test_usage_follows_a_deletion(api):
    row = (await api("GET", f"{NAS}/content"))[0]
    before = (await api("GET", f"{NAS}/status"))["used"]
    await api("DELETE", f"{NAS}/content/{row['volid']}")
    assert (await api("GET", f"{NAS}/status"))["used"] == before - row["size"]


async def test_a_base_with_a_linked_clone_stays(sim, api):
    sim.add_storage("tank", "zfspool")
    sim.add_guest(900, storage="tank", status="stopped")
    await api("POST", "/nodes/pve1/qemu/900/template")
    await api("POST", "/nodes/pve1/qemu/900/clone", newid=901)
    clone = (await api("GET", "/nodes/pve1/storage/tank/content", vmid=901))[0]
    assert (clone["volid"], clone["parent"]) == ("tank:base-900-disk-0/vm-901-disk-0", "base-900-disk-0@__base__")
    assert "in use by linked clones" in await api.verdict("DELETE", "/nodes/pve1/storage/tank/content/base-900-disk-0")


async def test_a_backup_prunes_by_default_and_can_be_restored(sim, api):
    task = await api.task(
        "POST", VZDUMP, vmid=100, storage="nas", compress="zstd", notes_template="{{guestname}}@{{node}}"
    )
    older, new = await api("GET", f"{NAS}/content")
    assert (task.status, new["notes"], new["format"]) == ("OK", "web@pve1", "vma.zst")
    assert older["ctime"] > sim.clock.now() - 1.5 * 86400
    assert f"INFO: creating vzdump archive '/mnt/pve/nas/dump/{new['volid'].split('/')[1]}'" in task.log
    assert "name: web\n" in await api("GET", f"{VZDUMP}/extractconfig", volume=new["volid"])
    assert await api.verdict("POST", "/nodes/pve1/qemu", vmid=300, archive=new["volid"]) == "OK"
    assert sim.guests[300].name == "web"


async def test_without_pruning_a_backup_meets_the_limit(api):
    task = await api.task("POST", VZDUMP, vmid=100, storage="nas", remove=0)
    assert task.status == "job errors"
    assert any("There is a max backup limit of 2" in line for line in task.log)
    assert await api.verdict("POST", VZDUMP, vmid=100, storage="nas", prune_backups="keep-all=1") == "OK"
    assert await api.verdict("POST", VZDUMP, vmid=100, storage="nas", remove=0, protected=1) == "OK"
    assert [row.get("protected") for row in await api("GET", f"{NAS}/content")] == [None, None, None, 1]


async def test_one_guests_failure_spares_the_others(sim, api):
    sim.backup_failures[100] = "job failed with err -5 - Input/output error"
    task = await api.task("POST", VZDUMP, vmid="100,101,200,999", storage="nas")
    assert (task.id, task.status) == ("", "job errors")
    assert [line for line in task.log if line.startswith(("ERROR", "INFO: skip"))] == [
        "INFO: skip external VMs: 101",
        "ERROR: Backup of VM 100 failed - job failed with err -5 - Input/output error",
        "ERROR: Backup of VM 999 failed - unable to find VM '999'",
    ]
    assert [row["vmid"] for row in await api("GET", f"{NAS}/content")] == [200, 100, 100]


async def test_backups_of_one_node_take_turns_and_lock_their_guest(sim, api):
    sim.faults.append(Fault(path="*/vzdump", times=1, task_seconds=60))
    first, second = [await api.task("POST", VZDUMP, vmid=vmid, storage="nas") for vmid in (100, 200)]
    assert (first.running, second.running, sim.guests[100].config["lock"]) == (True, True, "backup")
    await api("DELETE", f"/nodes/pve1/tasks/{first.upid}")
    sim.advance(1)
    assert (first.failed, second.status, "lock" in sim.guests[100].config) == (True, "OK", False)


async def test_a_backup_fails_on_a_full_storage(sim, api):
    sim.storages["nas"].other_used = sim.storages["nas"].total
    assert await api.verdict("POST", VZDUMP, vmid=200, storage="nas") == "job errors"
    assert await api("GET", f"{NAS}/content", vmid=200) == []


async def test_a_job_covers_its_guests_even_when_disabled(sim, api):
    sim.guests[100].config["scsi1"] = "local-lvm:vm-100-disk-1,backup=0,size=8G"
    await api(
        "POST", "/cluster/backup", id="weekly", schedule="sun 01:30", vmid=100, prune_backups="keep-last=3", enabled=0
    )
    (job,) = await api("GET", "/cluster/backup")
    assert job["prune-backups"] == {"keep-last": "3"}
    assert f"{datetime.fromtimestamp(job['next-run'], sim.zone):%u %H:%M}" == "7 01:30"
    assert {row["vmid"] for row in await api("GET", "/cluster/backup-info/not-backed-up")} == {101, 200}
    (guest,) = (await api("GET", "/cluster/backup/weekly/included_volumes"))["children"]
    assert [disk["included"] for disk in guest["children"]] == [1, 0]

    await api("PUT", "/cluster/backup/weekly", all=1, exclude=200)
    assert [row["vmid"] for row in await api("GET", "/cluster/backup-info/not-backed-up")] == [200]
    with pytest.raises(Refusal, match="invalid calendar event"):
        await api("PUT", "/cluster/backup/weekly", schedule="every night")


async def test_a_download_is_checked_and_never_overwrites(sim, api):
    url, path = "https://mirror.example/a.iso", "/nodes/pve1/storage/local/download-url"
    sim.remote_files[url] = RemoteFile(1234, "aa")
    source = {"url": url, "content": "iso", "filename": "a b.iso"}
    assert "checksum mismatch" in await api.verdict("POST", path, **source, checksum="bb", checksum_algorithm="md5")
    assert await api.verdict("POST", path, **source, checksum="AA", checksum_algorithm="md5") == "OK"
    assert "refusing to override" in await api.verdict("POST", path, **source)
    template = (await api("GET", "/nodes/pve1/aplinfo"))[0]["template"]
    assert await api.verdict("POST", "/nodes/pve1/aplinfo", storage="local", template=template) == "OK"
    listed = [row["volid"] for row in await api("GET", "/nodes/pve1/storage/local/content")]
    assert listed == ["local:iso/a_b.iso", f"local:vztmpl/{template}"]


async def test_a_storages_definition_can_be_edited(api):
    await api("PUT", "/storage/nas", delete="prune-backups", nodes="pve2")
    assert "prune-backups" not in await api("GET", "/storage/nas")
    with pytest.raises(Refusal, match="not available on node 'pve1'"):
        await api("GET", f"{NAS}/content")
    assert len(await api("GET", "/nodes/pve2/storage/nas/content")) == 2
