"""Who sent a request. Names start with `key:`, `oauth:` or `local:`, so no caller can pass for another kind."""

import re

from pve_steward.config.keys import key_hash
from pve_steward.config.settings import Client, Settings
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError
from pve_steward.gate.callers import Caller, local_caller
from pve_steward.server.http.oauth import InvalidToken, ResourceServer
from pve_steward.server.http.responses import Refusal

SHORTEST_KEY = 24
MAKE_A_KEY = "`pve-steward key` makes a key and its key_hash."


class Authenticator:
    def __init__(self, settings: Settings, *, open_to_all: bool) -> None:
        self._by_hash: dict[str, Caller] = {}
        for name, client in settings.clients.items():
            caller = Caller(f"key:{name}", client)
            if (first := self._by_hash.setdefault(_hash_of(name, client), caller)) is not caller:
                raise bad_config(f"The callers {first.name} and {caller.name} have the same key.", MAKE_A_KEY)
        self.oauth = ResourceServer(settings.oauth, settings.http.url) if settings.oauth else None
        self._anyone = local_caller() if open_to_all else None
        if not (self._by_hash or self.oauth or self._anyone):
            raise bad_config(
                "HTTP is served only to callers who authenticate, and none is configured.",
                f"Add [clients.NAME] or [oauth] to the config file. {MAKE_A_KEY}",
            )

    async def caller(self, authorization: str) -> Caller:
        if self._anyone:
            return self._anyone
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise self._challenge("The request has no bearer token.")
        # The time that this look-up takes depends on the hash alone, which tells nothing of a key.
        if known := self._by_hash.get(key_hash(token)):
            return known
        try:
            if self.oauth and token.count(".") == 2:
                return await self.oauth.caller(token)
            raise InvalidToken("it is no client's key")
        except InvalidToken as reason:
            raise self._challenge(f"The bearer token is refused: {reason}.", 'error="invalid_token"') from None

    def _challenge(self, message: str, *details: str) -> Refusal:
        where = self.oauth.directions if self.oauth else []
        header = ", ".join(['Bearer realm="pve-steward"', *details, *where])
        error = StewardError("unauthenticated", message, "Send `Authorization: Bearer` and a valid key or token.")
        return Refusal(error, {"WWW-Authenticate": header})


def _hash_of(name: str, client: Client) -> str:
    """No message shows a value: it may be the key, pasted into the wrong place."""
    if not re.fullmatch(r"[\w.@-]{1,60}", name):
        raise bad_config(f"'{name}' cannot name a client.", "Use up to 60 letters, digits, dots and hyphens.")
    if client.key_hash and (client.key or client.key_env):
        raise bad_config(f"Client {name} has both a key and a key_hash.", "Keep one of them.")
    if client.key_hash:
        digits = client.key_hash.strip().lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", digits):
            raise bad_config(f"The key_hash of client {name} is not a SHA-256 hash.", MAKE_A_KEY)
        return f"sha256:{digits}"
    if not client.key:
        missing = "the variable that its key_env names is not set" if client.key_env else "give key_env or key_hash"
        raise bad_config(f"Client {name} has no key: {missing}.", MAKE_A_KEY)
    if len(client.key) < SHORTEST_KEY or not re.fullmatch(r"[!-~]+", client.key):
        raise bad_config(f"The key of {name} needs {SHORTEST_KEY} or more ASCII characters, no spaces.", MAKE_A_KEY)
    return key_hash(client.key)
