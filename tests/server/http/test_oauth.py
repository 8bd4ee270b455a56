"""Against a provider on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from mcp.client.auth.utils import extract_scope_from_www_auth

from pve_steward.errors import StewardError
from pve_steward.server.http import oauth
from tests.clock import skip
from tests.harness import writes
from tests.server.http.site import bearer

URL = "https://steward.example"
RSA_KEY = rsa.generate_private_key(65537, 2048)
EC_KEY = ec.generate_private_key(ec.SECP256R1())
GRANTS = {"pve:admin": {"access": "full"}, "pve:lab": {"allow": {"guests": ["tag:lab"]}}}


class Issuer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.url = f"http://127.0.0.1:{self.server_port}/realm"
        self.keys = []
        self.fetched = []
        self.pages = {
            "/realm/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"},
            "/realm/keys": {"keys": self.keys},
        }
        self.publish("rsa", "RS256", RSA_KEY)

    def publish(self, kid, algorithm, key, **more):
        """Without `alg`, unless that is given."""
        described = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.keys.append(described | {"kid": kid} | more)

    def token(self, key=RSA_KEY, algorithm="RS256", kid="rsa", **changed):
        usual = {"iss": self.url, "aud": f"{URL}/mcp", "sub": "ann", "exp": time.time() + 300, "scope": "pve:admin"}
        claims = {name: value for name, value in (usual | changed).items() if value is not None}
        return jwt.encode(claims, key, algorithm, {"kid": kid} if kid else None)


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetched.append(self.path)
        self.send_response(200 if self.path in self.server.pages else 404)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.pages.get(self.path)).encode())


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, args=[0.01]).start()
        yield issuer
        issuer.shutdown()


@pytest.fixture
def protected(serve, sim, issuer):
    def protected(clients=None, **settings):
        provider = {"issuer": issuer.url, "grants": GRANTS, **settings}
        return serve(sim, clients or {}, http={"url": URL}, oauth=provider)

    return protected


async def ask(site, token):
    return await site.http.post("/api/list_guests", headers=bearer(token))


async def test_a_tokens_claim_picks_its_grant_for_each_request(protected, issuer, sim):
    site = await protected()
    admin = await site.mcp("ann", token=issuer.token(scope="openid pve:lab pve:admin"))
    lab = await site.mcp("ann", "legacy", token=issuer.token(scope="openid pve:lab"))
    assert "web" not in [row["name"] for row in await lab.rows("list_guests")]
    assert (await lab.error("power_guests", guests="wiki", action="stop"))["code"] == "access_denied"
    await admin.change("power_guests", guests="web", action="stop")
    assert sim.guests[100].status == "stopped"
    assert {entry["caller"] for entry in site.audit()} == {"oauth:ann"}

    refused = await ask(site, issuer.token(scope="openid pve:administrator"))
    assert refused.status_code == 403
    assert "insufficient_scope" in refused.headers["www-authenticate"]


async def test_a_bad_token_is_refused(protected, issuer, sim):
    site = await protected()
    head, _, signature = issuer.token(scope="pve:lab").split(".")
    tokens = {
        "expired": issuer.token(exp=time.time() - 60),
        "never expires": issuer.token(exp=None),
        "not yet valid": issuer.token(nbf=time.time() + 60),
        "wrong audience": issuer.token(aud="https://other.example/mcp"),
        "no audience": issuer.token(aud=None),
        "wrong issuer": issuer.token(iss=f"{issuer.url}2"),
        "no subject": issuer.token(sub=None),
        "empty subject": issuer.token(sub=""),
        "unsigned": issuer.token(None, "none"),
        "shared secret": issuer.token("x" * 32, "HS256"),
        "another algorithm than the key's": issuer.token(EC_KEY, "ES256"),
        "unpublished key": issuer.token(EC_KEY, "ES256", "ec"),
        "edited": f"{head}.{issuer.token().split('.')[1]}.{signature}",
        "garbled": "a.b.c",
        "nested without end": f"{jwt.utils.base64url_encode(b'[' * 9000).decode()}.e30.e30",
    }
    answers = {why: await ask(site, token) for why, token in tokens.items()}
    assert {why: answer.status_code for why, answer in answers.items()} == dict.fromkeys(tokens, 401)
    assert not sim.requests
    assert (await ask(site, issuer.token())).status_code == 200
    assert issuer.fetched.count("/realm/keys") == 1


async def test_a_client_finds_the_provider_from_the_challenge(protected, issuer):
    site = await protected()
    path = "/.well-known/oauth-protected-resource/mcp"
    assert f'resource_metadata="{URL}{path}"' in (await site.http.post("/mcp")).headers["www-authenticate"]
    metadata = (await site.http.get(path, headers={"host": "steward.example"})).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (f"{URL}/mcp", [issuer.url])


async def what_a_client_asks_for(site):
    """As the MCP specification says: the challenge's scopes, or else all that the metadata lists."""
    metadata = (await site.http.get("/.well-known/oauth-protected-resource/mcp")).json()
    named = extract_scope_from_www_auth(await site.http.post("/mcp"))
    return named or " ".join(metadata.get("scopes_supported", []))


async def test_the_owners_scopes_are_in_both_challenges_and_the_metadata(protected, issuer):
    site = await protected(scopes=["openid", "api://steward/use"], claim="groups")
    refusals = [await site.http.post("/mcp"), await ask(site, issuer.token(exp=1)), await ask(site, issuer.token())]
    assert [each.status_code for each in refusals] == [401, 401, 403]
    assert {extract_scope_from_www_auth(each) for each in refusals} == {"openid api://steward/use"}
    assert all("resource_metadata=" in each.headers["www-authenticate"] for each in refusals)
    metadata = (await site.http.get("/.well-known/oauth-protected-resource/mcp")).json()
    assert metadata["scopes_supported"] == ["openid", "api://steward/use"]


@pytest.mark.parametrize("scope", ["openid pve", 'a"b', "a\r\nb", "prüfen"])
async def test_a_scope_that_cannot_stand_in_a_header_stops_the_start(protected, scope):
    with pytest.raises(StewardError, match=r"oauth\.scopes"):
        await protected(scopes=[scope])


@pytest.mark.parametrize(
    ("order", "scopes", "status", "warned"),
    [
        (["pve:lab", "pve:admin"], None, 403, True),
        (["pve:lab", "pve:admin"], ["pve:lab", "pve:admin"], 403, False),
        (["pve:lab", "pve:admin"], ["pve:admin"], 200, False),
        (["pve:admin", "pve:lab"], None, 200, False),
    ],
)
async def test_only_the_owner_lifts_a_narrow_first_grant(protected, issuer, caplog, order, scopes, status, warned):
    site = await protected(grants={name: GRANTS[name] for name in order}, scopes=scopes)
    token = issuer.token(scope=await what_a_client_asks_for(site))
    start = await site.http.post(
        "/api/power_guests", json={"guests": "build", "action": "start", "dry_run": True}, headers=bearer(token)
    )
    assert start.status_code == status
    assert ("gets only 'pve:lab'" in caplog.text) == warned


async def test_a_token_with_two_grants_gets_the_first_alone_whatever_clients_are_told(protected, issuer):
    grants = {"contractor": {"allow": {"guests": ["tag:lab"]}}, "pve:admin": {"access": "full"}}
    site = await protected(grants=grants, scopes=["pve:admin"])
    both = await site.mcp("ann", token=issuer.token(scope="pve:admin contractor"))
    assert "web" not in [row["name"] for row in await both.rows("list_guests")]
    assert (await both.error("power_guests", guests="wiki", action="stop"))["code"] == "access_denied"


async def test_a_key_without_alg_verifies_each_algorithm_of_its_type(protected, issuer):
    keys = [(name, RSA_KEY) for name in ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")]
    keys += [("ES256", EC_KEY), ("EdDSA", ed25519.Ed25519PrivateKey.generate())]
    keys += [("ES384", ec.generate_private_key(ec.SECP384R1())), ("ES512", ec.generate_private_key(ec.SECP521R1()))]
    keys += [("EdDSA", ed448.Ed448PrivateKey.generate())]
    issuer.keys += ["no key", {"kty": "RSA", "kid": "broken", "n": "AA", "e": "AA"}, {"kty": "new", "kid": "unknown"}]
    for number, (algorithm, key) in enumerate(keys):
        issuer.publish(str(number), algorithm, key)
    site = await protected()
    for number, (algorithm, key) in enumerate(keys):
        assert (await ask(site, issuer.token(key, algorithm, str(number)))).status_code == 200, algorithm


async def test_a_token_cannot_choose_an_algorithm_that_its_key_is_not_for(protected, issuer):
    issuer.publish("only-ps256", "PS256", RSA_KEY, alg="PS256")
    issuer.publish("encrypts", "RS256", RSA_KEY, use="enc")
    issuer.publish("wraps", "RS256", RSA_KEY, alg="RSA-OAEP")
    issuer.publish("ec", "ES256", EC_KEY)
    issuer.keys.append({"kty": "oct", "kid": "shared", "k": jwt.utils.base64url_encode(b"x" * 32).decode()})
    site = await protected()
    tokens = {
        "not the key's own": issuer.token(RSA_KEY, "RS256", "only-ps256"),
        "a key for encryption": issuer.token(RSA_KEY, "RS256", "encrypts"),
        "an algorithm for encryption": issuer.token(RSA_KEY, "RS256", "wraps"),
        "RSA on a curve": issuer.token(RSA_KEY, "PS256", "ec"),
        "a published secret": issuer.token("x" * 32, "HS256", "shared"),
        "no key named, of several": issuer.token(kid=None),
    }
    assert {why: (await ask(site, token)).status_code for why, token in tokens.items()} == dict.fromkeys(tokens, 401)
    assert (await ask(site, issuer.token(RSA_KEY, "PS256", "only-ps256"))).status_code == 200


async def test_a_token_need_not_name_the_only_key(protected, issuer):
    assert (await ask(await protected(), issuer.token(RSA_KEY, "PS256", kid=None))).status_code == 200


async def test_new_keys_are_taken_up_and_withdrawn_ones_dropped(protected, issuer):
    site = await protected()
    assert (await ask(site, issuer.token())).status_code == 200
    await skip(oauth.REFETCH_SECONDS)
    issuer.keys.clear()
    issuer.publish("ec", "ES256", EC_KEY)
    assert (await ask(site, issuer.token(EC_KEY, "ES256", "ec"))).status_code == 200
    assert (await ask(site, issuer.token())).status_code == 401


async def test_without_the_providers_keys_tokens_wait_and_client_keys_work(protected, issuer):
    issuer.pages.clear()
    site = await protected({"ann": {}})
    assert (await ask(site, issuer.token())).status_code == 503
    assert (await site.post("ann", "/api/list_guests")).status_code == 200


async def test_a_nested_claim_is_matched_by_whole_values(protected, issuer):
    site = await protected(claim="realm_access.roles", audience="steward")
    for roles, status in [(["x", "pve:lab"], 200), ("pve:lab", 200), ("former pve:lab", 403), (7, 403)]:
        assert (await ask(site, issuer.token(aud="steward", realm_access={"roles": roles}))).status_code == status


async def test_a_subject_cannot_pass_for_a_client_of_the_same_name(protected, issuer, sim):
    site = await protected({"ann": {"access": "full"}})
    plan = (await site.post("ann", "/api/power_guests", guests="web", action="stop")).json()
    confirmed = {"plan_id": plan["plan_id"], "confirm": plan["confirm"]}
    for subject in ("ann", "key:ann"):
        answer = await site.http.post("/api/apply_plan", json=confirmed, headers=bearer(issuer.token(sub=subject)))
        assert answer.status_code == 404
    assert not writes(sim)
