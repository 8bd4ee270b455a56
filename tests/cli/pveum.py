"""Applies printed `pveum` lines to a simulator, as the API calls that they stand for."""

import shlex

from pve_steward.config.settings import Target
from pve_steward.pve.client.dialect import DIALECT
from pve_steward.wire.connection import Connection
from pve_steward.wire.reader import decode


async def apply_pveum(sim, printed):
    """Returns the secret of the token, if the lines make one."""
    sim.access.users["root@pam"].password = "root-password"
    root = Connection(
        Target(url=["https://pve.invalid"], user="root@pam", password="root-password"), DIALECT, sim.transport()
    )
    lines = [shlex.split(line) for line in printed.splitlines() if line.strip().startswith("pveum ")]
    assert lines, printed
    secret = None
    for words in lines:
        match words[1:]:
            case ["user", "add", user, *options]:
                method, path, params = "POST", "/access/users", {"userid": user}
            case ["user", "token", "add", user, name, *options]:
                method, path, params = "POST", f"/access/users/{user}/token/{name}", {}
            case ["role", "add", role, *options]:
                method, path, params = "POST", "/access/roles", {"roleid": role}
            case ["acl", "modify", where, *options]:
                method, path, params = "PUT", "/access/acl", {"path": where}
            case _:
                raise AssertionError(f"not a known pveum command: {words}")
        params |= {name.removeprefix("--"): value for name, value in zip(options[::2], options[1::2], strict=True)}
        answer = decode(await root.write(method, path, params), dict | None, path).data
        secret = answer["value"] if answer else secret
    return secret
