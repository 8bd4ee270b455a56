"""Tests the way to one address, layer by layer: name, connection, certificate, login."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from msgspec.structs import replace

from pve_steward.cli.onboarding.findings import Finding, failure
from pve_steward.config.settings import Target
from pve_steward.errors import StewardError, some
from pve_steward.pve.client.dialect import DIALECT
from pve_steward.pve.ha.reads import read_version
from pve_steward.wire.connection import Connection
from pve_steward.wire.failures import local_network_hint
from pve_steward.wire.reader import Reader
from pve_steward.wire.tls import presented_fingerprint

LAYERS = ("connection", "certificate", "login")
LAYER_OF_CODE = {"tls_untrusted": "certificate", "bad_config": "certificate", "auth_failed": "login"}


@contextlib.asynccontextmanager
async def connection_to(target: Target, address: str) -> AsyncIterator[Connection]:
    connection = Connection(replace(target, url=[address]), DIALECT)
    try:
        yield connection
    finally:
        await connection.close()


async def check_address(target: Target, address: str) -> list[Finding]:
    """Ends with the first layer that fails."""
    tunnel = target.ssh if target.ssh and target.ssh.tunnel else None
    host = urlsplit(address).hostname or ""
    name = await _look_up(tunnel.hosts.get(host, host) if tunnel else host)
    if name.level == "FAIL":
        return [name]
    passed = [name, Finding("ok", "connection", address + (" through SSH" if tunnel else "")), _trust(target)]
    try:
        async with connection_to(target, address) as connection:
            version = await read_version(Reader(connection))
    except StewardError as error:
        layer = LAYER_OF_CODE.get(error.code, "connection")
        if error.code == "tls_untrusted" and not (tunnel or target.fingerprint):
            with contextlib.suppress(StewardError):
                error.next += f" It shows {await presented_fingerprint(address)}"
        error.next = _cure(error, target, address, is_direct=not tunnel)
        return [*passed[: LAYERS.index(layer) + 1], failure(layer, error)]
    return [*passed, Finding("ok", "login", f"{connection.principal} on Proxmox VE {version}")]


async def _look_up(host: str) -> Finding:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return Finding("FAIL", "name", f"{host} does not resolve: {error}", ["Check it, or use the node's IP address."])
    return Finding("ok", "name", f"{host} is {some(dict.fromkeys(entry[4][0] for entry in found))}")


def _trust(target: Target) -> Finding:
    if target.fingerprint:
        return Finding("ok", "certificate", "matches the pinned fingerprint")
    if target.ca_file or target.verify_ssl:
        return Finding("ok", "certificate", f"signed by {target.ca_file or 'an authority that this system trusts'}")
    text = "not verified: whoever is on the way can read the credentials"
    return Finding("warn", "certificate", text, ["Replace verify_ssl = false by `fingerprint` or `ca_file`."])


def _cure(error: StewardError, target: Target, address: str, *, is_direct: bool) -> str:
    """The error's own next step would send the reader to `doctor`."""
    if error.code == "unreachable" and is_direct:
        cure = "Check that the node is up, and the port: 8006 unless the address names another, such as :443."
        return cure + local_network_hint(address)
    if error.code == "auth_failed" and target.token_id:
        user, _, name = target.token_id.partition("!")
        return (
            f"`pveum user token list {user}` shows whether {name} exists and when it expires. "
            "A secret is shown only once: if it is lost, remove the token and add it again."
        )
    if error.code == "auth_failed":
        return "Check the password and the realm, as in root@pam. A user with a second factor needs a token."
    return error.next
