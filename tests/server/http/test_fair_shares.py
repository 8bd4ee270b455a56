"""One caller, or one peer without a key, cannot use up what the others need."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import pytest

from pve_steward.server.http import deadlines, sessions
from pve_steward.simulator import Fault
from pve_steward.store import cursors
from tests.clock import skip, until
from tests.server.http.site import bearer, key_of

TEAM = {"ann": {}, "bob": {}}
POST = "POST /api/list_guests HTTP/1.1\r\nHost: localhost\r\n"
PROBE = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
ANNS_KEY = f"Authorization: Bearer {key_of('ann')}\r\n"
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}


@contextlib.asynccontextmanager
async def connection_to(site):
    address = urlsplit(site.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def is_closed_by_the_server(reader):
    with contextlib.suppress(ConnectionError):
        await reader.read()
        return reader.at_eof()
    return True


@pytest.mark.parametrize(
    ("start", "drip"),
    [
        ("", ""),
        (POST + "X-Slow: ", "a"),
        (PROBE + POST + "X-Slow: ", "a"),
        (POST + ANNS_KEY + "Content-Length: 100000\r\n\r\n", " "),
        (POST + "Content-Length: 100000\r\n\r\n", " "),
        (POST.replace("/api/list_guests", "/mcp") + ANNS_KEY + "Content-Length: 100000\r\n\r\n", " "),
    ],
    ids=["silence", "headers", "second request", "body", "body after a refusal", "MCP body"],
)
async def test_a_request_that_never_ends_is_cut_off(serve, sim, start, drip):
    site = await serve(sim, TEAM, http={"max_in_flight": 1})
    async with connection_to(site) as (reader, writer):
        writer.write(start.encode())
        closed = asyncio.create_task(is_closed_by_the_server(reader))
        for _ in range(2 * deadlines.REQUEST_SECONDS):
            if not closed.done():
                writer.write(drip.encode())
                await asyncio.wait([closed], timeout=0.002)
                await skip(1)
        assert await closed
    assert (await site.post("ann", "/api/list_guests")).status_code == 200


async def test_no_deadline_runs_during_a_call_or_between_two(serve, sim):
    site = await serve(sim, TEAM, lab={"timeout": 2 * deadlines.REQUEST_SECONDS})
    sim.faults.append(hanging := Fault(path="/cluster/resources", hang=True))
    async with connection_to(site) as (reader, writer):
        writer.write(PROBE.encode())
        await reader.readuntil(b'"ok"}')
        writer.write((POST + ANNS_KEY + "\r\n").encode())
        await until(lambda: hanging.hits)
        await skip(2 * deadlines.REQUEST_SECONDS)
        assert b" 504 " in await reader.readline()
        await skip(2 * deadlines.REQUEST_SECONDS)
        writer.write(PROBE.encode())
        await reader.readuntil(b'"ok"}')


async def test_a_peer_that_reads_no_answer_is_cut_off(serve, sim):
    site = await serve(sim, {"ann": {"access": "full"}})
    request = f"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n{ANNS_KEY}\r\n".encode()
    async with connection_to(site) as (_, writer):
        writer.transport.pause_reading()
        writer.write(request * 500)
        while not writer.is_closing():
            writer.write(request)
            await skip(1)
        with pytest.raises(ConnectionError):
            await writer.drain()


async def test_a_callers_cursors_push_out_only_its_own(serve, sim, monkeypatch):
    monkeypatch.setattr(cursors, "BYTES_PER_OWNER", 10_000)
    site = await serve(sim, TEAM)

    async def page(caller, **arguments):
        return (await site.post(caller, "/api/list_guests", limit=1, **arguments)).json()

    bobs = (await page("bob"))["next_cursor"]
    anns = [(await page("ann"))["next_cursor"] for _ in range(20)]
    assert (await page("ann", cursor=anns[0]))["error"]["code"] == "bad_cursor"
    assert (await page("ann", cursor=anns[-1]))["rows"][0][0] == 101
    assert (await page("bob", cursor=bobs))["rows"][0][0] == 101


async def test_a_caller_cannot_take_every_session(serve, sim, monkeypatch):
    monkeypatch.setattr(sessions, "SESSIONS_PER_CALLER", 2)
    site = await serve(sim, TEAM)

    async def start(caller):
        headers = bearer(key_of(caller)) | {"Accept": "application/json, text/event-stream"}
        return await site.http.post("/mcp", json=INITIALIZE, headers=headers)

    answers = [await start(caller) for caller in ("ann", "ann", "ann", "bob")]
    assert [answer.status_code for answer in answers] == [200, 200, 503, 200]
    first = {"Mcp-Session-Id": answers[0].headers["mcp-session-id"]}
    await site.http.delete("/mcp", headers=bearer(key_of("ann")) | first)
    assert (await start("ann")).status_code == 200
