"""Storage, prune, access and pool answers agree with the real server's in their data, not only in status."""

import json

import httpx2

from tests.shared import shared_lines
from tests.simulator.recorded_cluster import recorded_cluster

SUBJECTS = (
    *("storage/", "content/", "volume/", "prune/", "delete/", "access/"),
    *("cluster/pool", "cluster/options", "cluster/not-backed-up", "cluster/backup-jobs"),
)
# These come from the recording machine's disk, or from a stand-in.
INCIDENTAL = {"digest", "total", "used", "avail", "used_fraction", "disk", "maxdisk"}
RECORDED_AFTER = 1790000000


def essence(data):
    if isinstance(data, list):
        return sorted(json.dumps(essence(each), sort_keys=True) for each in data)
    if not isinstance(data, dict):
        return data
    kept = {key: essence(value) for key, value in data.items() if key not in INCIDENTAL}
    if kept.get("ctime", 0) > RECORDED_AFTER:
        del kept["ctime"]
    return kept | ({"content": sorted(kept["content"].split(","))} if "content" in kept else {})


async def test_the_data_is_that_of_the_real_server():
    sim, compared = recorded_cluster(), 0
    sim.options["keyboard"] = "en-us"
    sim.storages["unmounted"].options["is_mountpoint"] = "1"
    http = httpx2.AsyncClient(transport=sim.transport(), base_url="https://pve1")
    for each in shared_lines("pve/wire.jsonl"):
        name, request, real = each["name"], each["request"], each["response"]
        if not name.startswith(SUBJECTS) or name.endswith("/task-status"):
            continue
        if name.endswith("/task-log"):
            request = request | {"path": f"/api2/json/nodes/pve1/tasks/{list(sim.tasks)[-1]}/log"}
        ours = await http.request(
            request["method"], request["path"], headers=request["headers"], content=request["body"]
        )
        if request["method"] == "GET":
            assert essence(ours.json()["data"]) == essence(json.loads(real["body"])["data"]), name
            compared += 1
    assert compared > 70
