import json

import pytest

from pve_steward.simulator import Fault
from tests.harness import writes

WEB = "/nodes/pve1/qemu/100"
SECRET = "hunter2-very-secret"
SCOPE = {"allow": {"guests": ["100", "200"], "nodes": ["pve1"], "storages": ["TrueNas_NVMe", "local"]}}


def answer_with(sim, path, data):
    sim.faults.append(Fault(path=path, body=json.dumps({"data": data}).encode()))


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/access/users", "steward@pve"),
        ("/access/users/steward@pve", "mcp"),
        ("/pools", "lab"),
        ("/cluster/metrics/server", "influx"),
        ("/cluster/metrics/server/influx", "10.20.0.206"),
        ("/cluster/acme/account", "default"),
        ("/cluster/acme/plugins", "cf"),
        ("/cluster/acme/plugins/dns", "cf"),
        ("/cluster/config/join", "pve2"),
        ("api2/json//nodes/PVE1/qemu/100/config/", "web"),
    ],
)
async def test_any_path_is_read(assistant, sim, path, shown):
    await assistant.call("read_api", path=path)
    assert shown in assistant.text and "made-up-dns-token" not in assistant.text
    assert not [request for request in sim.requests if request.path.startswith("/pve-docs")]


async def test_rows_are_filtered_sorted_chosen_and_paged(assistant, sim):
    ask = {"path": "/cluster/resources", "filter": ["type=qemu", "vmid<9000"], "sort": "-vmid", "fields": ["vmid"]}
    page, seen = await assistant.call("read_api", **ask, limit=3), []
    while "next_cursor" in page:
        seen += page["rows"]
        sim.advance(60)
        page = await assistant.call("read_api", **ask, limit=3, cursor=page["next_cursor"])
    vms = sorted((vmid for vmid, guest in sim.guests.items() if guest.kind == "qemu" and vmid < 9000), reverse=True)
    assert seen + page["rows"] == [[vmid] for vmid in vms]
    assert await assistant.rows("read_api", path=f"{WEB}/config", fields=["name", "nme"]) == [
        {"name": "web", "nme": None}
    ]
    assert "Did you mean name?" in assistant.text
    assert "vmid" in (await assistant.error("read_api", path="/cluster/resources", filter="vmd=1"))["message"]


async def test_a_large_object_is_an_outline_that_opens_and_a_script_gets_it_whole(assistant, sim):
    answer_with(sim, "/cluster/options", {"small": 1, "map": {"osds": [{"id": n} for n in range(2000)], "epoch": 7}})
    rows = await assistant.rows("read_api", path="/cluster/options")
    assert rows == [{"key": "map", "value": "<open=map: keys osds, epoch>"}, {"key": "small", "value": 1}]
    rows = await assistant.rows("read_api", path="/cluster/options", open="map")
    assert rows[1]["value"] == "<open=map.osds: 2000 items>"
    assert (await assistant.call("read_api", path="/cluster/options", open="map.osds"))["total"] == 2000
    code = 'len((await read_api("/cluster/options"))["map"]["osds"])'
    assert (await assistant.call("run_script", code=code))["result"] == 2000


@pytest.mark.invalid_requests
async def test_a_typo_or_a_wrong_node_is_explained(assistant):
    assert "/access/users" in (await assistant.error("read_api", path="/acess/users"))["message"]
    assert "enabled" in (await assistant.error("read_api", path="/access/users", params={"enabld": 1}))["message"]
    assert WEB in (await assistant.error("read_api", path="/nodes/pve2/qemu/100/config"))["next"]


@pytest.mark.parametrize(
    ("path", "params", "code"),
    [
        ("/nodes/localhost/status", {}, "not_found"),
        ("/nodes/elsewhere.invalid/status", {}, "not_found"),
        ("/cluster/mapping/pci", {"check-node": "elsewhere.invalid"}, "not_found"),
        (f"{WEB}/migrate", {"target": "localhost"}, "not_found"),
        (f"{WEB}/../101/config", {}, "invalid_argument"),
        (f"{WEB}/config?current=1", {}, "invalid_argument"),
        (f"{WEB}/agent%252Ffile-read", {}, "invalid_argument"),
        (f"{WEB}//agent%2Ffile-read/", {"file": "/etc/hostname"}, "not_a_read"),
        ("/nodes/pve1/report", {}, "not_a_read"),
        ("/nodes/pve1/scan/nfs", {"server": "nas.invalid"}, "not_a_read"),
        (f"{WEB}/vncwebsocket", {}, "unsupported"),
    ],
)
async def test_what_is_no_plain_read_is_never_sent(assistant, sim, path, params, code):
    assert (await assistant.error("read_api", path=path, params=params))["code"] == code
    assert {request.path for request in sim.requests} <= {"/nodes"}


async def test_rows_outside_the_scope_are_left_out(connect, sim):
    sim.add_user("eve@pve", acl={"/vms/101": "PVEAuditor", "/storage/tank": "PVEAuditor", "/vms/100": "PVEAuditor"})
    assistant = await connect(sim, target=SCOPE)
    nas = "/nodes/pve1/storage/TrueNas_NVMe"
    for path, params, column, shown in [
        ("/cluster/resources", {"type": "vm"}, "vmid", {100, 200}),
        ("/cluster/resources", {"type": "storage"}, "id", {"storage/pve1/local", "storage/pve1/TrueNas_NVMe"}),
        ("/nodes", {}, "node", {"pve1"}),
        ("/cluster/status", {}, "name", {"homelab", "pve1"}),
        ("/storage", {}, "storage", {"local", "TrueNas_NVMe"}),
        ("/nodes/pve1/qemu", {}, "vmid", {100}),
        (f"{nas}/content", {}, "vmid", {100, 200}),
        (f"{nas}/prunebackups", {"prune-backups": "keep-last=1"}, "vmid", {100, 200}),
        ("/cluster/ha/resources", {}, "sid", set()),
        ("/cluster/backup-info/not-backed-up", {}, "vmid", set()),
    ]:
        answer = await assistant.read("read_api", path=path, params=params, limit=500)
        assert {row[column] for row in answer["rows"]} == shown, path
        assert "Rows outside `allow` are left out." in answer["warnings"]
    sim.add_task("qmstart", 100), sim.add_task("qmstart", 102)
    for path in ("/cluster/tasks", "/nodes/pve1/tasks"):
        assert "100" in (ids := {row["id"] for row in await assistant.rows("read_api", path=path)})
        assert ids <= {"100", "200"}
    paths = {row["path"] for row in await assistant.rows("read_api", path="/access/acl")}
    assert "/vms/100" in paths and not paths & {"/vms/101", "/storage/tank"}
    sim.pools["lab"].vms[:] = [100, 102]
    [pool] = await assistant.rows("read_api", path="/pools", params={"poolid": "lab"})
    assert [member["vmid"] for member in pool["members"]] == [100]


async def test_what_is_outside_the_scope_or_cannot_be_attributed_is_refused_unsent(connect, sim):
    other = sim.add_backup(102, "TrueNas_NVMe").name
    assistant = await connect(sim, target=SCOPE)
    for path, params in [
        ("/nodes/pve1/qemu/102/config", {}),
        ("/nodes/pve1/qemu/+102/config", {}),
        ("/nodes/pve1/storage/tank/content", {}),
        ("/storage/tank", {}),
        (f"/nodes/pve1/storage/TrueNas_NVMe/content/{other}", {}),
        ("/nodes/pve1/vzdump/extractconfig", {"volume": f"TrueNas_NVMe:{other}"}),
        ("/nodes/pve1/vzdump/extractconfig", {"volume": f"local:iso/../{other}"}),
        ("/nodes/pve1/vzdump/extractconfig", {"volume": "/mnt/dump/vzdump-qemu-100-x.vma"}),
        (f"/nodes/pve1/tasks/{sim.add_task('qmstart', 102).upid}/log", {}),
        (f"/nodes/pve1/tasks/{sim.add_task('vzdump').upid}/log", {}),
        ("/nodes/pve1/tasks", {"vmid": 102}),
        ("/cluster/ha/resources/vm:101", {}),
        ("/nodes/pve1/replication/102-0/log", {}),
        ("/access/permissions", {"path": "/vms/102"}),
        *((path, {}) for path in ("/cluster/log", "/nodes/pve1/syslog", "/cluster/config/join", "/cluster/invented")),
    ]:
        assert (await assistant.error("read_api", path=path, params=params))["code"] == "out_of_scope", path
    assert (await assistant.error("read_api", path="/nodes/pve2/status"))["code"] == "not_found"
    assert {request.path for request in sim.requests} == {"/cluster/resources"}
    assert (await assistant.error("read_api", path="/cluster/backup/daily-local"))["code"] == "out_of_scope"
    assert await assistant.rows("read_api", path=f"/nodes/pve1/tasks/{sim.add_task('qmstart', 100).upid}/log")


@pytest.mark.invalid_requests
@pytest.mark.parametrize(
    ("path", "data"),
    [
        (f"{WEB}/snapshot/a/config", {"cipassword": SECRET}),
        (f"{WEB}/pending", [{"key": "cipassword", "value": SECRET, "pending": SECRET}]),
        (f"{WEB}/cloudinit", [{"key": "cipassword", "old": SECRET, "new": SECRET}]),
        (f"{WEB}/cloudinit/dump", f"#cloud-config\npassword: {SECRET}\n"),
        ("/nodes/pve1/vzdump/extractconfig", f"cores: 1\ncipassword: {SECRET}\nenv: A=1\0B={SECRET}\n"),
        ("/nodes/pve1/lxc/200/config", {"env": f"A={SECRET}", "lxc": [["lxc.environment", f"B={SECRET}"]]}),
        ("/cluster/acme/plugins", [{"data": SECRET}]),
        ("/access/domains/sso", {"client-key": SECRET, "tfa": f"type=yubico,key={SECRET}"}),
        ("/access/users", [{"keys": SECRET}]),
        ("/cluster/sdn/ipams", [{"token": SECRET}]),
        ("/cluster/sdn/dns", [{"key": SECRET}]),
        ("/nodes/pve1/subscription", {"key": SECRET}),
        ("/cluster/options", {"http_proxy": f"http://user:{SECRET}@proxy.invalid:3128"}),
        ("/cluster/metrics/server/otel", {"otel-headers": SECRET}),
        ("/cluster/notifications/endpoints/webhook", [dict.fromkeys(["header", "secret", "url", "body"], SECRET)]),
        ("/nodes/pve1/ceph/cfg/db", [{"name": "rgw_keystone_admin_password", "value": SECRET}]),
        ("/nodes/pve1/ceph/cfg/raw", f"[client]\n  rgw_ldap_secret = {SECRET}\n"),
        ("/cluster/log", [{"msg": f"update VM 100: -cipassword {SECRET}"}]),
        ("/cluster/options", {"a": [{"b": dict.fromkeys(["ticket", "CSRFPreventionToken", "password"], SECRET)}]}),
    ],
)
async def test_secrets_are_masked_and_no_filter_can_probe_them(assistant, sim, path, data):
    answer_with(sim, path, data)
    await assistant.call("read_api", path=path)
    assert SECRET not in assistant.text and "*****" in assistant.text
    assert (await assistant.call("read_api", path=path, filter="hunter2"))["total"] == 0
    assert not writes(sim)


async def test_a_field_name_too_long_for_a_column_is_refused(assistant):
    error = await assistant.error("read_api", path="/nodes/pve1/status", fields=["a" * 60_000])
    assert error["code"] == "too_large"
