"""`allow` and `protect` hold for every request, however it is made, and fail closed."""

import pytest

from pve_steward.simulator import presets
from tests.harness import writes

PROD = {"protect": {"guests": ["tag:prod"]}}
LAB = {"allow": {"guests": ["tag:lab"]}}


def backup_of(sim, vmid):
    return next(volume.name for volume in sim.storages["TrueNas_NVMe"].on("pve1").values() if volume.vmid == vmid)


@pytest.mark.parametrize(
    "allow",
    [{"guests": ["tag:lab"]}, {"guests": ["*", "-web"]}, {"guests": []}, {"nodes": ["pve2"]}, {"types": ["container"]}],
)
async def test_a_guest_outside_the_scope_is_neither_seen_nor_touched(connect, sim, allow):
    assistant = await connect(sim, target={"allow": allow})
    assert 100 not in [row["id"] for row in await assistant.rows("list_guests")]
    assert (await assistant.error("get_guest", guest="100"))["code"] == "not_found"
    assert "web" not in (await assistant.error("get_guest", guest="webb"))["message"].replace("webb", "")
    assert (await assistant.error("power_guests", guests=["100"], action="stop"))["code"] == "not_found"
    raw = await assistant.error("write_api", method="POST", path="/nodes/pve1/qemu/100/status/stop")
    assert raw["code"] in ("out_of_scope", "not_found")
    assert not writes(sim)


async def test_only_allowed_actions_pass(connect, sim):
    assistant = await connect(sim, target={"allow": {"actions": ["start", "shutdown"]}})
    assert (await assistant.error("power_guests", guests=["web"], action="stop"))["code"] == "out_of_scope"
    forced = {"method": "POST", "path": "/nodes/pve1/qemu/100/status/shutdown", "params": {"forceStop": 1}}
    assert (await assistant.error("write_api", **forced))["code"] == "out_of_scope"
    assert not writes(sim)
    await assistant.change("power_guests", guests=["web"], action="shutdown")


async def test_a_protected_guest_may_be_started_and_snapshotted_but_not_stopped(connect, sim):
    sim.guests[100].status = "stopped"
    assistant = await connect(sim, target=PROD)
    await assistant.change("power_guests", guests=["web"], action="start")
    await assistant.change("create_snapshot", guests=["web"], name="kept")
    assert (await assistant.error("power_guests", guests=["web"], action="stop"))["code"] == "protected"
    assert sim.guests[100].status == "running"


async def test_a_group_selector_skips_protected_guests_and_says_so(connect, sim):
    assistant = await connect(sim, target={"protect": {"guests": ["web"]}})
    answer = await assistant.change("power_guests", guests=["node:pve1"], action="stop")
    assert any("Skipped web (100)" in warning for warning in answer["warnings"])
    assert (sim.guests[100].status, sim.guests[200].status) == ("running", "stopped")


INDIRECT = [
    ("POST", "/nodes/pve1/stopall", {}),
    ("POST", "/nodes/pve1/stopall", {"vms": "102,100"}),
    ("POST", "/cluster/bulk-action/guest/shutdown", {}),
    ("POST", "/nodes/pve1/status", {"command": "reboot"}),
    ("POST", "/cluster/ha/resources", {"sid": "vm:100", "state": "stopped"}),
    ("PUT", "/pools", {"poolid": "production", "vms": "100", "delete": 1}),
    ("POST", "/nodes/pve1/qemu/100/clone", {"newid": 500}),
    ("PUT", "/nodes/pve1/qemu/102/config", {"scsi1": "local-lvm:vm-100-disk-0"}),
    ("PUT", "/nodes/pve1/qemu/102/config", {"scsi1": "local-lvm:0,import-from=local-lvm:vm-100-disk-0"}),
    ("PUT", "/nodes/pve1/qemu/102/config", {"scsi1": "/dev/pve/vm-100-disk-0"}),
    ("PUT", "/nodes/pve1/qemu/102/config", {"hookscript": "local:snippets/x.sh"}),
    ("POST", "/nodes/pve1/qemu/102/move_disk", {"disk": "scsi0", "target-vmid": 100}),
    ("POST", "/nodes/pve1/qemu", {"vmid": 500, "archive": "TrueNas_NVMe:{backup}"}),
    ("DELETE", "/nodes/pve1/storage/local-lvm/content/vm-100-disk-0", {}),
    ("DELETE", "/nodes/pve1/storage/TrueNas_NVMe/content/TrueNas_NVMe:{backup}", {}),
    ("DELETE", "/nodes/pve1/storage/TrueNas_NVMe/prunebackups", {"prune-backups": "keep-last=1"}),
    ("POST", "/nodes/pve1/vzdump", {"all": 1, "storage": "TrueNas_NVMe"}),
    ("PUT", "/cluster/backup/nightly", {"prune-backups": "keep-last=1"}),
    ("PUT", "/access/acl", {"path": "/", "roles": "Administrator", "users": "operator@pve"}),
    ("POST", "/access/users/steward@pve/token/second", {}),
    ("PUT", "/nodes/pve1/network", {}),
]


@pytest.mark.parametrize("scope", [PROD, LAB], ids=["protect", "allow"])
@pytest.mark.parametrize(("method", "path", "params"), INDIRECT)
async def test_no_request_reaches_a_guest_by_a_detour(connect, sim, scope, method, path, params):
    assistant, backup = await connect(sim, target=scope), backup_of(sim, 100)
    params = {key: value.format(backup=backup) if isinstance(value, str) else value for key, value in params.items()}
    error = await assistant.error("write_api", method=method, path=path.format(backup=backup), params=params)
    assert error["code"] in ("protected", "out_of_scope"), error
    assert not writes(sim)


async def test_a_change_cannot_move_a_guest_out_of_the_scope(connect, sim):
    assistant = await connect(sim, target=LAB)
    for params in ({"tags": "other"}, {"delete": "tags"}):
        error = await assistant.error("write_api", method="PUT", path="/nodes/pve1/qemu/102/config", params=params)
        assert error["code"] == "out_of_scope"
    await assistant.change("write_api", method="PUT", path="/nodes/pve1/qemu/102/config", params={"tags": "lab;x"})


async def test_a_protected_guest_migrates_live_only_with_approval(connect, sim):
    assistant = await connect(sim, target=PROD, confirm="destructive")
    live = {"target": "pve3", "online": 1, "with-local-disks": 1}
    plan = await assistant.call("write_api", method="POST", path="/nodes/pve1/qemu/100/migrate", params=live)
    assert (plan["status"], writes(sim)) == ("needs_confirmation", [])


async def test_a_pool_that_the_token_cannot_see_protects_every_guest(connect, sim):
    sim.add_token("ops@pve!mcp", presets.TOKEN_SECRET, {"/vms": "PVEVMAdmin"})
    assistant = await connect(sim, target={"token_id": "ops@pve!mcp", "protect": {"guests": ["pool:production"]}})
    error = await assistant.error("power_guests", guests=["web"], action="stop")
    assert (error["code"], writes(sim)) == ("protected", [])
    assert "Pool.Audit" in error["next"]


async def test_a_guest_without_a_sample_is_protected_by_its_name(connect):
    sim = presets.build("demo", stats_lag=10)
    assistant = await connect(sim, target={"protect": {"guests": ["vault*"]}})
    await assistant.call("list_guests")
    sim.add_guest(300, "vault")
    del sim.samples[300]
    assert (await assistant.error("power_guests", guests=["300"], action="stop"))["code"] == "protected"


async def test_a_reused_id_is_not_taken_for_the_name_that_its_sample_still_shows(connect):
    sim = presets.build("demo", stats_lag=10)
    assistant = await connect(sim, target={"protect": {"guests": ["vault"]}})
    await assistant.call("list_guests")
    sim.guests[100].config["name"] = "vault"
    assert (await assistant.error("power_guests", guests=["web"], action="stop"))["code"] == "plan_stale"
    assert (await assistant.error("power_guests", guests=["100"], action="stop"))["code"] == "protected"
    assert not writes(sim)


async def test_a_guest_that_joins_a_protected_pool_after_the_plan_is_left_alone(connect, sim):
    assistant = await connect(sim, target={"protect": {"guests": ["pool:production"]}})
    sim.add_guest(300, "late")
    plan = await assistant.call("power_guests", guests=["late"], action="stop")
    sim.pools["production"].vms.append(300)
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (error["code"], "under `protect`" in error["message"]) == ("plan_stale", True)
    assert not writes(sim)


async def test_a_migration_does_not_drag_along_a_protected_companion(connect, assistant, sim):
    sim.add_guest(300, "sidecar", kind="lxc", node="pve2", storage="ceph-vm", ha="started")
    rule = {"rule": "pair", "type": "resource-affinity", "affinity": "positive", "resources": "vm:101,ct:300"}
    await assistant.change("write_api", method="POST", path="/cluster/ha/rules", params=rule)
    guarded = await connect(sim, target={"protect": {"guests": ["sidecar"]}})
    move = {"method": "POST", "path": "/cluster/ha/resources/vm:101/migrate", "params": {"node": "pve3"}}
    assert (await guarded.error("write_api", **move))["code"] == "protected"


async def test_a_raw_restore_does_not_write_to_a_storage_out_of_scope(connect, sim):
    backup = sim.add_backup(102, "TrueNas_NVMe")
    assistant = await connect(sim, target={"allow": {"storages": ["TrueNas_NVMe", "tank"]}})
    restore = {"vmid": 500, "archive": f"TrueNas_NVMe:{backup.name}"}
    error = await assistant.error("write_api", method="POST", path="/nodes/pve1/qemu", params=restore)
    assert (error["message"], writes(sim)) == ("Refused: storage local-lvm is not allowed.", [])
    await assistant.change("write_api", method="POST", path="/nodes/pve1/qemu", params=restore | {"storage": "tank"})
