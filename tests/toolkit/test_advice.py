"""Advice never sends a caller to a call that it is refused, without saying so."""

import pytest

from pve_steward.simulator.faults import Fault

pytestmark = pytest.mark.anyio

CLOUD_VM = {"name": "fresh", "image": "local:import/cloud.qcow2"}


@pytest.fixture(autouse=True)
def cloud_image(sim):
    sim.storages["local"].content.append("import")
    sim.add_volume(CLOUD_VM["image"])


@pytest.mark.parametrize("access", ["operate", "full"])
async def test_a_later_login_is_advised_only_where_it_is_allowed(connect, sim, access):
    assistant = await connect(sim, access=access)
    [advice] = [each for each in (await assistant.change("create_guest", **CLOUD_VM))["warnings"] if "log in" in each]
    followed = await assistant.attempt("configure_guest", guest="fresh", password="a long passphrase")
    assert ("configure_guest" in advice) == ("error" not in followed) == (access == "full")


@pytest.mark.parametrize(
    ("settings", "is_refused"), [({"access": "operate"}, True), ({"tools": ["-delete_guests"]}, True), ({}, False)]
)
async def test_an_error_that_names_a_refused_tool_says_so(connect, sim, settings, is_refused):
    assistant = await connect(sim, **settings)
    sim.faults.append(Fault(path="*/resize", status=500, message="no space left"))
    message = (await assistant.attempt("create_guest", **CLOUD_VM))["error"]["message"]
    assert "remove it with delete_guests" in message
    assert message.endswith("(Not enabled for you: delete_guests.)") == is_refused


async def test_a_findings_next_step_says_so_too(connect, sim):
    assistant = await connect(sim, access="read")
    sim.guests[100].status, sim.guests[100].config["cores"] = "stopped", 999
    await assistant.call("check_health", guest="web")
    assert "(Not enabled for you: configure_guest, migrate_guests.)" in assistant.text
