"""Against a provider on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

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

    def publish(self, kid, algorithm, key):
        self.keys.append(jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": kid})

    def token(self, key=RSA_KEY, algorithm="RS256", kid="rsa", **changed):
        usual = {"iss": self.url, "aud": f"{URL}/mcp", "sub": "ann", "exp": time.time() + 300, "scope": "pve:admin"}
        claims = {name: value for name, value in (usual | changed).items() if value is not None}
        return jwt.encode(claims, key, algorithm, {"kid": kid})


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
