"""Naming guests."""

import pytest


@pytest.mark.parametrize(
    ("selectors", "ids"),
    [
        (["WEB", 200], [100, 200]),
        ("web, dns", [100, 200]),
        ('["web","dns"]', [100, 200]),
        (["100-102", "-db"], [100, 102]),
        (["100 - 102"], [100, 101, 102]),
        (["w?b", "wi*"], [100, 105, 201]),
        (["tag: web", "-node:PVE2", "-node:pve3", "-101-9000"], [100]),
        ([], []),
        ([""], []),
    ],
)
async def test_selectors_as_people_type_them(assistant, selectors, ids):
    assert [row["id"] for row in await assistant.rows("list_guests", guests=selectors)] == ids


@pytest.mark.parametrize(
    ("selectors", "says"),
    [
        (["wbe"], "Did you mean web"),
        (["*", "-wbe"], "Did you mean web"),
        (["*", "-tag:prd"], "Did you mean prod"),
        (["pool:producton"], "Did you mean production"),
        (["node:pve9"], "Did you mean pve"),
        (["-web"], "only excludes"),
        (["colour:red"], "is not a selector"),
        (["110-100"], "is not a selector"),
    ],
)
async def test_a_selector_that_names_nothing_is_an_error(assistant, selectors, says):
    assert says in (await assistant.error("power_guests", guests=selectors, action="stop"))["message"]


async def test_an_ambiguous_name_lists_the_candidates(assistant, sim):
    sim.add_guest(300, "web", node="pve3")
    error = await assistant.error("power_guests", guests=["web"], action="stop")
    assert error["code"] == "ambiguous"
    assert "100 on pve1, 300 on pve3" in error["message"]
