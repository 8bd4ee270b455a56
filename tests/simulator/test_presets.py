import pytest

from pve_steward.simulator import presets
from tests.simulator.client import Client

GIB, DAY = 2**30, 86400
MIDNIGHT = 1798848000


async def backups(api, storage, node="pve1"):
    return await api("GET", f"/nodes/{node}/storage/{storage}/content", content="backup")


@pytest.mark.parametrize("hour", [0, 3.25, 3.49, 3.5, 12, 23.99])
async def test_the_demo_holds_the_incident_at_any_hour(hour, clock):
    now = MIDNIGHT + hour * 3600
    clock.set_date(now)
    api = Client(presets.build())
    local, nas = await backups(api, "Backups"), await backups(api, "TrueNas_NVMe", "pve3")

    def days(row):
        return (now - row["ctime"]) // DAY

    assert (len(local), len(nas)) == (53, 97)
    assert all(1 <= days(row) <= 6 for row in local)
    old = [row for row in nas if days(row) >= 30]
    assert len(old) == 36
    assert all(126 <= days(row) <= 129 and "protected" not in row for row in old)
    assert {row["vmid"] for row in old} <= {row["vmid"] for row in nas if 0 <= days(row) < 30}
    assert round(sum(row["size"] for row in old) / GIB, 1) == 48.2
    for node in api.sim.nodes:
        assert await backups(api, "local", node) == []

    usage = {row["storage"]: row for row in await api("GET", "/nodes/pve1/storage")}
    assert (usage["Backups"]["total"], round(usage["Backups"]["used_fraction"], 3)) == (125 * GIB, 0.977)
    assert (usage["TrueNas_NVMe"]["total"], round(usage["TrueNas_NVMe"]["used"] / GIB)) == (965 * GIB, 131)


@pytest.mark.parametrize("name", ["demo", "healthy", "small"])
def test_builds_of_one_day_are_identical(name, clock):
    def state(hour):
        clock.set_date(MIDNIGHT + hour * 3600)
        sim = presets.build(name)
        volumes = [(node, *held) for storage in sim.storages.values() for node, held in storage.volumes.items()]
        return [(guest.config, guest.digest) for guest in sim.guests.values()], volumes

    assert state(4) == state(23) == state(27)


@pytest.mark.parametrize("name", ["demo", "small"])
async def test_one_guest_failed_in_last_nights_run(name):
    api = Client(presets.build(name))
    runs = [run for node in api.sim.nodes for run in await api("GET", f"/nodes/{node}/tasks", typefilter="vzdump")]
    assert sorted(run["status"] for run in runs) == ["OK", "OK", "job errors"]
    failed = next(run for run in runs if run["status"] != "OK")
    log = [row["t"] for row in await api("GET", f"/nodes/pve2/tasks/{failed['upid']}/log", limit=0)]
    assert [line for line in log if line.startswith("ERROR")] == [
        "ERROR: Backup of VM 104 failed - VM is locked (snapshot-delete)"
    ]
    assert sum("Finished Backup of VM" in line for line in log) > 5
    assert [row["name"] for row in await api("GET", "/cluster/backup-info/not-backed-up")] == ["scratch"]


async def test_the_demos_guests_behave_as_planted():
    api = Client(presets.build())
    assert len(await api("GET", "/cluster/resources", type="vm")) == 30
    assert await api.verdict("POST", "/nodes/pve1/qemu/100/snapshot", snapname="before") == "OK"
    assert await api.verdict("POST", "/nodes/pve1/qemu/102/status/start") == "OK"
    assert await api.verdict("POST", "/nodes/pve1/qemu/9000/clone", newid=300, target="pve2") == "OK"
    assert await api.verdict("POST", "/nodes/pve1/lxc/203/status/reboot") == "OK"
    earlier = (await api("GET", "/nodes/pve3/tasks", vmid=105))[0]["status"]
    assert await api.verdict("POST", "/nodes/pve3/qemu/105/status/start") == earlier != "OK"


@pytest.mark.parametrize(("nodes", "guests", "count"), [(3, 30, 150), (5, 120, 2000), (1, 3, 2), (2, 40, 0)])
def test_a_sized_cluster_has_what_was_asked_for(nodes, guests, count):
    sim = presets.sized(nodes, guests, count)
    volumes = [
        volume for storage in sim.storages.values() for held in storage.volumes.values() for volume in held.values()
    ]
    assert (len(sim.nodes), len(sim.guests)) == (nodes, guests)
    assert sum(volume.content == "backup" for volume in volumes) == count
    assert ("pbs" in sim.storages) == (nodes > 3)


def test_an_unknown_preset_names_the_others():
    with pytest.raises(ValueError, match="demo, healthy, small, large"):
        presets.build("huge")
