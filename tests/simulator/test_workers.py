"""A node's three workers, as the recordings and Proxmox's source have them."""

import asyncio
import time

import pytest

from pve_steward.simulator import presets
from tests.clock import skip
from tests.simulator.client import Client, Refusal

NAS = "/nodes/pve3/storage/TrueNas_NVMe"


@pytest.fixture
def sim():
    return presets.build("healthy")


@pytest.fixture
def client(sim):
    client = Client(sim)
    client.http.timeout = None
    return client


async def test_silent_agents_are_served_three_at_a_time_while_other_calls_pass(sim, client):
    sim.guests[100].agent_silent = True
    began = time.monotonic()
    pings = asyncio.gather(
        *(client("POST", "/nodes/pve1/qemu/100/agent/ping") for _ in range(6)), return_exceptions=True
    )
    await asyncio.sleep(1)
    await client("GET", "/version")
    await client("GET", "/nodes/pve2/qemu")
    assert time.monotonic() - began < 1.1
    await pings
    assert (round(time.monotonic() - began), sim.workers.peak["pve1"]) == (6, 3)


async def test_a_hung_storage_keeps_its_workers_after_the_596_until_it_returns(sim, client):
    sim.hung_storages.add(("pve3", "TrueNas_NVMe"))
    assert await client("GET", f"{NAS}/rrddata", timeframe="hour")
    assert await client("GET", "/nodes/pve3/storage/local/content")
    began = time.monotonic()
    for path in (f"{NAS}/content", "/nodes/pve3/storage/local/status", "/nodes/pve3/storage", "/nodes/pve3/lxc"):
        with pytest.raises(Refusal, match="596 Connection timed out"):
            await client("GET", path)
    assert (round(time.monotonic() - began), sim.workers.held("pve3")) == (120, 3)
    sim.hung_storages.clear()
    assert await client("GET", f"{NAS}/content")


async def test_a_hung_storage_freezes_its_nodes_statistics_until_they_expire(sim, client):
    sim.hung_storages.add(("pve3", "TrueNas_NVMe"))
    before = (await client("GET", "/nodes"))[2]
    await skip(120)
    assert (await client("GET", "/nodes"))[2] == before
    await skip(200)
    assert (await client("GET", "/nodes"))[2]["status"] == "unknown"


async def test_a_node_that_is_cut_off_takes_the_others_for_offline(sim, client):
    sim.cut_off.add("pve1")
    cluster, *nodes = await client("GET", "/cluster/status")
    assert (cluster["quorate"], [node["online"] for node in nodes]) == (0, [1, 0, 0])
