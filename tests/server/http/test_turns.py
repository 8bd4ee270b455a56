"""A caller's scripts and wide reads are held to its own share, whatever it starts at once."""

import asyncio

import pytest

from pve_steward.pve.backups.tools import listing as backups
from pve_steward.pve.raw.tools import read as api_read
from pve_steward.scripting import slots
from pve_steward.scripting import tools as scripts
from pve_steward.toolkit import turns
from tests.clock import until

TEAM = {"ann": {}, "bob": {}, "eve": {}}
LIST_BACKUPS = "len((await list_backups())['rows'])"


class HeldListings:
    """Listings of backups start, and go on only when they are let go."""

    def __init__(self, read):
        self.let_go = asyncio.Event()
        self.open = self.most = 0
        self._read = read

    async def __call__(self, *arguments, **options):
        self.open += 1
        self.most = max(self.most, self.open)
        try:
            await self.let_go.wait()
            return await self._read(*arguments, **options)
        finally:
            self.open -= 1

    async def until_open(self, count):
        await until(lambda: self.open >= count)


@pytest.fixture
def listings(monkeypatch):
    held = HeldListings(backups.read_backups)
    monkeypatch.setattr(backups, "read_backups", held)
    return held


async def test_a_script_that_gathers_listings_gets_them_in_turns(assistant, sim, listings):
    listings.let_go.set()
    sim.latency = 0.01
    code = "import asyncio\n[each['total'] for each in await asyncio.gather(*[list_backups() for _ in range(16)])]"
    totals = (await assistant.call("run_script", code=code))["result"]
    assert totals == [(await assistant.call("list_backups"))["total"]] * 16
    assert listings.most <= turns.WIDE_CALLS_AT_ONCE


async def test_a_caller_does_not_wait_for_anothers_turn(serve, sim, listings):
    site = await serve(sim, TEAM)
    calls = [asyncio.create_task(site.post("ann", "/api/list_backups")) for _ in range(6)]
    await listings.until_open(2)
    calls.append(asyncio.create_task(site.post("bob", "/api/list_backups")))
    await listings.until_open(3)
    assert (await site.post("ann", "/api/list_guests")).status_code == 200
    listings.let_go.set()
    assert [answer.status_code for answer in await asyncio.gather(*calls)] == [200] * 7
    assert listings.most == 3


async def test_a_caller_cannot_take_every_script(serve, sim, listings, monkeypatch):
    monkeypatch.setattr(slots, "SCRIPTS_PER_CALLER", 1)
    monkeypatch.setattr(slots, "SCRIPTS_IN_ALL", 2)
    site = await serve(sim, TEAM)

    async def run(caller, code):
        return (await site.post(caller, "/api/run_script", code=code)).json()

    held = [asyncio.create_task(run("ann", LIST_BACKUPS))]
    await listings.until_open(1)
    assert "of yours" in (await run("ann", "1"))["error"]["message"]
    held.append(asyncio.create_task(run("bob", LIST_BACKUPS)))
    await listings.until_open(2)
    assert (await run("eve", "1"))["error"]["code"] == "busy"
    listings.let_go.set()
    assert all(answer["result"] > 0 for answer in await asyncio.gather(*held))
    assert await run("ann", "1") == {"result": 1}


async def test_a_script_stops_at_the_call_that_makes_its_plan_too_long(assistant, monkeypatch):
    monkeypatch.setattr(scripts, "MAX_STEPS", 2)
    code = "\n".join(f"await write_api('POST', '/access/groups', {{'groupid': 'g{n}'}})" for n in range(5))
    assert (await assistant.error("run_script", code=code))["message"].startswith("Line 3: ValueError: write_api: too_")


@pytest.mark.parametrize(("path", "takes_turns"), [("storage/local/content", True), ("qemu/100/config", False)])
async def test_raw_reads_of_long_lists_take_turns(assistant, sim, monkeypatch, path, takes_turns):
    reads = HeldListings(api_read.read_raw)
    monkeypatch.setattr(api_read, "read_raw", reads)
    reads.let_go.set()
    sim.latency = 0.05
    await asyncio.gather(*(assistant.call("read_api", path=f"/nodes/pve1/{path}") for _ in range(8)))
    assert (reads.most <= turns.WIDE_CALLS_AT_ONCE) == takes_turns
