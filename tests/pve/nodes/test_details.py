"""get_node."""

import pytest

from pve_steward.simulator import Simulator, presets
from tests.harness import writes


@pytest.mark.parametrize("version", [8, 9])
async def test_every_section_of_a_node_is_read_whatever_its_case(connect, version):
    assistant = await connect(presets.build("demo", version=version))
    sections = assistant.tools["get_node"].input_schema["properties"]["include"]["items"]["enum"]
    answer = await assistant.read("get_node", node="PVE2", include=sections)
    assert set(answer) == set(sections)
    assert answer["updates"][0]["count"] == 3
    assert "vmbr0" in [row["name"] for row in answer["network"]]


async def test_zfs_cache_is_named_beside_the_used_memory(assistant, sim):
    vars(sim.nodes["pve3"]).update(idle_memory=112 * 2**30, zfs_cache=96 * 2**30)
    status = (await assistant.read("get_node"))["status"]
    assert [row["of_which_zfs_cache_pct"] for row in status] == [None, None, 75]


async def test_a_busy_node_shows_its_sampled_load_on_the_first_call(assistant, sim):
    vars(sim.nodes["pve1"]).update(idle_cpu=1, iowait=0.3)
    [row] = (await assistant.read("get_node", node="pve1"))["status"]
    assert (row["cpu_pct"], row["iowait_pct"]) == (100, 30)


async def test_an_nvme_beyond_its_rated_life_is_worn(assistant, sim):
    sim.nodes["pve1"].disks[0].life_left = -27
    answer = await assistant.read("get_node", node="pve1", include=["disks"])
    assert answer["disks"][0]["life_left_pct"] == -27
    assert "is worn" in answer["warnings"][0]


async def test_a_node_with_a_capital_is_found_as_typed(connect):
    sim = Simulator()
    sim.add_token(presets.TOKEN_ID, presets.TOKEN_SECRET)
    sim.add_guest(100, "web", node="Pve1")
    assistant = await connect(sim)
    assert (await assistant.read("get_node", node="pve1"))["status"][0]["node"] == "Pve1"
    assert await assistant.rows("read_api", path="/nodes/pve1/qemu")
    await assistant.change("power_guests", guests=["node:pve1"], action="stop")
    assert writes(sim) == ["POST /nodes/Pve1/qemu/100/status/stop"]
