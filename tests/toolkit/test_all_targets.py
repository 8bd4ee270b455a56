"""One server, several clusters."""

import time

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from tests.harness import writes


@pytest.fixture
def sims():
    sims = {"home": presets.build("healthy"), "work": presets.build("healthy", version=8)}
    sims["work"].add_guest(300, "payroll")
    return sims


async def test_lists_span_all_clusters_and_page_through_them(connect, sims):
    assistant = await connect(sims)
    page, seen = {"next_cursor": None}, []
    while "next_cursor" in page:
        page = await assistant.read("list_guests", limit=5, sort="name", cursor=page["next_cursor"])
        seen += [(row["cluster"], row["id"]) for row in page["rows"]]
    assert sorted(seen) == sorted((name, vmid) for name, sim in sims.items() for vmid in sim.guests)


async def test_a_target_keeps_a_list_to_one_cluster(connect, sims):
    rows = await (await connect(sims)).rows("list_guests", target="Work", fields=["name"])
    assert {row["cluster"] for row in rows} == {"work"} and not sims["home"].requests


async def test_a_selector_need_match_on_one_cluster_only(connect, sims):
    page = await (await connect(sims)).read("list_guests", guests=["payroll"], fields=["id"])
    assert page["rows"] == [{"cluster": "work", "id": 300}] and "warnings" not in page


async def test_a_selector_may_name_guests_of_different_clusters(connect, sims):
    sims["home"].add_guest(400, "games")
    page = await (await connect(sims)).read("list_guests", guests=["payroll", "games", "web"], fields=["name"])
    assert sorted((row["cluster"], row["name"]) for row in page["rows"]) == [
        ("home", "games"),
        ("home", "web"),
        ("work", "payroll"),
        ("work", "web"),
    ]


async def test_an_exclusion_that_one_cluster_lacks_does_not_hide_that_cluster(connect, sims):
    rows = await (await connect(sims)).rows("list_guests", guests=["*", "-payroll"])
    assert len(rows) == 2 * len(sims["home"].guests)


async def test_a_term_that_no_cluster_has_is_an_error(connect, sims):
    error = await (await connect(sims)).error("list_guests", guests=["*", "-payrol"])
    assert error["code"] == "not_found" and "Did you mean payroll?" in error["message"]


async def test_a_silent_cluster_is_given_up_long_before_its_timeout_but_a_slow_one_is_not(connect, sims):
    sims["home"].faults.append(Fault(hang=True))
    sims["work"].faults.append(Fault(path="/cluster/resources", delay=10))
    started = time.monotonic()
    page = await (await connect(sims, target={"home": {"timeout": 3600}})).read("list_guests")
    assert {row["cluster"] for row in page["rows"]} == {"work"} and page["warnings"][0].startswith("home is left out")
    assert time.monotonic() - started < 20


@pytest.mark.parametrize("fault", [{"drop": "connect"}, {"status": 401}, {"html": True}, {"hang": True}], ids=str)
async def test_a_dead_cluster_costs_a_warning(connect, sims, fault):
    sims["home"].faults.append(Fault(**fault))
    assistant = await connect(sims, target={"home": {"timeout": 0.2}})
    page = await assistant.read("list_guests")
    assert {row["cluster"] for row in page["rows"]} == {"work"}
    [warning] = page["warnings"]
    assert warning.startswith("home is left out")
    assert list((await assistant.call("describe_cluster"))["clusters"]) == ["work"]


async def test_a_guest_is_not_called_absent_while_a_cluster_is_dead(connect, sims):
    sims["work"].faults.append(Fault(drop="connect"))
    error = await (await connect(sims)).error("get_guest", guest="payroll")
    assert error["code"] == "unreachable" and "work:" in error["message"]


async def test_a_read_of_one_object_takes_a_unique_match(connect, sims):
    assistant = await connect(sims)
    assert (await assistant.call("get_guest", guest="payroll"))["target"] == "work"
    error = await assistant.error("get_guest", guest="web")
    assert error["code"] == "ambiguous" and "home, work" in error["message"]
    assert (await assistant.error("get_guest", guest="nothing"))["code"] == "not_found"


async def test_a_change_needs_a_target_and_its_phrase_names_it(connect, sims):
    assistant = await connect(sims)
    assert "target" in (await assistant.error("power_guests", guests=["payroll"], action="stop"))["message"]
    plan = await assistant.call("power_guests", guests=["web"], action="stop", target="work")
    assert plan["confirm"].endswith("on cluster work")
    await assistant.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert sims["work"].guests[100].status == "stopped" and not writes(sims["home"])


async def test_each_target_has_its_own_credentials_access_and_scope(connect, sims):
    sims["work"].add_token("other@pve!t", "other-secret")
    work = {"token_id": "other@pve!t", "token_secret": "other-secret", "access": "read", "allow": {"guests": "300"}}
    assistant = await connect(sims, target={"work": work})
    assert [row["id"] for row in await assistant.rows("list_guests") if row["cluster"] == "work"] == [300]
    error = await assistant.error("power_guests", guests=["payroll"], action="stop", target="work")
    assert error["code"] == "access_denied" and not writes(sims["work"])
    await assistant.change("power_guests", guests=["web"], action="stop", target="home")
    assert {name: {request.user for request in sim.requests} for name, sim in sims.items()} == {
        "home": {presets.TOKEN_ID},
        "work": {"other@pve!t"},
    }


async def test_target_appears_only_with_several_clusters(connect, sims):
    one, several = await connect(sims["home"]), await connect(sims)
    assert not [name for name, tool in one.tools.items() if "target" in tool.input_schema["properties"]]
    assert several.tools["list_guests"].input_schema["properties"]["target"]["enum"] == ["home", "work"]
