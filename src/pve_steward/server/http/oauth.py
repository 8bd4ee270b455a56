"""Accepts the access tokens (JWTs) of an outside provider. It issues none, and passes none on."""

import asyncio
import contextlib
import logging
import math
import time
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt

from pve_steward.config.settings import OAuth
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError, shorten
from pve_steward.gate.callers import Caller
from pve_steward.server.http.addresses import secure_url
from pve_steward.server.http.responses import Refusal, come_back
from pve_steward.server.http.scopes import scopes_to_ask_for

log = logging.getLogger(__name__)

METADATA_PATH = "/.well-known/oauth-protected-resource"
ALGORITHMS_BY_KEY = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "P-256": ["ES256"],
    "P-384": ["ES384"],
    "P-521": ["ES512"],
    "Ed25519": ["EdDSA"],
    "Ed448": ["EdDSA"],
}
ALGORITHMS = [name for names in ALGORITHMS_BY_KEY.values() for name in names]
CLOCK_SKEW_SECONDS = 30
KEYS_SECONDS = 600
REFETCH_SECONDS = 10
FETCH_SECONDS = 5

Verifiers = dict[str, jwt.PyJWK]
"""A key, bound to each algorithm that it may verify."""


class InvalidToken(Exception):
    pass


class ResourceServer:
    def __init__(self, settings: OAuth, url: str | None) -> None:
        if not url:
            raise bad_config("OAuth needs the address at which clients reach this server.", "Set `url` under [http].")
        if not settings.grants:
            raise bad_config("[oauth] grants nothing to anyone.", "Add [oauth.grants.VALUE] for a value of its claim.")
        base = secure_url("http.url", url).rstrip("/").removesuffix("/mcp")
        self._settings = settings
        self._issuer = secure_url("oauth.issuer", settings.issuer)
        self._audience = settings.audience or f"{base}/mcp"
        self._keys = SigningKeys(self._issuer, settings.jwks_url and secure_url("oauth.jwks_url", settings.jwks_url))
        scopes = scopes_to_ask_for(settings)
        self.directions = [f'resource_metadata="{base}{METADATA_PATH}/mcp"']
        """The parts of a 401's or 403's challenge that tell a client how to get a token."""
        # A challenge can outrank a client's own narrower choice, so it names only scopes that the owner chose.
        if settings.scopes:
            self.directions.append(f'scope="{" ".join(scopes)}"')
        self.metadata = {
            "resource": f"{base}/mcp",
            "authorization_servers": [self._issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
        }

    async def caller(self, token: str) -> Caller:
        claims = await self._verified(token)
        held = _values(claims, self._settings.claim)
        for value, grant in self._settings.grants.items():
            if value in held:
                return Caller(f"oauth:{claims['sub']}", grant)
        error = StewardError(
            "access_denied",
            f"No value of the token's `{self._settings.claim}` claim has a grant here.",
            "The server's owner maps values to grants under [oauth.grants].",
        )
        header = ", ".join(['Bearer error="insufficient_scope"', *self.directions])
        raise Refusal(error, {"WWW-Authenticate": header})

    async def _verified(self, token: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise InvalidToken("it is not signed with a public-key algorithm")
            claims = jwt.decode(
                token,
                await self._keys.find(header.get("kid"), header["alg"]),
                ALGORITHMS,
                audience=self._audience,
                issuer=self._issuer,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise InvalidToken(shorten(str(error), 100).rstrip(".")) from None
        if not (claims["sub"] and claims["sub"].isprintable()):
            raise InvalidToken("its subject is not a name")
        return claims


class SigningKeys:
    """The provider's keys, read again when they are old or a token names a new one."""

    def __init__(self, issuer: str, jwks_url: str | None) -> None:
        self._issuer = issuer
        self._jwks_url = jwks_url
        self._keys: dict[str | None, Verifiers] = {}
        self._tried_at = self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None, algorithm: str) -> jwt.PyJWK:
        if key_id not in self._keys or self._is_stale():
            async with self._fetching:
                if time.monotonic() - self._tried_at > REFETCH_SECONDS:
                    await self._refresh()
        if self._is_stale():
            message, next = "Cannot read the provider's signing keys.", "The server's log says why."
            raise come_back("issuer_unreachable", message, next, REFETCH_SECONDS)
        if key_id not in self._keys:
            raise InvalidToken("the provider does not publish the key that signed it")
        if algorithm not in self._keys[key_id]:
            raise InvalidToken(f"the key that it names is not one for {algorithm}")
        return self._keys[key_id][algorithm]

    def _is_stale(self) -> bool:
        return time.monotonic() - self._fetched_at > KEYS_SECONDS

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(FETCH_SECONDS), httpx2.AsyncClient() as client:
                answer = await client.get(self._jwks_url or await self._discover(client))
            self._keys = _by_key_id(answer.raise_for_status().json()["keys"])
        except Exception as error:
            log.error("Cannot read the signing keys of %s: %r", self._issuer, error)
        else:
            self._fetched_at = time.monotonic()
        self._tried_at = time.monotonic()

    async def _discover(self, client: httpx2.AsyncClient) -> str:
        issuer = urlsplit(self._issuer.rstrip("/"))
        for path in (
            f"{issuer.path}/.well-known/openid-configuration",
            f"/.well-known/oauth-authorization-server{issuer.path}",
        ):
            answer = await client.get(issuer._replace(path=path).geturl())
            if answer.status_code == 200:
                described = answer.json()
                if described["issuer"] != self._issuer:
                    raise LookupError(f"it calls itself {described['issuer']}; set `oauth.issuer` to exactly that")
                return secure_url("jwks_uri", described["jwks_uri"])
        raise LookupError("it publishes no metadata; set `oauth.jwks_url`")


def _by_key_id(published: list[Any]) -> dict[str | None, Verifiers]:
    """Keys of different types may share an ID. A token need not name a provider's only key."""
    keys: dict[str | None, Verifiers] = {}
    for key in published:
        # One key that we cannot use must not lock out the tokens of the others.
        with contextlib.suppress(jwt.PyJWTError, AttributeError, TypeError):
            if verifiers := _verifiers(key):
                keys.setdefault(key.get("kid"), {}).update(verifiers)
    if not keys:
        raise LookupError("none of its keys is for signing with a public-key algorithm")
    if len(keys) == 1:
        [keys[None]] = keys.values()
    return keys


def _verifiers(key: dict[str, Any]) -> Verifiers:
    """The key's type decides, never the token. A key that names its algorithm verifies no other."""
    if key.get("use") not in (None, "sig"):
        return {}
    fitting = ALGORITHMS_BY_KEY.get("RSA" if key.get("kty") == "RSA" else key.get("crv", ""), [])
    return {name: jwt.PyJWK(key, name) for name in fitting if name == (key.get("alg") or name)}


def _values(claims: dict[str, Any], name: str) -> list[Any]:
    """A dotted name reaches into an object, unless a claim has that very name."""
    value: Any = claims
    for part in [name] if name in claims else name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if isinstance(value, str):
        # Only scopes are separated by spaces. The group "former admins" is not the group "admins".
        return value.split() if name in ("scope", "scp") else [value]
    return value if isinstance(value, list) else []
