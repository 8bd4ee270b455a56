"""What the page of a shared server asks for, and who gets it."""

import asyncio

from tests.clock import skip, until
from tests.harness import Person, writes

STOP = {"guests": ["web"], "action": "stop"}
CLIENTS = {
    "ann": {"access": "full", "approver": True},
    "bob": {"approver": True},
    "eve": {"access": "full"},
    "far": {"approver": True, "targets": []},
}


async def test_another_approver_starts_the_job_and_its_caller_gets_it(serve, sim):
    site = await serve(sim, CLIENTS, approval="operator")
    await site.post("ann", "/api/power_guests", **STOP, dry_run=True)
    plan = (await site.post("ann", "/api/power_guests", **STOP)).json()
    assert f"{site.url}/approve " in plan["next"]
    assert "frame-ancestors 'none'" in (await site.http.get("/approve")).headers["content-security-policy"]
    assert [each["plan_id"] for each in (await site.get("bob", "/approvals")).json()["plans"]] == [plan["plan_id"]]

    path = f"/approvals/{plan['plan_id']}"
    for caller, status in [("ann", 404), ("eve", 403), ("far", 404), ("nobody", 401)]:
        assert (await site.post(caller, f"{path}/start")).status_code == status
        assert (await site.get(caller, path)).status_code == status
    assert not writes(sim)

    await site.post("bob", f"{path}/start")
    await until(lambda: writes(sim))
    assert (await site.post("ann", "/api/apply_plan", plan_id=plan["plan_id"])).json()["status"] == "done"
    assert (await site.get("bob", path)).json()["status"] == "done"
    [started] = [entry for entry in site.audit() if entry["event"] == "started"]
    assert (started["caller"], started["approver"]) == ("key:ann", "operator key:bob")


async def test_apply_plan_waits_for_the_approver(serve, sim):
    site = await serve(sim, CLIENTS, approval="operator")
    plan = (await site.post("eve", "/api/power_guests", **STOP, dry_run=True)).json()
    applying = asyncio.create_task(site.post("eve", "/api/apply_plan", plan_id=plan["plan_id"]))
    await until(site.toolbox.gate.waiting_plans)
    await site.post("bob", f"/approvals/{plan['plan_id']}/approve")
    assert (await applying).json()["status"] == "done"


async def test_the_page_can_be_turned_off(serve, sim):
    site = await serve(sim, CLIENTS, approval="operator", approval_page=False)
    assert (await site.get("bob", "/approve")).status_code == 404
    assert "/approve" not in (await site.post("ann", "/api/power_guests", **STOP)).json()["next"]


async def test_a_late_yes_counts_over_http(serve, sim):
    async def slow(context, params):
        await asyncio.sleep(20)
        return await Person(True)(context, params)

    assistant = await (await serve(sim, CLIENTS, approval="auto")).mcp("eve", "legacy", slow)
    assert (await assistant.call("power_guests", **STOP, wait_seconds=0.2))["status"] == "needs_confirmation"
    await skip(20)
    await until(lambda: writes(sim))
