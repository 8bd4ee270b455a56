"""A new warning makes a plan stale, but a new remark on what it skips does not."""

from tests.harness import writes


async def test_a_warning_that_begins_like_a_remark_still_stops_the_plan(assistant, sim):
    sim.guests[100].config["name"] = "Skipped"
    await assistant.change("create_snapshot", guests=["100"], name="before")
    await assistant.change("power_guests", guests=["100"], action="stop")
    plan = await assistant.call("rollback_snapshot", guest="100", name="before", start=True)
    await assistant.change("power_guests", guests=["100"], action="start")
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert error["code"] == "plan_stale"
    assert "Skipped (100) is hard-stopped" in error["message"]
    assert not [request for request in writes(sim) if request.endswith("/rollback")]
