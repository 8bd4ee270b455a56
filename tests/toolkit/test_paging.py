"""Long results are paged or cut."""

import os

import pytest
from mcp import Client, StdioServerParameters

from pve_steward.simulator import presets
from tests.harness import COMMAND


@pytest.mark.parametrize("sort", ["id", "-mem_gib"])
async def test_paging_neither_skips_nor_repeats_while_the_cluster_changes(connect, sort):
    sim = presets.sized(3, 130, 0)
    assistant, lasting = await connect(sim), set(sim.guests)
    page = await assistant.call("list_guests", sort=sort, limit=40)
    seen = [row[0] for row in page["rows"]]
    while "next_cursor" in page:
        lasting.discard(seen[-3])
        del sim.guests[seen[-3]]
        sim.add_guest(5000 + len(seen), memory="64")
        sim.guests[seen[-1]].status = "stopped"
        page = await assistant.call("list_guests", cursor=page["next_cursor"])
        seen += [row[0] for row in page["rows"]]
    assert len(seen) == len(set(seen))
    assert lasting <= set(seen)
    assert page["total"] == len(sim.guests)


async def test_a_cursor_serves_only_its_own_question(assistant):
    cursor = (await assistant.call("list_guests", limit=5))["next_cursor"]
    assert (await assistant.error("list_guests", cursor=cursor, type="vm"))["code"] == "bad_cursor"
    assert (await assistant.error("list_snapshots", cursor=cursor))["code"] == "bad_cursor"


async def test_a_result_is_cut_by_whole_entries_and_says_so(assistant, sim):
    sim.guests[200].config |= {f"mp{number}": f"/mnt/{'x' * 400},mp=/m{number}" for number in range(200)}
    answer = await assistant.call("get_guest", guest="dns")
    assert "Too large: config" in answer["warnings"][-1]
    assert answer["config"]["mp0"].endswith("mp=/m0")


async def test_a_cursor_works_in_another_process(https, sim):
    environment = os.environ | (await https(sim)).environment
    server, pages, arguments = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=environment), [], {}
    for _ in range(2):
        async with Client(server) as client:
            page = (await client.call_tool("list_snapshots", {"limit": 1, **arguments})).structured_content
        pages.append(page["rows"])
        arguments = {"cursor": page["next_cursor"]}
    assert pages[0] != pages[1]


async def test_paging_needs_no_state_folder(connect, sim, tmp_path):
    (tmp_path / "state").write_text("not a folder")
    assistant = await connect(sim, access="read")
    first = await assistant.call("list_guests", limit=5)
    second = await assistant.call("list_guests", cursor=first["next_cursor"])
    assert first["rows"][-1][0] < second["rows"][0][0]
