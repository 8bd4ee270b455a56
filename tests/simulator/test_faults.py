import httpx2
import pytest

from pve_steward.simulator import Fault, Simulator
from tests.simulator.client import Client, Refusal

STOP = "/nodes/pve1/qemu/100/status/stop"


@pytest.fixture
def sim():
    sim = Simulator()
    for node in ("pve1", "pve2", "pve3"):
        sim.add_guest(node=node)
    return sim


@pytest.mark.parametrize(
    ("fault", "error", "acted"),
    [
        (Fault(drop="connect"), httpx2.ConnectError, False),
        (Fault(drop="before"), httpx2.RemoteProtocolError, False),
        (Fault(drop="after"), httpx2.RemoteProtocolError, True),
        (Fault(status=596), Refusal, False),
        (Fault(status=596, after_acting=True), Refusal, True),
        (Fault(html=True), Refusal, False),
        (Fault(hang=True), httpx2.ReadTimeout, False),
        (Fault(hang=True, after_acting=True), httpx2.ReadTimeout, True),
    ],
)
async def test_the_record_tells_whether_a_failed_request_acted(sim, fault, error, acted):
    api = Client(sim)
    api.http.timeout = 0.05
    sim.faults.append(fault)
    with pytest.raises(error):
        await api("POST", STOP)
    assert sim.guests[100].running is not acted
    assert any(request.acted for request in sim.requests) is acted


async def test_a_failed_task_changes_nothing_and_releases_its_lock(sim):
    api = Client(sim)
    sim.faults.append(Fault(path="*/snapshot", task_error="out of space", task_log=["pool is full"], times=1))
    task = await api.task("POST", "/nodes/pve1/qemu/100/snapshot", snapname="one")
    assert task.log == ["pool is full", "TASK ERROR: out of space"]
    assert not sim.guests[100].snapshots
    assert await api.verdict("POST", "/nodes/pve1/qemu/100/snapshot", snapname="one") == "OK"


async def test_warnings_are_success(sim):
    sim.faults.append(Fault(task_warnings=["no efidisk"]))
    assert await Client(sim).verdict("POST", STOP) == "WARNINGS: 1"
    assert not sim.guests[100].running


async def test_a_dead_nodes_guests_seem_to_run_for_five_minutes(sim):
    api = Client(sim)
    sim.nodes["pve2"].online = False
    with pytest.raises(Refusal, match="595"):
        await api("GET", "/nodes/pve2/qemu")
    assert (await api("GET", "/cluster/resources", type="vm"))[1]["status"] == "running"
    sim.advance(301)
    row = (await api("GET", "/cluster/resources", type="vm"))[1]
    assert row["status"] == "unknown" and "name" not in row


async def test_statistics_lag(sim):
    api = Client(sim)
    sim.stats_lag = 10
    await api("POST", STOP)
    await api("POST", "/nodes/pve1/qemu", vmid=200)
    assert [row["status"] for row in await api("GET", "/cluster/resources", type="vm")][::3] == ["running", "unknown"]
    sim.advance(10)
    assert [row["status"] for row in await api("GET", "/cluster/resources", type="vm")][::3] == ["stopped", "stopped"]


async def test_reused_answers_end_with_a_write(sim):
    api = Client(sim)
    sim.reuse_answers = True
    await api("GET", "/cluster/resources", type="vm")
    await api("POST", STOP)
    assert (await api("GET", "/cluster/resources", type="vm"))[0]["status"] == "stopped"


async def test_no_quorum(sim):
    sim.nodes["pve2"].online = sim.nodes["pve3"].online = False
    with pytest.raises(Refusal, match="no quorum"):
        await Client(sim)("POST", "/nodes/pve1/qemu", vmid=200)


async def test_what_is_not_simulated_says_so(sim):
    with pytest.raises(Refusal, match="501 not simulated"):
        await Client(sim)("POST", "/nodes/pve1/qemu/100/vncproxy")
    assert sim.unsimulated == ["POST /nodes/pve1/qemu/100/vncproxy"]
