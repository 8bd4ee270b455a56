"""SSH to a node, with its host key checked. Needs the `ssh` extra."""

import asyncio
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pve_steward.config.settings import Ssh
from pve_steward.errors import StewardError
from pve_steward.wire.failures import local_network_hint

if TYPE_CHECKING:
    import asyncssh

CONNECT_SECONDS = 10
KEPT_OUTPUT_BYTES = 64 * 1024


async def connect(settings: Ssh, host: str) -> "asyncssh.SSHClientConnection":
    try:
        import asyncssh
    except ImportError:
        raise StewardError("unsupported", "SSH support is not installed.", "Install pve-steward[ssh].") from None
    if sys.platform == "win32":
        # asyncssh fails without this variable, which a host may not have passed on.
        os.environ.setdefault("USERNAME", settings.user)
    known_hosts = str(Path(settings.known_hosts).expanduser())
    keys: dict[str, Any] = {"client_keys": [settings.key_file], "agent_path": None} if settings.key_file else {}
    try:
        # Its own `connect_timeout` can swallow a cancellation on Python 3.11.
        async with asyncio.timeout(CONNECT_SECONDS):
            return await asyncssh.connect(
                host,
                settings.port,
                username=settings.user,
                known_hosts=known_hosts,
                config=None,
                keepalive_interval=15,
                **keys,
            )
    except asyncssh.HostKeyNotVerifiable:
        raise StewardError(
            "ssh_untrusted",
            f"The SSH host key of {host} is not in {known_hosts}, or it has changed.",
            f"Check it, then add it: ssh-keyscan -p {settings.port} {host} >> {known_hosts}",
        ) from None
    except asyncssh.PermissionDenied:
        next = "Add its public key to that user's authorized_keys."
        raise StewardError("auth_failed", f"{host} refused the SSH key of {settings.user}.", next) from None
    except (asyncssh.Error, OSError, ValueError) as error:
        message = f"Cannot open SSH to {host}:{settings.port}: {str(error) or 'no answer in time'}."
        next = "Check the address, key_file and known_hosts." + local_network_hint(f"ssh://{host}")
        raise StewardError("unreachable", message, next, "later") from None


async def run_command(settings: Ssh, host: str, command: list[str], seconds: float) -> dict[str, Any]:
    """The answer has the fields of the guest agent's `exec-status`. `exited` is 0 if its end was not seen."""
    async with await connect(settings, host) as connection:
        import asyncssh

        output, errors = bytearray(), bytearray()
        status = None
        try:
            async with asyncio.timeout(seconds):
                # The remote side hands this to a shell, so every word is quoted.
                process = await connection.create_process(shlex.join(command), stdin=asyncssh.DEVNULL, encoding=None)
                await asyncio.gather(_keep_end(process.stdout, output), _keep_end(process.stderr, errors))
                await process.wait_closed()
                status = process.returncode
        except (asyncssh.Error, OSError):
            pass
    texts = {"out-data": output.decode(errors="replace"), "err-data": errors.decode(errors="replace")}
    return {"exited": int(status is not None), "exitcode": status, **texts}


async def _keep_end(stream: "asyncssh.SSHReader[bytes]", kept: bytearray) -> None:
    while chunk := await stream.read(KEPT_OUTPUT_BYTES):
        kept += chunk
        del kept[:-KEPT_OUTPUT_BYTES]
