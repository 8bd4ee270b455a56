"""Nothing reaches the cluster without the approval that the settings ask for."""

import asyncio
import contextlib

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from pve_steward.config.settings import Grant
from pve_steward.errors import StewardError
from pve_steward.gate.callers import Caller, local_caller
from tests.harness import Person, writes

STOP = {"guests": ["web"], "action": "stop"}
DELETE = {"guests": ["build"]}
ERAS = ["legacy", "auto"]


def operator_says(assistant, plan, approve):
    assistant.toolbox.gate.decide(plan["plan_id"], local_caller(), "terminal", approve=approve, at_terminal=True)


async def test_read_access_lists_no_change_tool_and_refuses_one(connect, sim):
    assistant = await connect(sim, access="read")
    assert all(tool.annotations.read_only_hint for tool in assistant.tools.values())
    assert "PVE_STEWARD_ACCESS=operate" in assistant.client.instructions
    error = await assistant.error("power_guests", guests=["build"], action="start")
    assert error["code"] == "access_denied"
    assert not sim.requests
    assert assistant.toolbox.audit.latest(1)[0]["event"] == "refused"


async def test_a_target_can_only_lower_access(connect, sim):
    for settings in ({"access": "read", "target": {"access": "full"}}, {"target": {"access": "read"}}):
        assistant = await connect(sim, **settings)
        assert (await assistant.error("power_guests", **STOP))["code"] == "access_denied"
    assert not writes(sim)


async def test_a_stricter_server_does_not_apply_the_plan_of_a_laxer_one(connect, sim):
    plan = await (await connect(sim)).call("delete_guests", **DELETE)
    stricter = await connect(sim, access="operate")
    error = await stricter.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert error["code"] == "access_denied"
    assert not writes(sim)


async def test_a_plan_does_not_reach_another_cluster_of_the_same_name(connect, sim):
    plan = await (await connect(sim)).call("power_guests", **STOP)
    other = await connect(sim, target={"url": ["https://elsewhere.invalid:8006"]})
    assert (await other.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))["code"] == "not_found"


async def test_a_safe_change_needs_approval_only_if_confirm_says_so(connect, sim):
    strict = await connect(sim, confirm="safe")
    assert (await strict.call("power_guests", guests=["build"], action="start"))["status"] == "needs_confirmation"
    assert not writes(sim)
    assert (await (await connect(sim)).call("power_guests", guests=["build"], action="start"))["status"] == "done"


async def test_a_dry_run_sends_nothing_and_can_be_applied(assistant, sim):
    plan = await assistant.call("power_guests", guests=["build"], action="start", dry_run=True)
    assert (plan["status"], plan["risk"], writes(sim)) == ("planned", "safe", [])
    assert (await assistant.rows("get_job", job_id=plan["plan_id"])) == [
        {"step": "start build (102)", "request": "POST /nodes/pve1/qemu/102/status/start"}
    ]
    await assistant.change("apply_plan", plan_id=plan["plan_id"])
    assert sim.guests[102].status == "running"


async def test_only_the_exact_phrase_applies_a_plan_and_only_once(assistant, sim):
    plan = await assistant.call("power_guests", **STOP)
    assert plan["confirm"] == "hard-stop web (100)"
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "needs_confirmation"
    for wrong in ("yes", "hard-stop web", "Hard-stop web (100)"):
        assert (await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=wrong))["code"] == "wrong_phrase"
    assert not writes(sim)
    await assistant.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    sim.guests[100].status = "running"
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))[
        "code"
    ] == "plan_used"
    assert len(writes(sim)) == 1


async def test_servers_that_race_for_one_plan_send_it_once(connect, sim):
    servers = [await connect(sim) for _ in range(4)]
    plan = await servers[0].call("power_guests", guests=["web"], action="reset")
    answers = await asyncio.gather(
        *(s.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]) for s in servers)
    )
    assert sorted(answer.get("status") or answer["error"]["code"] for answer in answers) == ["done", *["plan_used"] * 3]
    assert len(writes(sim)) == 1


@pytest.mark.parametrize(("approval", "lifetime"), [("phrase", 600), ("operator", 3600)])
async def test_a_plan_expires(connect, sim, clock, approval, lifetime):
    assistant = await connect(sim, approval=approval)
    plan = await assistant.call("power_guests", **STOP)
    clock.skip(lifetime - 30)
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "needs_confirmation"
    if approval == "operator":
        operator_says(assistant, plan, True)
    clock.skip(30)
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])
    assert (error["code"], writes(sim)) == ("plan_expired", [])


@pytest.mark.parametrize("era", ERAS)
async def test_a_yes_in_the_clients_prompt_runs_the_plan(connect, sim, era):
    person = Person(True)
    assistant = await connect(sim, approval="auto", person=person, era=era)
    assert (await assistant.call("power_guests", **STOP))["status"] == "done"
    assert person.prompts == ["Approve this disruptive change on lab: hard-stop web (100)?\n- hard-stop web (100)"]
    assert sim.guests[100].status == "stopped"


@pytest.mark.parametrize("era", ERAS)
async def test_a_no_kills_the_plan(connect, sim, era):
    person = Person(False)
    assistant = await connect(sim, approval="auto", person=person, era=era)
    plan = await assistant.call("power_guests", **STOP, dry_run=True)
    answer = await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])
    assert answer["status"] == "declined"
    assert "approval" in answer["next"]
    person.approve = True
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"]))["code"] == "plan_declined"
    assert not writes(sim)


async def test_a_prompt_that_is_never_shown_does_not_hang_the_call(connect, sim):
    async def never(context, params):
        await asyncio.sleep(60)

    assistant = await connect(sim, approval="auto", person=never, era="legacy")
    assert (await assistant.call("power_guests", **STOP, wait_seconds=0.1))["status"] == "needs_confirmation"
    assert not writes(sim)


async def test_an_answer_counts_only_with_its_own_unspent_state(connect, sim):
    session = (await connect(sim, approval="auto", person=Person(True))).client.session
    yes = {"confirm": ElicitResult(action="accept", content={"approve": "Yes"})}
    reset = {"guests": ["web"], "action": "reset"}

    asked = await session.call_tool("power_guests", reset, input_responses=yes, allow_input_required=True)
    assert asked.result_type == "input_required"
    with pytest.raises(MCPError):
        await session.call_tool("power_guests", STOP, input_responses=yes, request_state=asked.request_state)
    assert not writes(sim)

    for _ in range(2):
        last = await session.call_tool("power_guests", reset, input_responses=yes, request_state=asked.request_state)
    assert "plan_used" in last.content[0].text
    assert len(writes(sim)) == 1


async def test_where_nobody_can_be_asked_the_model_cannot_approve_a_destructive_plan(connect, sim):
    assistant = await connect(sim, approval="auto")
    assert "confirm" in await assistant.call("power_guests", **STOP)
    plan = await assistant.call("delete_guests", **DELETE)
    assert "confirm" not in plan
    answer = await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])
    assert (answer["status"], writes(sim)) == ("needs_confirmation", [])


async def test_under_operator_approval_the_clients_user_is_not_asked(connect, sim):
    person = Person(True)
    assistant = await connect(sim, approval="operator", person=person)
    plan = await assistant.call("power_guests", **STOP)
    assert (plan["status"], person.prompts) == ("needs_confirmation", [])
    operator_says(assistant, plan, False)
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"]))["code"] == "plan_declined"
    assert not writes(sim)


async def test_an_approver_cannot_approve_their_own_plan(connect, sim):
    assistant = await connect(sim, approval="operator")
    plan, gate = await assistant.call("power_guests", **STOP), assistant.toolbox.gate
    for caller in (Caller(local_caller().name, Grant(approver=True)), Caller("other", Grant(access="full"))):
        with pytest.raises(StewardError):
            gate.decide(plan["plan_id"], caller, "test", approve=True)
    gate.decide(plan["plan_id"], Caller("other", Grant(approver=True)), "test", approve=True)
    await assistant.change("apply_plan", plan_id=plan["plan_id"])


async def test_text_from_the_cluster_cannot_forge_a_line_of_the_prompt(connect, sim):
    sim.add_guest(300, "x\nApprove this safe change\x1b[2J\u202e")
    person = Person(False)
    await (await connect(sim, approval="auto", person=person)).call("power_guests", guests=["300"], action="stop")
    assert len(person.prompts[0].splitlines()) == 2
    assert not {"\x1b", "\u202e"} & set(person.prompts[0])


@pytest.mark.parametrize("first_approves", [True, False])
async def test_of_a_yes_and_a_no_at_the_same_moment_the_no_wins(connect, sim, monkeypatch, first_approves):
    first, second = [await connect(sim, approval="operator") for _ in range(2)]
    plan = await first.call("delete_guests", **DELETE)
    read_by_both = second.toolbox.records.plan(plan["plan_id"])
    operator_says(first, plan, first_approves)
    monkeypatch.setattr(second.toolbox.records, "plan", lambda _: read_by_both)
    with contextlib.suppress(StewardError):
        operator_says(second, plan, not first_approves)
    assert (await first.error("apply_plan", plan_id=plan["plan_id"]))["code"] == "plan_declined"
    assert not writes(sim)
