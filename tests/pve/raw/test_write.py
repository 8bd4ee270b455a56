import json
import stat
from pathlib import Path

import pytest

from pve_steward.simulator import Fault, presets
from tests.harness import writes

WEB = "/nodes/pve1/qemu/100"
SECRET = "hunter2-very-secret"


async def write(assistant, method, path, /, **params):
    return await assistant.change("write_api", method=method, path=path, params=params)


async def plan(assistant, method, path, /, **params):
    return await assistant.raw("write_api", method=method, path=path, params=params, dry_run=True)


def stored(tmp_path):
    return b"".join(file.read_bytes() for file in (tmp_path / "state").glob("steward.db*"))


@pytest.fixture(params=["own schema", 8, 9])
def sim(request, real_schema):
    return presets.build("demo") if request.param == "own schema" else real_schema(request.param)


async def test_groups_users_and_pools_are_created_updated_and_deleted(assistant, sim):
    await write(assistant, "POST", "/access/groups", groupid="ops", comment="old")
    updated = await write(assistant, "PUT", "/access/groups/ops", comment="new")
    assert updated["steps"] == ["done: PUT /access/groups/ops comment=new (was old)"]
    await write(assistant, "POST", "/access/users", userid="ann@pve", groups=["ops"], enable="yes")
    group = await assistant.rows("read_api", path="/access/groups/ops", fields=["comment", "members"])
    assert group == [{"comment": "new", "members": ["ann@pve"]}]
    await write(assistant, "POST", "/pools", poolid="new")
    await write(assistant, "PUT", "/pools", poolid="new", storage=["local"])
    await write(assistant, "PUT", "/pools", poolid="new", storage="local", delete=True)
    for path in ("/access/users/ann@pve", "/access/groups/ops", "/pools/new"):
        await write(assistant, "DELETE", path)
    assert "ann@pve" not in sim.access.users and "ops" not in sim.access.groups and "new" not in sim.pools


async def test_metric_servers_and_acme_objects_are_deleted(connect, sim):
    sim.access.users["root@pam"].password = SECRET
    root = await connect(sim, target={"token_id": None, "token_secret": None, "user": "root@pam", "password": SECRET})
    assert await root.rows("read_api", path="/cluster/acme/account/default")
    for path in ("/cluster/metrics/server/influx", "/cluster/acme/plugins/dns", "/cluster/acme/account/default"):
        await write(root, "DELETE", path)
    assert not sim.metric_servers and not sim.acme_accounts and "dns" not in sim.acme_plugins


async def test_bad_parameters_are_refused_before_anything_is_sent(assistant, sim):
    for method, path, params, hint in [
        ("PUT", f"{WEB}/config", {"memroy": 1}, "memory"),
        ("PUT", f"{WEB}/config", {"cores": "four"}, "integer"),
        ("PUT", f"{WEB}/config", {"cores": 0}, "range"),
        ("PUT", f"{WEB}/config", {"cores": [1, 2]}, "one value"),
        ("PUT", f"{WEB}/config", {"net0": "virtio,brigde=vmbr0"}, "bridge"),
        ("PUT", f"{WEB}/config", {"vmid": 101, "cores": 1}, "path"),
        ("PUT", f"{WEB}/config", {"cipassword": "**********"}, "masked"),
        ("PUT", f"{WEB}/cofnig", {}, f"{WEB}/config"),
        ("POST", "/access/groups", {}, "groupid"),
        ("PUT", "/access/groups", {}, "takes no PUT"),
        ("POST", "/nodes/localhost/qemu/100/status/stop", {}, "localhost"),
        ("GET", "/version", {}, "changes nothing"),
        ("POST", "/access/ticket", {}, "login"),
        ("DELETE", "/nodes/pve1/storage/local/content/iso/absent.iso", {}, "No volume"),
    ]:
        assert hint in (await assistant.error("write_api", method=method, path=path, params=params))["message"]
    assert not writes(sim)


async def test_the_plan_warns_where_proxmox_surprises(assistant):
    rule = await plan(assistant, "POST", f"{WEB}/firewall/rules", type="in", action="ACCEPT")
    assert "disabled" in rule["warnings"][0] and "first" in rule["warnings"][1]
    assert "replaces" in (await plan(assistant, "PUT", "/access/users/steward@pve", groups="x"))["warnings"][0]
    assert "warnings" not in await plan(assistant, "PUT", "/access/users/steward@pve", groups="x", append=1)


async def test_a_rule_that_moved_since_the_plan_is_not_deleted(assistant, sim):
    planned = await plan(assistant, "DELETE", f"{WEB}/firewall/rules/0")
    assert "HTTPS" in planned["steps"][0]
    await write(assistant, "POST", f"{WEB}/firewall/rules", type="in", action="DROP", enable=True)
    error = await assistant.error("apply_plan", plan_id=planned["plan_id"], confirm=planned["confirm"])
    assert error["code"] == "plan_stale" and len(sim.firewalls["100"].rules) == 3


async def test_a_simple_update_is_undone(assistant, sim):
    before = dict(sim.guests[102].config)
    done = await write(assistant, "PUT", "/nodes/pve1/qemu/102/config", cores=7, cpuunits=50, tags=["B", "a"])
    assert sim.guests[102].config["cores"] == 7
    await assistant.change("control_job", job_id=done["job_id"], action="undo")
    assert sim.guests[102].config == before


async def test_a_task_is_followed_and_a_lost_answer_settled(assistant, sim):
    await write(assistant, "POST", "/nodes/PVE1/qemu/100/status/stop")
    assert sim.guests[100].status == "stopped"
    sim.faults.append(Fault(method="POST", path="*/start", task_error="no such ISO"))
    assert (await assistant.attempt("write_api", method="POST", path=f"{WEB}/status/start"))["status"] == "failed"
    sim.faults.append(Fault(method="DELETE", drop="after"))
    await write(assistant, "DELETE", "/cluster/metrics/server/influx")
    assert writes(sim).count("DELETE /cluster/metrics/server/influx") == 1


@pytest.mark.posix
async def test_a_new_tokens_secret_goes_to_a_private_file(assistant, sim, tmp_path):
    done = await write(assistant, "POST", "/access/users/steward@pve/token/new")
    file, secret = Path(done["result"]["secret_file"]), sim.access.tokens["steward@pve!new"].secret
    assert file.read_text().strip() == secret and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert secret not in assistant.text and secret.encode() not in stored(tmp_path)


async def test_a_secret_parameter_reaches_proxmox_alone(assistant, sim, tmp_path):
    await write(assistant, "POST", "/access/users", userid="ann@pve", password=SECRET)
    assert sim.access.users["ann@pve"].password == SECRET
    assert SECRET not in assistant.text and SECRET.encode() not in stored(tmp_path)


async def test_a_new_vm_takes_its_password_only_as_a_hash(assistant, sim):
    refused = await plan(assistant, "POST", "/nodes/pve1/qemu", vmid=700, cipassword=SECRET)
    assert refused["error"]["code"] == "invalid_argument" and not writes(sim)
    await write(assistant, "POST", "/nodes/pve1/qemu", vmid=700, cipassword="$5$salt$hash")
    assert sim.guests[700].config["cipassword"] == "$5$salt$hash"


@pytest.mark.invalid_requests
@pytest.mark.parametrize("sim", [9], indirect=True)
async def test_answers_are_redacted_and_bounded(assistant, sim, tmp_path):
    report = f"cipassword: {SECRET}\nnetbox: ipam\n\ttoken {SECRET}\n" + "a line\n" * 50_000
    for method, path, params, data in [
        ("GET", "/nodes/pve1/report", {}, report),
        ("POST", "/storage", {"storage": "new", "type": "pbs"}, {"config": {"encryption-key": SECRET}}),
        ("POST", "/cluster/config/nodes/pve4", {}, {"corosync_authkey": SECRET}),
    ]:
        sim.faults.append(Fault(method=method, path=path, body=json.dumps({"data": data}).encode()))
        done = await write(assistant, method, path, **params)
        assert done["risk"] == "destructive" and "*****" in str(done["result"]["answers"])
        assert SECRET not in assistant.text and SECRET.encode() not in stored(tmp_path)


@pytest.mark.parametrize("sim", [9], indirect=True)
async def test_a_batch_cannot_hide_what_has_rules_of_its_own(assistant):
    assert "no rollback" in (await plan(assistant, "PUT", "/nodes/pve1/network"))["warnings"][0]
    for inner in ("qemu/100/agent/exec", "qemu/100/vncproxy", "execute", "../../access/ticket"):
        batch = json.dumps([{"method": "POST", "path": inner}])
        assert "error" in await plan(assistant, "POST", "/nodes/pve1/execute", commands=batch)


@pytest.mark.parametrize("sim", ["own schema"], indirect=True)
async def test_a_refusal_shows_nothing_of_a_hidden_guest(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["100"]}}, access="operate")
    for params in ({"name": "x"}, {"name": "x", "protection": 0}):
        refused = await plan(assistant, "PUT", "/nodes/pve1/qemu/102/config", **params)
        assert refused["error"]["code"] in ("out_of_scope", "access_denied") and "build" not in assistant.text
