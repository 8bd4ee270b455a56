"""Where a node's free memory decides something, ZFS's cache counts as free."""

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.state.nodes import GIB


@pytest.fixture(params=[110, 0], ids=["with a cache", "without"])
def sim(request):
    sim = presets.build("healthy")
    for node in sim.nodes.values():
        vars(node).update(idle_memory=127 * GIB, zfs_cache=request.param * GIB)
    return sim


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("create_guest", {"name": "fresh", "image": "genericcloud", "memory": "32G"}),
        ("migrate_guests", {"guests": ["db"]}),
    ],
)
async def test_a_node_that_is_full_of_cache_has_room(assistant, sim, tool, arguments):
    answer = await assistant.attempt(tool, **arguments)
    if sim.nodes["pve1"].zfs_cache:
        assert answer["status"] == "done"
    else:
        assert "no room" in answer["error"]["message"]


async def test_the_clusters_page_names_the_cache_beside_the_used_memory(assistant, sim):
    node = (await assistant.read("describe_cluster"))["nodes"][0]
    assert node["mem_pct"] > 95
    assert node.get("of_which_zfs_cache_pct") == (86 if sim.nodes["pve1"].zfs_cache else None)
