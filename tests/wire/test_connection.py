"""The client, over real HTTPS on loopback."""

import asyncio
import select
import socket
from contextlib import AsyncExitStack

import pytest

from pve_steward.config.settings import Target
from pve_steward.errors import StewardError
from pve_steward.pve.client.dialect import DIALECT
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.https import serve
from pve_steward.wire import connection as connection_module
from pve_steward.wire.connection import REQUESTS_PER_NODE, Connection
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader
from tests.clock import skip, until
from tests.harness import writes
from tests.sshd import free_port

START = "/nodes/pve1/qemu/102/status/start"
WRONG_PIN = ":".join(["AB"] * 32)
PASSWORD = {"token_id": None, "token_secret": None, "user": "ops@pve", "password": "p&ss w=rd;+ü"}


@pytest.fixture
def sim():
    sim = presets.build("healthy")
    sim.add_user(PASSWORD["user"], PASSWORD["password"])
    return sim


@pytest.fixture
async def node(https, sim):
    return await https(sim)


@pytest.fixture
async def client(node):
    async with AsyncExitStack() as stack:

        def client(**settings):
            login = {"token_id": presets.TOKEN_ID, "token_secret": presets.TOKEN_SECRET}
            connection = Connection(
                Target(**{"url": [node.url], "fingerprint": [node.fingerprint]} | login | settings), DIALECT
            )
            stack.push_async_callback(connection.close)
            return connection

        yield client


async def error_of(request):
    with pytest.raises(StewardError) as raised:
        await request
    return raised.value


async def error_once_it_has_hung(connection, path, sim):
    """The read has a deadline of its own, which passes when it has reached `sim`."""
    received = len(sim.requests)
    read = asyncio.create_task(error_of(connection.read(path, {}, timeout=60)))
    await until(lambda: len(sim.requests) > received)
    await skip(60)
    return await read


def logins(sim):
    return writes(sim).count("POST /access/ticket")


async def test_the_clusters_own_ca_verifies(client, node):
    assert b"9." in await client(fingerprint=[], ca_file=str(node.ca_file)).read("/version", {})


async def test_one_of_several_pins_is_enough(client, node):
    assert b"9." in await client(fingerprint=[WRONG_PIN, node.fingerprint]).read("/version", {})


async def test_verification_can_be_turned_off(client):
    assert b"9." in await client(fingerprint=[], verify_ssl=False).read("/version", {})


@pytest.mark.parametrize(
    "trust",
    [
        {"fingerprint": []},
        {"fingerprint": [WRONG_PIN]},
        {"fingerprint": [WRONG_PIN], "verify_ssl": False},
        {"fingerprint": [WRONG_PIN], **PASSWORD},
    ],
)
async def test_nothing_is_sent_to_a_node_that_is_not_trusted(client, sim, trust):
    error = await error_of(client(**trust).write("POST", START, {}))
    assert (error.code, error.may_have_acted, sim.requests) == ("tls_untrusted", False, [])


async def test_another_ca_is_not_trusted(client, https, sim):
    other = await https(sim)
    error = await error_of(client(fingerprint=[], ca_file=str(other.ca_file), verify_ssl=False).read("/version", {}))
    assert (error.code, sim.requests) == ("tls_untrusted", [])


@pytest.mark.parametrize("content", [None, "not a certificate"])
async def test_an_unusable_ca_file_is_named(client, tmp_path, content):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    error = await error_of(client(fingerprint=[], ca_file=str(tmp_path / "ca.pem")).read("/version", {}))
    assert error.code == "bad_config" and "ca.pem" in error.message


async def test_a_proxy_in_the_environment_is_not_used(client, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    assert b"9." in await client().read("/version", {})


async def test_a_wrong_secret_is_tried_once_and_never_shown(client, sim):
    error = await error_of(client(token_secret="not-the-secret").read("/version", {}))
    assert error.code == "auth_failed" and "not-the-secret" not in str(error.as_dict())
    assert len(sim.requests) == 1


async def test_one_ticket_serves_reads_and_writes(client, sim):
    connection = client(**PASSWORD)
    await asyncio.gather(connection.read("/version", {}), connection.write("POST", START, {}))
    assert (logins(sim), sim.guests[102].status) == (1, "running")


async def test_a_ticket_is_renewed_before_it_expires(client, sim):
    connection = client(**PASSWORD)
    await connection.read("/version", {})
    await skip(5400)
    await connection.read("/version", {})
    assert logins(sim) == 2 and {request.status for request in sim.requests} == {200}


async def test_a_refused_ticket_is_replaced_and_the_write_acts_once(client, sim):
    connection = client(**PASSWORD)
    await connection.read("/version", {})
    sim.expire_tickets()
    await asyncio.gather(connection.write("POST", START, {}), connection.read("/nodes", {}))
    assert [request.status for request in sim.requests if request.path == START] == [401, 200]
    assert logins(sim) == 2


async def test_requests_at_once_share_one_refused_login(client, sim):
    connection = client(**PASSWORD | {"password": "wrong"})
    errors = await asyncio.gather(*(error_of(connection.read(path, {})) for path in ("/version", "/nodes", "/pools")))
    assert ({error.code for error in errors}, logins(sim)) == ({"auth_failed"}, 1)
    sim.access.users["ops@pve"].password = "wrong"
    assert b"9." in await connection.read("/version", {})


async def test_a_lost_login_does_not_make_the_write_uncertain(client, sim):
    sim.faults.append(Fault(path="/access/ticket", drop="after"))
    assert not (await error_of(client(**PASSWORD).write("POST", START, {}))).may_have_acted
    assert f"POST {START}" not in writes(sim)


async def test_a_read_that_hangs_meets_its_deadline(client, sim):
    connection = client()
    await connection.read("/version", {})
    sim.faults.append(Fault(path="/nodes", hang=True, times=1))
    assert (await error_once_it_has_hung(connection, "/nodes", sim)).code == "timeout"
    assert b"pve1" in await connection.read("/nodes", {})


async def test_a_hung_node_takes_only_its_own_slots(client, sim):
    connection = client()
    sim.faults.append(Fault(path="/nodes/pve2/*", hang=True))
    hung = [asyncio.create_task(connection.read("/nodes/pve2/tasks", {"limit": n})) for n in range(1, 30)]
    await until(lambda: len(sim.requests) >= REQUESTS_PER_NODE)
    assert b"uptime" in await connection.read("/nodes/pve1/status", {})
    assert sum(request.path == "/nodes/pve2/tasks" for request in sim.requests) == REQUESTS_PER_NODE
    for task in hung:
        task.cancel()
    await asyncio.gather(*hung, return_exceptions=True)
    sim.faults.clear()
    assert b"uptime" in await connection.read("/nodes/pve2/status", {})


async def test_identical_reads_in_flight_are_one_request_and_nothing_is_kept(client, sim):
    connection = client()
    await asyncio.gather(*(connection.read("/cluster/resources", {"type": kind}) for kind in ["vm"] * 9 + ["node"]))
    assert len(sim.requests) == 2
    await connection.read("/cluster/resources", {"type": "vm"})
    assert len(sim.requests) == 3


async def test_a_shared_read_outlives_the_caller_that_started_it(client, sim):
    connection = client()
    sim.faults.append(Fault(delay=5))
    first, second = (asyncio.create_task(connection.read("/version", {})) for _ in range(2))
    await until(lambda: sim.requests)
    first.cancel()
    await skip(5)
    assert b"9." in await second and len(sim.requests) == 1


async def test_a_read_keeps_its_own_deadline_beside_a_more_patient_one(client, sim):
    connection = client(timeout=3600)
    sim.faults.append(Fault(hang=True))
    patient = asyncio.create_task(connection.read("/version", {}))
    await until(lambda: sim.requests)
    await error_once_it_has_hung(connection, "/version", sim)
    assert not patient.done()
    patient.cancel()


async def test_a_read_after_a_write_never_shares_an_earlier_one(client, sim):
    connection, path = client(), "/nodes/pve1/qemu/102/status/current"
    sim.faults.append(Fault(path=path, hang=True, times=1))
    earlier = asyncio.create_task(connection.read(path, {}))
    await until(lambda: sim.requests)
    await connection.write("POST", START, {})
    assert b'"status":"running"' in await connection.read(path, {})
    earlier.cancel()


async def test_connections_are_kept(sim, tmp_path, client):
    async with serve(sim, directory=tmp_path / "kept") as served:
        connection = client(url=[served.url], fingerprint=[served.fingerprint])
        for _ in range(5):
            await connection.read("/cluster/resources", {})
        assert served.connections == 1


@pytest.mark.invalid_requests
@pytest.mark.parametrize("name", ["a b", "a?b=c", "a#b", "a%2Fb", "%2e%2e", "a;b&c", "a+b", "日本"])
async def test_a_value_stays_one_segment_of_the_path(client, sim, name):
    await error_of(client().read(api_path("nodes", "pve1", "storage", name, "status"), {}))
    [request] = sim.requests
    assert (request.path, request.params) == (f"/nodes/pve1/storage/{name}/status", {})


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a\r\nb", "a\0"])
def test_a_value_that_would_change_the_path_is_refused(name):
    with pytest.raises(StewardError, match="cannot be part of an API path"):
        api_path("nodes", name, "status")


async def test_parameters_arrive_as_given(client, sim):
    connection, path, notes = client(), "/nodes/pve1/qemu/102/config", "a&b=c; d+e %41 日本"
    await connection.write("PUT", path, {"description": notes, "onboot": True, "name": None})
    config = await Reader(connection).get(path, dict)
    assert (config["description"].strip(), config["onboot"], config["name"]) == (notes, 1, "build")


@pytest.mark.parametrize(
    "fault",
    [{"drop": "before"}, {"drop": "after"}, {"hang": True}, {"status": 596}, {"status": 599}, {"html": True}],
    ids=str,
)
async def test_a_write_that_may_have_left_is_never_sent_again(client, https, node, sim, fault):
    spare = await https(sim)
    connection = client(url=[node.url, spare.url], fingerprint=[node.fingerprint, spare.fingerprint])
    await connection.read("/version", {})
    connection.target.timeout = 0.3 if "hang" in fault else 20
    sim.faults.append(Fault(method="POST", times=1, **fault))
    assert (await error_of(connection.write("POST", START, {}))).may_have_acted
    assert writes(sim) == [f"POST {START}"]


async def test_a_read_on_a_broken_connection_is_sent_again_once(client, sim):
    sim.faults.append(Fault(drop="before", times=3))
    assert (await error_of(client().read("/version", {}))).code == "connection_lost"
    assert b"9." in await client().read("/version", {})


async def test_the_next_address_takes_a_write_that_never_left_and_keeps_serving(client, node, sim):
    connection = client(url=[f"https://127.0.0.1:{free_port()}", node.url])
    await connection.write("POST", START, {})
    await connection.read("/version", {})
    assert writes(sim) == [f"POST {START}"] and sim.guests[102].status == "running"
    assert dict(connection.request_counts) == {("POST", "unreachable"): 1, ("POST", "200"): 1, ("GET", "200"): 1}


async def test_the_next_address_takes_over_from_a_node_that_only_accepts(client, node):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connection = client(url=[f"https://127.0.0.1:{silent.getsockname()[1]}", node.url])
        read = asyncio.create_task(connection.read("/version", {}))
        await until(lambda: select.select([silent], [], [], 0)[0])
        await skip(connection_module.CONNECT_SECONDS)
        assert b"9." in await read


async def test_the_next_address_takes_over_from_a_node_that_dies_or_hangs(client, https, node, sim):
    other = presets.build("healthy", version=8)
    spare = await https(other)
    connection = client(url=[node.url, spare.url], fingerprint=[node.fingerprint, spare.fingerprint])
    assert b'"9.' in await connection.read("/version", {})
    sim.faults.append(Fault(drop="before"))
    assert b'"8.' in await connection.read("/version", {})
    sim.faults.clear()
    other.faults.append(Fault(hang=True))
    assert (await error_once_it_has_hung(connection, "/version", other)).code == "timeout"
    assert b'"9.' in await connection.read("/version", {})


async def test_when_every_address_fails_each_is_named(client, node):
    dead = f"https://127.0.0.1:{free_port()}"
    error = await error_of(client(url=[dead, node.url], fingerprint=[WRONG_PIN]).read("/version", {}))
    assert error.code == "tls_untrusted" and dead in error.message and node.fingerprint in error.message
