"""Naming guests."""

import pytest

from tests.clock import skip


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
        (["", "web"], [100]),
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


@pytest.mark.parametrize("name", ["VM 300", "CT301", "2031", "2024-01", "400-410"])
async def test_a_name_as_it_is_listed_selects(assistant, sim, name):
    del sim.add_guest(300).config["name"]
    del sim.add_guest(301, kind="lxc").config["hostname"]
    for vmid, each in enumerate(["2031", "2024-01", "400-410"], 302):
        sim.add_guest(vmid, each)
    [vmid] = [row["id"] for row in await assistant.rows("list_guests") if row["name"] == name]
    assert (await assistant.call("get_guest", guest=name))["id"] == vmid
    others = await assistant.rows("list_guests", guests=["300-304", f"-{name}"])
    assert {row["id"] for row in others} == {300, 301, 302, 303, 304} - {vmid}
    await assistant.change("power_guests", guests=[name], action="stop")
    assert [each for each in range(300, 305) if not sim.guests[each].running] == [vmid]


@pytest.mark.parametrize(("name", "as_ids"), [("100", [100]), ("100-101", [100, 101])])
async def test_a_text_that_is_an_id_and_another_guests_name_is_not_guessed(assistant, sim, name, as_ids):
    sim.add_guest(300, name)
    error = await assistant.error("power_guests", guests=[name], action="stop")
    assert (error["code"], error["next"]) == ("ambiguous", f"Write id:{name} or id:300.")
    assert [row["id"] for row in await assistant.rows("list_guests", guests=[f"id:{name}"])] == as_ids
    assert (await assistant.call("get_guest", guest="id:300"))["id"] == 300


async def test_one_guest_is_not_guessed_from_an_id_that_is_also_a_name(assistant, sim):
    sim.add_guest(300, "100")
    sim.add_guest(301, "301")
    assert (await assistant.error("get_guest", guest="100"))["code"] == "ambiguous"
    assert (await assistant.call("get_guest", guest="id:100"))["name"] == "web"
    assert (await assistant.call("get_guest", guest="301"))["id"] == 301


async def test_a_name_of_digits_is_not_guessed_where_a_deleted_guest_may_be_meant(assistant, sim):
    sim.add_guest(300, "2031")
    sim.add_backup(2031, "Backups")
    assert (await assistant.error("list_backups", guests=["2031"]))["code"] == "ambiguous"
    assert len(await assistant.rows("list_backups", guests=["id:2031"])) == 1


async def test_a_name_of_digits_protects(connect, sim):
    sim.add_guest(300, "2031")
    assistant = await connect(sim, target={"protect": {"guests": ["2031"]}})
    assert (await assistant.error("power_guests", guests=["300"], action="stop"))["code"] == "protected"


@pytest.mark.parametrize("target", [{}, {"allow": {"guests": ["db*"]}}])
async def test_a_name_that_a_dead_node_took_with_it_brings_no_other_guest(connect, sim, target):
    sim.add_guest(300, "db3", node="pve3")
    sim.add_guest(301, "db2", node="pve1")
    assistant = await connect(sim, target=target)
    sim.nodes["pve3"].online = False
    assert "pve3" in (await assistant.error("power_guests", guests=["db3"], action="stop"))["message"]
    await skip(300)
    for tool, arguments in (("get_guest", {"guest": "db3"}), ("power_guests", {"guests": ["db3"], "action": "stop"})):
        error = await assistant.error(tool, **arguments)
        assert (error["code"], "pve3 is offline" in error["message"]) == ("node_unreachable", True)
        assert "db2" not in assistant.text
