"""The API through a real OpenSSH server."""

import asyncio

import pytest

from pve_steward.config.settings import Ssh, Target
from pve_steward.errors import StewardError
from pve_steward.pve.client.dialect import DIALECT
from pve_steward.simulator import presets
from pve_steward.wire.connection import Connection
from tests.harness import writes
from tests.sshd import free_port, make_key

pytestmark = pytest.mark.external

START = "/nodes/pve1/qemu/102/status/start"


@pytest.fixture
async def node(https, sim):
    return await https(sim)


@pytest.fixture
async def tunnelled(sshd, node):
    """The API's host has a name that only the tunnel knows, so nothing gets there by another way."""
    opened = []

    def tunnelled(**settings):
        ssh = Ssh(**sshd.settings, tunnel=True, hosts={"pve1.invalid": sshd.host})
        usual = {"url": [f"https://pve1.invalid:{node.port}"], "fingerprint": [node.fingerprint], "ssh": ssh}
        opened.append(
            Connection(
                Target(token_id=presets.TOKEN_ID, token_secret=presets.TOKEN_SECRET, **usual | settings), DIALECT
            )
        )
        return opened[-1]

    yield tunnelled
    for connection in opened:
        await connection.close()


async def refusal(connection, sim):
    with pytest.raises(StewardError) as raised:
        await connection.write("POST", START, {})
    assert not raised.value.may_have_acted and not sim.requests
    return raised.value


async def test_reads_and_writes_share_one_login(tunnelled, sshd, sim):
    connection = tunnelled()
    await asyncio.gather(*(connection.read(f"/nodes/pve{n}/status", {}) for n in (1, 2, 3)))
    await connection.write("POST", START, {})
    assert sim.guests[102].status == "running"
    assert sshd.log.read_text().count("Accepted publickey") == 1


async def test_the_certificate_is_checked_against_the_address(tunnelled, node, sim):
    by_ca = {"fingerprint": [], "ca_file": str(node.ca_file)}
    assert "Hostname mismatch" in (await refusal(tunnelled(**by_ca), sim)).message
    assert (await refusal(tunnelled(fingerprint=["AB"]), sim)).code == "tls_untrusted"
    assert b"9." in await tunnelled(url=[node.url], **by_ca).read("/version", {})


async def test_an_unknown_host_key_is_refused(tunnelled, sshd, sim):
    (sshd.folder / "known_hosts").write_text(f"[127.0.0.1]:{sshd.settings['port']} {make_key(sshd.folder / 'other')}")
    assert (await refusal(tunnelled(), sim)).code == "ssh_untrusted"


async def test_a_refused_key_is_not_blamed_on_the_token(tunnelled, sshd, sim):
    (sshd.folder / "authorized_keys").write_text("")
    error = await refusal(tunnelled(), sim)
    assert error.code == "ssh_refused" and "authorized_keys" in error.next


async def test_a_dead_api_behind_ssh_gives_way_to_the_next_address(tunnelled, node, sim):
    dead = f"https://pve1.invalid:{free_port()}"
    assert "SSH works" in (await refusal(tunnelled(url=[dead]), sim)).message
    await tunnelled(url=[dead, node.url]).write("POST", START, {})
    assert writes(sim) == [f"POST {START}"]


async def test_a_broken_tunnel_is_opened_again(tunnelled, sshd):
    connection = tunnelled()
    await connection.read("/version", {})
    for session in sshd.process.children(recursive=True):
        session.kill()
    assert b"pve1" in await connection.read("/nodes", {})
    assert sshd.log.read_text().count("Accepted publickey") == 2
