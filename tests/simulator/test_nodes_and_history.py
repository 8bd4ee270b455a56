import json
from datetime import UTC, datetime

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.state.extras import Ceph
from tests.shared import shared_json, shared_path
from tests.simulator.client import Client, Refusal


@pytest.fixture
def api():
    return Client(presets.build())


async def test_planted_node_faults_show(api):
    node = api.sim.nodes["pve3"]
    node.services["pvestatd"], node.zfs_health["tank"], node.clock_offset, node.certificate_days = (
        "failed",
        "DEGRADED",
        90,
        5,
    )
    now = api.sim.clock.now()
    assert (await api("GET", "/nodes/pve3/disks/list"))[0]["wearout"] == 6
    assert "94%" in (await api("GET", "/nodes/pve3/disks/smart", disk="/dev/nvme0n1"))["text"]
    assert [pool["health"] for pool in await api("GET", "/nodes/pve3/disks/zfs")] == ["DEGRADED"]
    assert [row["name"] for row in await api("GET", "/nodes/pve3/services") if row["state"] == "failed"] == ["pvestatd"]
    assert (await api("GET", "/nodes/pve3/time"))["time"] - now > 85
    assert min(row["notafter"] for row in await api("GET", "/nodes/pve3/certificates/info")) < now + 6 * 86400
    assert [len(await api("GET", f"/nodes/{name}/apt/update")) for name in api.sim.nodes] == [0, 3, 0]


async def test_a_nodes_status_has_the_fields_of_a_real_one(api):
    real = shared_json("pve/captures/luthermonson-go-proxmox/node_status.json")["data"]
    ours = await api("GET", "/nodes/pve1/status")
    assert real.keys() <= ours.keys()
    assert all(real[key].keys() <= ours[key].keys() for key in ("memory", "swap", "rootfs", "cpuinfo"))


@pytest.mark.parametrize("path", ["apt/update", "journal", "syslog", "firewall/log"])
async def test_an_auditor_may_not_read(path):
    with pytest.raises(Refusal, match=r"403 .*\(/nodes/pve1, Sys\.(Modify|Syslog)\)"):
        await Client(presets.build(), {"/": "PVEAuditor"})("GET", f"/nodes/pve1/{path}")


async def test_a_network_change_waits_until_it_is_applied(api):
    await api("POST", "/nodes/pve1/network", iface="vmbr1", type="bridge", cidr="10.9.0.1/24")
    assert "+iface vmbr1 inet static" in (await api.http.get("/nodes/pve1/network")).json()["changes"]
    assert api.sim.nodes["pve1"].bridges == ["vmbr0"]
    assert await api.verdict("PUT", "/nodes/pve1/network") == "OK"
    assert "changes" not in (await api.http.get("/nodes/pve1/network")).json()
    assert api.sim.nodes["pve1"].bridges == ["vmbr0", "vmbr1"]


@pytest.mark.parametrize(("version", "step", "count"), [(8, 1800, 70), (9, 60, 1440)])
async def test_history_shows_the_peak_at_three(version, step, count):
    api = Client(presets.build(version=version))
    rows = await api("GET", "/nodes/pve1/qemu/103/rrddata", timeframe="day")
    assert (len(rows), rows[1]["time"] - rows[0]["time"], "memhost" in rows[0]) == (count, step, version == 9)
    for path in ("/nodes/pve1/qemu/103", "/nodes/pve1"):
        peak = max(await api("GET", f"{path}/rrddata", timeframe="week", cf="MAX"), key=lambda row: row["cpu"])
        assert datetime.fromtimestamp(peak["time"], UTC).hour in (3, 6 if version == 8 else 3)
    assert max(row["cpu"] for row in await api("GET", "/nodes/pve3/qemu/106/rrddata", timeframe="week")) < 0.01
    assert "cpu" not in (await api("GET", "/nodes/pve1/qemu/102/rrddata", timeframe="hour"))[0]


async def test_a_storages_history_grows_as_planted(api):
    first, *_, last = await api("GET", "/nodes/pve1/storage/Backups/rrddata", timeframe="day")
    assert (last["used"] - first["used"]) / 2**30 == pytest.approx(20, rel=0.01)


async def test_the_journal_continues_from_its_cursor(api):
    answer = await api.http.get("/nodes/pve1/journal?lastentries=3", headers={"Accept-Encoding": "identity"})
    _, *lines, cursor = answer.json()["data"]
    assert (len(lines), answer.headers["content-encoding"]) == (3, "gzip")
    upid = await api("POST", "/nodes/pve1/qemu/102/status/start")
    _, *lines, _ = await api("GET", "/nodes/pve1/journal", startcursor=cursor)
    assert [upid in line for line in lines] == [True, True]
    assert (await api("GET", "/cluster/log", max=1))[0]["msg"] == f"end task {upid} OK"


async def test_logs_filter_by_service_and_guest(api):
    (row,) = await api("GET", "/nodes/pve3/syslog", service="smartd")
    assert "Percentage Used" in row["t"]
    assert "DPT=23" in (await api("GET", "/nodes/pve1/qemu/100/firewall/log"))[0]["t"]
    assert await api("GET", "/nodes/pve2/firewall/log") == [{"n": 1, "t": "no content"}]


async def test_ceph_is_absent_until_planted(api):
    with pytest.raises(Refusal, match="binary not installed"):
        await api("GET", "/cluster/ceph/status")
    api.sim.ceph = Ceph({"OSD_DOWN": ("HEALTH_WARN", "1 osds down")})
    assert (await api("GET", "/cluster/ceph/status"))["health"]["status"] == "HEALTH_WARN"


async def test_the_schema_is_served_without_a_login(api):
    async def schema():
        text = (await api.http.get("https://pve/pve-docs/api-viewer/apidoc.js", headers={"Authorization": ""})).text
        assert text.startswith("const apiSchema = [")
        return json.JSONDecoder().raw_decode(text, text.index("["))[0]

    pools = next(node for node in await schema() if node["path"] == "/pools")
    assert pools["info"]["POST"]["permissions"] == {"check": ["perm", "/pool/{poolid}", ["Pool.Allocate"]]}
    assert "optional" not in pools["info"]["POST"]["parameters"]["properties"]["poolid"]
    api.sim.schema_file = shared_path("pve/api-schema-9.json")
    assert await schema() == shared_json("pve/api-schema-9.json")
