import base64

import pytest

from pve_steward.simulator import presets
from tests.simulator.client import Client, Refusal


@pytest.fixture
def api():
    return Client(presets.build())


async def test_a_new_token_has_only_what_both_it_and_its_owner_were_granted(api):
    await api("POST", "/access/users", userid="ci@pve")
    token = await api("POST", "/access/users/ci@pve/token/deploy")
    login = {"Authorization": f"PVEAPIToken={token['full-tokenid']}={token['value']}"}

    async def guests():
        return [row["vmid"] for row in (await api.http.get("/cluster/resources?type=vm", headers=login)).json()["data"]]

    await api.http.put("/access/acl", data={"path": "/vms/100", "roles": "PVEAuditor", "tokens": "ci@pve!deploy"})
    assert await guests() == []
    await api.http.put("/access/acl", data={"path": "/", "roles": "PVEAuditor", "users": "ci@pve"})
    assert await guests() == [100]
    await api("DELETE", "/access/users/ci@pve")
    assert (await api.http.get("/version", headers=login)).status_code == 401
    assert not [acl for acl in await api("GET", "/access/acl") if "ci@pve" in acl["ugid"]]


async def test_a_users_groups_are_replaced_unless_appended(api):
    await api("POST", "/access/groups", groupid="night")
    await api("PUT", "/access/users/operator@pve", groups="night", append=1)
    assert (await api("GET", "/access/users/operator@pve"))["groups"] == ["night", "operators"]
    await api("PUT", "/access/users/operator@pve", groups="night")
    assert (await api("GET", "/access/groups/operators"))["members"] == []
    await api("DELETE", "/access/groups/night")
    with pytest.raises(Refusal, match="500 update user failed: no such group 'night'"):
        await api("PUT", "/access/users/operator@pve", groups="night")


async def test_the_healthy_cluster_has_second_factors_and_expiring_tokens():
    api = Client(presets.build("healthy"))
    steward = next(user for user in await api("GET", "/access/users", full=1) if user["userid"] == "steward@pve")
    assert [token["expire"] > api.sim.clock.now() for token in steward["tokens"]] == [True, True]
    assert {"root@pam", "steward@pve"} <= {user["userid"] for user in await api("GET", "/access/tfa")}


async def test_a_guest_is_in_one_pool(api):
    await api("POST", "/pools", poolid="lab/new")
    with pytest.raises(Refusal, match="VM 100 belongs already to pool 'production' and 'allow-move' is not set"):
        await api("PUT", "/pools", poolid="lab/new", vms=100)
    await api("PUT", "/pools", poolid="lab/new", vms=100, allow_move=1)
    assert [member["name"] for member in (await api("GET", "/pools", poolid="lab/new"))[0]["members"]] == ["web"]
    assert 100 not in api.sim.pools["production"].vms
    with pytest.raises(Refusal, match=r"is not empty \(contains VM 100\)"):
        await api("DELETE", "/pools", poolid="lab/new")


@pytest.mark.parametrize("base", ["/cluster", "/nodes/pve1", "/nodes/pve1/lxc/200"])
async def test_a_new_firewall_rule_is_off_and_first(api, base):
    path = f"{base}/firewall/rules"
    await api("POST", path, type="in", action="ACCEPT", enable=1)
    digest = (await api("GET", path))[0]["digest"]
    await api("POST", path, type="in", action="DROP", pos=1)
    assert [(rule["action"], rule["enable"]) for rule in await api("GET", path)] == [("DROP", 0), ("ACCEPT", 1)]
    with pytest.raises(Refusal, match="detected modified configuration"):
        await api("DELETE", f"{path}/0", digest=digest)
    await api("PUT", f"{path}/0", moveto=2, enable=1)
    assert [(rule["action"], rule["enable"]) for rule in await api("GET", path)] == [("ACCEPT", 1), ("DROP", 0)]


async def test_secrets_show_where_proxmox_shows_them(api):
    await api("POST", "/cluster/acme/plugins", id="other", type="dns", data=base64.b64encode(b"KEY=hidden").decode())
    assert (await api("GET", "/cluster/acme/plugins/other"))["data"] == "KEY=hidden"
    await api("POST", "/cluster/metrics/server/flux", type="influxdb", server="flux.example", port=8086, token="hidden")
    assert "hidden" not in str(await api("GET", "/cluster/metrics/server/flux"))


@pytest.mark.parametrize(
    ("method", "path", "params"),
    [
        ("POST", "/access/users", {"userid": "x@pve"}),
        ("POST", "/access/users/root@pam/token/mine", {}),
        ("PUT", "/access/acl", {"path": "/", "roles": "Administrator", "users": "test@pve"}),
        ("POST", "/access/groups", {"groupid": "x"}),
        ("POST", "/pools", {"poolid": "x"}),
        ("PUT", "/cluster/options", {"keyboard": "de"}),
        ("GET", "/cluster/acme/plugins", {}),
        ("DELETE", "/cluster/acme/account/default", {}),
        ("DELETE", "/cluster/backup/nightly", {}),
        ("GET", "/nodes/pve1/query-url-metadata", {"url": "https://mirror.example/a.iso"}),
    ],
)
async def test_an_auditor_is_refused(method, path, params):
    answer = await Client(presets.build(), {"/": "PVEAuditor"}).http.request(method, path, params=params)
    assert answer.status_code == 403


async def test_a_standalone_node_has_nothing_to_join(api):
    assert len((await api("GET", "/cluster/config/join"))["nodelist"]) == 3
    api.sim.name = None
    with pytest.raises(Refusal, match="424"):
        await api("GET", "/cluster/config/join")
