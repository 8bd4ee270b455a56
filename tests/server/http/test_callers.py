"""Keys, addresses, and what belongs to one caller."""

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from tests.harness import Person, writes
from tests.server.http.site import bearer, key_of

FULL = {"access": "full"}
TEAM = {"ann": FULL, "bob": FULL}
STOP_WEB = {"guests": ["web"], "action": "stop"}


@pytest.mark.parametrize("era", ["auto", "legacy"])
async def test_a_confirmed_change_runs_in_either_era_and_the_trail_names_the_caller(serve, sim, era):
    site, person = await serve(sim, TEAM, approval="auto"), Person(True)
    ann = await site.mcp("ann", era, person)
    assert (await ann.call("power_guests", **STOP_WEB))["status"] == "done"
    assert (sim.guests[100].status, len(person.prompts)) == ("stopped", 1)
    assert {entry["caller"] for entry in site.audit()} == {"key:ann"}


async def test_nothing_but_the_probes_is_served_without_a_valid_key(serve, sim):
    site = await serve(sim, TEAM)
    wrong = [{}, bearer(key_of("eve")), bearer(key_of("ann")[:-1]), {"Authorization": key_of("ann")}, bearer("a.b.c")]
    for path in ("/mcp", "/api/list_guests", "/metrics", "/openapi.json", "/approvals", "/"):
        for headers in wrong:
            answer = await site.http.post(path, json={}, headers=headers)
            assert (answer.status_code, answer.json()["error"]["code"]) == (401, "unauthenticated")
            assert answer.headers["www-authenticate"].startswith("Bearer")
    assert not sim.requests
    assert [(await site.http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]


async def test_host_and_origin_are_checked_on_every_route(serve, sim):
    allowed = {"allowed_hosts": ["Steward.example:443"], "allowed_origins": ["https://chat.example/"]}
    site = await serve(sim, TEAM, http=allowed)

    async def status(path, **headers):
        return (await site.http.post(path, json={}, headers=bearer(key_of("ann")) | headers)).status_code

    for path in ("/mcp", "/api/list_guests", "/metrics"):
        assert await status(path, host="other.example") == 421
        assert await status(path, host="[") == 421
        assert await status(path, origin="https://other.example") == 403
        assert await status(path, origin="null") == 403
    assert await status("/api/list_guests", host="steward.example", origin="https://chat.example") == 200
    assert await status("/api/list_guests", origin=site.url) == 200
    preflight = {"origin": "https://chat.example", "access-control-request-method": "POST"}
    answer = await site.http.options("/mcp", headers=preflight)
    assert answer.headers["access-control-allow-origin"] == "https://chat.example"


async def test_plans_jobs_and_cursors_belong_to_one_caller(serve, sim):
    site = await serve(sim, TEAM)
    ann, bob = await site.mcp("ann"), await site.mcp("bob")
    plan = await ann.call("power_guests", **STOP_WEB)
    confirmed = {"plan_id": plan["plan_id"], "confirm": plan["confirm"]}
    assert (await bob.error("apply_plan", **confirmed))["code"] == "not_found"
    assert (await bob.error("get_job", job_id=plan["plan_id"]))["code"] == "not_found"
    assert not writes(sim)

    job_id = (await site.post("ann", "/api/apply_plan", **confirmed)).json()["job_id"]
    assert job_id in [row["job_id"] for row in await ann.rows("list_jobs")]
    assert job_id not in [row["job_id"] for row in await bob.rows("list_jobs")]
    assert (await bob.error("get_job", job_id=job_id))["code"] == "not_found"
    assert (await bob.error("control_job", job_id=job_id, action="undo"))["code"] == "not_found"

    cursor = (await ann.call("list_guests", limit=1))["next_cursor"]
    assert (await bob.error("list_guests", cursor=cursor))["code"] == "bad_cursor"


async def test_an_older_session_answers_only_to_the_caller_who_opened_it(serve, sim):
    site = await serve(sim, TEAM)

    async def send(caller, method, params, **headers):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        accept = {"accept": "application/json, text/event-stream"}
        return await site.http.post("/mcp", json=message, headers=bearer(key_of(caller)) | accept | headers)

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    session = {"mcp-session-id": (await send("ann", "initialize", hello)).headers["mcp-session-id"]}
    assert (await send("bob", "ping", {}, **session)).status_code == 404
    assert (await site.http.delete("/mcp", headers=bearer(key_of("bob")) | session)).status_code == 404
    assert (await send("ann", "ping", {}, **session)).status_code == 200


async def test_sealed_state_answers_only_for_the_caller_who_was_asked(serve, sim):
    site = await serve(sim, TEAM, approval="auto")
    ann, bob = [(await site.mcp(name, person=Person(True))).client.session for name in TEAM]
    asked = await ann.call_tool("power_guests", STOP_WEB, allow_input_required=True)
    yes = {
        "request_state": asked.request_state,
        "input_responses": {"confirm": ElicitResult(action="accept", content={"approve": "Yes"})},
    }
    with pytest.raises(MCPError, match="requestState"):
        await bob.call_tool("power_guests", STOP_WEB, **yes)
    assert not writes(sim)
    await ann.call_tool("power_guests", STOP_WEB, **yes)
    assert sim.guests[100].status == "stopped"


async def test_a_clients_key_in_the_clusters_text_is_masked(serve, sim):
    sim.guests[100].config["description"] = f"use {key_of('bob')} here"
    answer = await (await serve(sim, TEAM)).post("ann", "/api/get_guest", guest="web")
    assert "use ********** here" in answer.text


async def test_an_approver_sees_every_step_and_lets_another_callers_plan_run(serve, sim):
    site = await serve(
        sim, {"ann": FULL | {"approver": True}, "bob": FULL, "boss": {"approver": True}}, approval="operator"
    )
    running = [guest for guest in sim.guests.values() if guest.status == "running" and guest.vmid > 199]
    plan = await site.post("ann", "/api/power_guests", guests=[guest.vmid for guest in running], action="stop")
    plan_id = plan.json()["plan_id"]
    [shown] = (await site.get("boss", "/approvals")).json()["plans"]
    assert (shown["plan_id"], shown["caller"]) == (plan_id, "key:ann")
    assert len(shown["steps"]) == len(running) > 10

    assert (await site.get("ann", "/approvals")).json() == {"plans": []}
    assert (await site.get("bob", "/approvals")).status_code == 403
    assert (await site.post("ann", f"/approvals/{plan_id}/approve")).status_code == 404
    assert (await site.post("bob", f"/approvals/{plan_id}/approve")).status_code == 403
    assert (await site.post("ann", "/api/apply_plan", plan_id=plan_id, wait_seconds=0)).status_code == 202
    assert not writes(sim)

    assert (await site.post("boss", f"/approvals/{plan_id}/approve")).json()["state"] == "approved"
    assert (await site.post("ann", "/api/apply_plan", plan_id=plan_id)).json()["status"] == "done"
    assert {guest.status for guest in running} == {"stopped"}
    assert "operator key:boss" in [entry.get("approver") for entry in site.audit()]


async def test_a_declined_plan_is_dead_and_an_approver_keeps_to_its_targets(serve, sim):
    clients = {"ann": FULL, "boss": {"approver": True}, "away": {"approver": True, "targets": []}}
    site = await serve(sim, clients, approval="operator")
    plan_id = (await site.post("ann", "/api/power_guests", **STOP_WEB)).json()["plan_id"]
    assert (await site.get("away", "/approvals")).json() == {"plans": []}
    assert (await site.post("away", f"/approvals/{plan_id}/approve")).status_code == 404
    assert (await site.post("boss", f"/approvals/{plan_id}/decline")).json()["state"] == "declined"
    assert (await site.post("ann", "/api/apply_plan", plan_id=plan_id)).status_code == 410
    assert not writes(sim)


@pytest.mark.parametrize("era", ["auto", "legacy"])
async def test_the_instructions_follow_each_callers_access(serve, sim, era):
    site = await serve(sim, {"ann": FULL, "guest": {}})
    ann, guest = [(await site.mcp(name, era)).client.instructions for name in ("ann", "guest")]
    assert "apply_plan" in ann and "read-only" not in ann
    assert "read-only" in guest and "apply_plan" not in guest and "PVE_STEWARD_ACCESS" not in guest
