"""Who may do what: a caller's effective privileges, and the checks that routes declare."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from .errors import denied
from .state.access import ROOT, Access, Acl


class Rights:
    """One user's or token's privileges, for the length of one request."""

    def __init__(self, access: Access, user: str) -> None:
        self._access = access
        self._user = user
        self._acls: dict[str, list[Acl]] = defaultdict(list)
        for acl in access.acls:
            self._acls[acl.path].append(acl)
        self._known: dict[object, dict[str, int]] = {}

    @cached_property
    def _pools(self) -> dict[str, list[str]]:
        pools: dict[str, list[str]] = defaultdict(list)
        for pool in self._access.pools.values():
            for path in (*(f"/vms/{vmid}" for vmid in pool.vms), *(f"/storage/{name}" for name in pool.storages)):
                pools[path].append(pool.name)
        return pools

    def _pools_of(self, path: str) -> list[str]:
        return self._pools.get(path, []) if path.startswith(("/vms/", "/storage/")) else []

    def on(self, path: str) -> dict[str, int]:
        """Each privilege held there, with whether it propagates."""
        # Siblings without entries of their own have the same rights, which keeps long lists cheap.
        key = path if path in self._acls else (path.rpartition("/")[0], *self._pools_of(path))
        if key not in self._known:
            self._known[key] = self._effective(path)
        return self._known[key]

    def has(self, path: str, *privileges: str, any_of: bool = False) -> bool:
        held = self.on(path)
        return (any if any_of else all)(privilege in held for privilege in privileges)

    def require(self, path: str, *privileges: str, any_of: bool = False) -> None:
        if not self.has(path, *privileges, any_of=any_of):
            lacking = [privilege for privilege in privileges if privilege not in self.on(path)]
            raise denied(f"{path}, {'|'.join(lacking) if any_of else lacking[0]}")

    def _effective(self, path: str) -> dict[str, int]:
        owners = self._privileges(self._user.partition("!")[0], path)
        token = self._access.tokens.get(self._user)
        if not token or not token.privsep:
            return owners
        own = self._privileges(self._user, path)
        return {name: flag & owners[name] for name, flag in own.items() if name in owners}

    def _privileges(self, who: str, path: str) -> dict[str, int]:
        roles = {"Administrator": 1} if who == ROOT else self._roles(who, path)
        for pool in self._pools_of(path):
            roles = dict.fromkeys(self._roles(who, f"/pool/{pool}"), 0) | roles
        if "NoAccess" in roles:
            return {}
        by_flag = sorted(roles.items(), key=lambda item: item[1])
        return {name: flag for role, flag in by_flag for name in self._access.roles.get(role, ())}

    def _roles(self, who: str, path: str) -> dict[str, int]:
        """The deepest entry wins, and a user's own beats those of their groups."""
        groups = self._access.users[who].groups if who in self._access.users else []
        parts = path.rstrip("/").split("/")
        roles: dict[str, int] = {}
        for depth in range(1, len(parts) + 1):
            here = self._acls.get("/".join(parts[:depth]) or "/", ())
            here = [acl for acl in here if acl.propagate or depth == len(parts)]
            chosen = [acl for acl in here if acl.ugid == who] or [acl for acl in here if acl.ugid in groups]
            roles = {acl.role: int(acl.propagate) for acl in chosen} or roles
        return roles


@dataclass(frozen=True)
class Needs:
    """Privileges on a path template, checked before the parameters are."""

    path: str
    privileges: tuple[str, ...]
    any_of: bool = False

    def check(self, rights: Rights, params: Mapping[str, Any]) -> None:
        rights.require(self.path.format_map(defaultdict(str, params)), *self.privileges, any_of=self.any_of)


def needs(path: str, *privileges: str, any_of: bool = False) -> Needs:
    return Needs(path, privileges, any_of)


# "world" needs no login, "all" leaves the checks to the handler, and "root" is root@pam alone.
Permission = Needs | Literal["world", "all", "root"]
