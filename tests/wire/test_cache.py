"""Read tools reuse an answer for a moment. Nothing that decides a change does."""

import asyncio

import pytest

from pve_steward.simulator import Fault
from tests.clock import skip, until
from tests.harness import writes


@pytest.fixture
async def cached(connect, sim):
    assistant = await connect(sim)
    assistant.seconds_between_calls = 0
    return assistant


async def status_of(assistant, guest):
    return (await assistant.call("get_guest", guest=guest))["status"]


async def test_a_repeated_read_sends_nothing(cached, sim):
    first = await cached.call("list_guests")
    sent = len(sim.requests)
    assert (await cached.call("list_guests"), len(sim.requests)) == (first, sent)


async def test_an_answer_expires(cached, sim):
    await status_of(cached, "web")
    sim.guests[100].status = "stopped"
    await skip(1.9)
    assert await status_of(cached, "web") == "running"
    await skip(0.2)
    assert await status_of(cached, "web") == "stopped"


async def test_our_own_change_drops_it(cached):
    assert await status_of(cached, "web") == "running"
    await cached.change("power_guests", guests=["web"], action="stop")
    assert await status_of(cached, "web") == "stopped"


async def test_an_answer_that_was_under_way_during_a_change_is_not_kept(cached, sim):
    sim.faults.append(Fault(path="*/100/status/current", times=1, delay=0.5, after_acting=True))
    early = asyncio.create_task(cached.client.call_tool("get_guest", {"guest": "web"}))
    await until(lambda: sim.faults[0].hits)
    await cached.change("write_api", method="POST", path="/nodes/pve1/qemu/100/status/stop")
    await early
    assert await status_of(cached, "web") == "stopped"


async def test_a_plan_and_its_recheck_never_use_it(cached, sim):
    await status_of(cached, "web")
    sim.guests[100].status = "stopped"
    assert (await cached.call("power_guests", guests=["web"], action="stop"))["status"] == "unchanged"
    plan = await cached.call("power_guests", guests=["dns"], action="stop")
    await status_of(cached, "dns")
    sim.guests[200].status = "stopped"
    answer = await cached.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (answer["error"]["code"], writes(sim)) == ("plan_stale", [])


async def test_a_failure_is_not_kept(cached, sim):
    sim.faults.append(Fault(status=500, times=1))
    await cached.error("list_guests")
    assert (await cached.call("list_guests"))["total"] == len(sim.guests)
