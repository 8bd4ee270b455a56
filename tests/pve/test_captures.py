"""The read tools on answers that other projects recorded from real clusters."""

import json

import pytest

from pve_steward.simulator import Fault
from tests.shared import shared_json

GO = "luthermonson-go-proxmox"


@pytest.fixture
def replay(sim):
    def replay(path, name):
        body = shared_json(f"pve/captures/{name}.json")
        body = body if isinstance(body, dict) and "data" in body else {"data": body}
        sim.faults.append(Fault(method="GET", path=path, body=json.dumps(body).encode()))
        return body["data"]

    return replay


@pytest.mark.parametrize(
    "name", [f"{GO}/cluster_resources", "anaryk/resources_lock", "proxmox-go-sdk/cluster_resources_vm_just_created"]
)
async def test_every_guest_row_is_kept_and_unknown_is_null(assistant, replay, name):
    recorded = {row["vmid"]: row for row in replay("/cluster/resources", name) if "vmid" in row}
    rows = await assistant.rows("list_guests", fields=["id", "name", "node", "cores", "lock"])
    assert rows == [
        {"id": id, "name": row.get("name"), "node": row["node"], "cores": row.get("maxcpu"), "lock": row.get("lock")}
        for id, row in sorted(recorded.items())
    ]


async def test_numbers_as_strings_and_empty_flags_are_read(assistant, sim):
    row = {"type": "qemu", "vmid": "506", "node": "pve1", "status": "running", "template": "", "mem": "1073741824"}
    sim.faults.append(Fault(path="/cluster/resources", body=json.dumps({"data": [row]}).encode()))
    assert (await assistant.call("list_guests"))["rows"] == [[506, None, "vm", "pve1", "running", None, 1]]


async def test_a_real_cluster_is_described(assistant, replay):
    replay("/cluster/resources", "proxmox-go-sdk/cluster_resources_3node")
    replay("/cluster/status", f"{GO}/cluster_status")
    replay("/version", "proxmox-go-sdk/version")
    replay("/access/permissions", f"{GO}/access_permissions")
    answer = await assistant.read("describe_cluster")
    assert (answer["name"], answer["version"], answer["quorum"]) == ("clustername", "9.1.1", "ok, 4 of 4 nodes online")
    assert [(row["node"], row["cores"], row["mem_pct"]) for row in answer["nodes"]][:2] == [
        ("pve", 4, 21),
        ("pve2-dogfood", 4, 23),
    ]
    assert len(answer["storage"]) == 6
    assert "warnings" not in answer


async def test_a_real_nodes_details(assistant, replay):
    replay("*/pve1/status", f"{GO}/node_status")
    replay("*/network", f"{GO}/node_network_vlan_aware")
    updates = replay("*/apt/update", "home-assistant/update")
    [status] = (await assistant.read("get_node", node="pve1"))["status"]
    assert (status["version"], status["kernel"], status["mem_gib"]) == ("7.4-16", "5.15.108-1-pve", 61.4)
    assert status["swap_pct"] is None
    answer = await assistant.read("get_node", node="pve1", include=["network", "updates"])
    assert "bridge, vlan-aware" in [row["type"] for row in answer["network"]]
    assert answer["updates"][0]["count"] == len(updates)


async def test_a_real_vms_details(assistant, replay):
    status = replay("*/status/current", f"{GO}/qemu_status_current")
    replay("*/pending", "anaryk/qemu_pending")
    replay("*/network-get-interfaces", "centreon/agent_network_get_interfaces")
    answer = await assistant.read("get_guest", guest="web", include=["pending", "addresses"])
    assert (answer["status"], answer["mem_gib"], answer["pending"]) == (
        "running",
        pytest.approx(status["mem"] / 2**30, abs=0.06),
        [],
    )
    # The capture's IPv4 address was anonymised into one that is not valid.
    assert answer["addresses"] == {"eth0": ["aaaa::bbbb:cccc:dddd:eeee"]}


async def test_a_real_containers_details(assistant, replay):
    replay("*/config", f"{GO}/lxc_config")
    replay("*/interfaces", f"{GO}/lxc_interfaces")
    answer = await assistant.read("get_guest", guest="dns", include=["config", "disks", "addresses"])
    assert answer["addresses"] == {"eth0": ["192.168.3.95"]}
    assert [(row["volume"], row["size_gib"]) for row in answer["disks"]] == [
        ("/mnt/foo/bar", None),
        ("vmstore:subvol-101-disk-0", 30),
    ]
    assert len(answer["config"]["lxc"]) == 5


async def test_a_real_ha_status(assistant, sim, replay):
    sim.add_guest(9301, "probe", ha="started")
    replay("/cluster/ha/status/current", "proxmox-go-sdk/ha_status_active")
    answer = await assistant.call("get_guest", guest="probe", include=["ha"])
    assert (answer["ha"]["state"], answer["ha"]["requested"]) == ("starting", "started")


async def test_a_real_task_list(assistant, replay):
    [task] = replay("/nodes/pve1/tasks", "home-assistant/tasks")
    [row] = [row for row in await assistant.rows("list_jobs", days=3650) if row["job_id"] == task["upid"]]
    assert (row["what"], row["status"], row["seconds"]) == ("vzdump on pve1", "done", 433)
