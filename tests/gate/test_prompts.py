"""The host's prompt: what counts as a yes, and for how long."""

import asyncio

import pytest
from mcp_types import ElicitResult

from pve_steward.gate.callers import local_caller
from tests.clock import skip, until
from tests.harness import Person, writes

STOP = {"guests": ["web"], "action": "stop"}
ERAS = ["legacy", "auto"]


class SlowPerson(Person):
    """Takes this long over each prompt in turn."""

    def __init__(self, approve, *seconds):
        super().__init__(approve)
        self.seconds = iter(seconds)
        self.open = 0

    async def __call__(self, context, params):
        self.open += 1
        try:
            await asyncio.sleep(next(self.seconds))
        finally:
            self.open -= 1
        return await super().__call__(context, params)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("content", [None, {}, {"approve": 1}, {"approve": ""}, {"approve": ["Yes"]}])
async def test_only_the_choice_yes_approves(connect, sim, era, content):
    forms = []

    async def host(context, params):
        forms.append(params.requested_schema["properties"]["approve"])
        return ElicitResult(action="accept", content=content)

    plan = await (await connect(sim, approval="auto", person=host, era=era)).call("power_guests", **STOP)
    assert (plan["status"], plan.get("confirm"), writes(sim)) == ("needs_confirmation", None, [])
    assert forms[0]["enum"] == ["No", "Yes"] and "default" not in forms[0]


@pytest.mark.parametrize("era", ERAS)
async def test_a_dismissed_prompt_is_asked_again_and_never_becomes_a_phrase(connect, sim, era):
    person = Person(None)
    assistant = await connect(sim, approval="auto", person=person, era=era)
    plan = await assistant.call("power_guests", **STOP)
    assert "not answered" in plan["next"]
    for server in (assistant, await connect(sim, approval="auto"), await connect(sim, approval="phrase")):
        again = await server.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])
        assert (again["status"], again.get("confirm"), writes(sim)) == ("needs_confirmation", None, [])
    person.approve = True
    await assistant.change("apply_plan", plan_id=plan["plan_id"])
    assert len(person.prompts) == 3


@pytest.mark.parametrize("wait_seconds", [1, 3600])
async def test_a_yes_after_the_call_has_answered_starts_the_job(connect, sim, wait_seconds):
    assistant = await connect(sim, approval="auto", person=SlowPerson(True, 900), era="legacy")
    plan = await assistant.call("power_guests", **STOP, wait_seconds=wait_seconds)
    assert (plan["status"], writes(sim)) == ("needs_confirmation", [])
    await skip(900)
    await until(lambda: writes(sim))
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "done"
    assert len(writes(sim)) == 1


async def test_a_yes_after_the_hosts_own_timeout_starts_the_job(connect, sim):
    assistant = await connect(sim, approval="auto", person=SlowPerson(True, 20), era="legacy")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(assistant.client.call_tool("power_guests", STOP), 5)
    await until(lambda: sim.guests[100].status == "stopped")


async def test_a_slow_yes_counts_in_the_modern_protocol_too(connect, sim):
    assistant = await connect(sim, approval="auto", person=SlowPerson(True, 900))
    assert (await assistant.call("power_guests", **STOP))["status"] == "done"


async def test_a_late_no_declines_the_plan(connect, sim):
    assistant = await connect(sim, approval="auto", person=SlowPerson(False, 10, 1000), era="legacy")
    plan = await assistant.call("power_guests", **STOP, wait_seconds=1)
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "declined"
    assert not writes(sim)


async def test_open_prompts_are_few_and_one_yes_withdraws_the_others(connect, sim):
    person = SlowPerson(True, 1000, 30, 1000)
    assistant = await connect(sim, approval="auto", person=person, era="legacy")
    plan = await assistant.call("power_guests", **STOP, wait_seconds=1)
    for _ in range(5):
        await assistant.call("apply_plan", plan_id=plan["plan_id"], wait_seconds=1)
    assert person.open == 3
    await until(lambda: person.open == 0)
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "done"
    assert len(writes(sim)) == 1


async def test_a_yes_after_the_plans_hour_sends_nothing(connect, sim):
    person = SlowPerson(True, 3700)
    assistant = await connect(sim, approval="auto", person=person, era="legacy")
    plan = await assistant.call("power_guests", **STOP, wait_seconds=1)
    await skip(3700)
    await until(lambda: person.open == 0)
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"]))["code"] == "plan_expired"
    assert not writes(sim)


@pytest.mark.parametrize(("approve", "status"), [(True, "done"), (False, "declined")])
async def test_a_program_may_answer_with_a_boolean(connect, sim, approve, status):
    async def program(context, params):
        return ElicitResult(action="accept", content={"approve": approve})

    assistant = await connect(sim, approval="auto", person=program)
    assert (await assistant.call("power_guests", **STOP))["status"] == status


async def test_a_yes_counts_though_the_plan_is_asked_again_while_it_is_handed_over(connect, sim, monkeypatch):
    person = SlowPerson(True, 10, 1000)
    assistant = await connect(sim, approval="auto", person=person, era="legacy")
    start = assistant.toolbox.jobs._start

    async def as_slow_as_a_new_worker(approved, session):
        await asyncio.sleep(5)
        return await start(approved, session)

    monkeypatch.setattr(assistant.toolbox.jobs, "_start", as_slow_as_a_new_worker)
    plan = await assistant.call("power_guests", **STOP, wait_seconds=1)
    await until(lambda: person.prompts)
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "done"
    assert len(writes(sim)) == 1


async def test_a_no_in_the_prompt_ends_a_plan_that_was_approved_elsewhere_and_has_not_run(connect, sim):
    async def host(context, params):
        gate = assistant.toolbox.gate
        [plan] = gate.waiting_plans()
        gate.decide(plan.id, local_caller(), "terminal", approve=True, at_terminal=True)
        return ElicitResult(action="accept", content={"approve": "No"})

    assistant = await connect(sim, approval="auto", person=host)
    assert ((await assistant.call("power_guests", **STOP))["status"], writes(sim)) == ("declined", [])
