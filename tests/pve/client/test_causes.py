"""An error keeps its cause, and a plan foresees the causes that can be seen."""

import pytest

from pve_steward.simulator.faults import Fault
from tests.clock import skip
from tests.harness import writes

pytestmark = pytest.mark.anyio

QEMU_OPTIONS = "-device 'virtio-net-pci,netdev=net0' " * 90
LONG_VERDICTS = [
    f"start failed: command '/usr/bin/kvm -id 102 {QEMU_OPTIONS}-machine 'type=pc+pve0'' failed: got timeout",
    f"start failed: {QEMU_OPTIONS}: got timeout",
]


@pytest.mark.parametrize("verdict", LONG_VERDICTS, ids=["command", "other"])
async def test_a_long_verdict_keeps_its_end(assistant, sim, verdict):
    sim.guests[100].status = "stopped"
    log = [f"warning {number}: {'x' * 300}" for number in range(4)]
    sim.faults.append(Fault(path="*/status/start", task_error=verdict, task_log=log))
    job = await assistant.attempt("power_guests", guests=["web"], action="start")
    assert all("start failed" in text and "got timeout" in text for text in (job["error"]["message"], *job["steps"]))
    [upid] = [task.upid for task in sim.tasks.values() if task.status == verdict]
    for tool, arguments in [
        ("list_jobs", {}),
        ("get_job", {"job_id": job["job_id"]}),
        ("get_job", {"job_id": upid}),
        ("get_guest", {"guest": "web", "include": ["tasks"]}),
        ("check_health", {"guest": "web"}),
    ]:
        await assistant.raw(tool, **arguments)
        assert "got timeout" in assistant.text, tool
    assert "got timeout" in str(assistant.toolbox.audit.latest(5))


async def test_a_long_direct_error_keeps_its_end(assistant, sim):
    sim.faults.append(Fault(path="*/100/status/current", status=500, message=LONG_VERDICTS[1]))
    error = await assistant.error("power_guests", guests=["web"], action="stop")
    assert (error["code"], "got timeout" in error["message"]) == ("timeout", True)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("configure_guest", {"guest": "web", "cores": 3}), ("create_snapshot", {"guests": ["web"], "name": "cold"})],
)
async def test_a_write_without_quorum_names_it_in_the_plan_and_in_the_error(assistant, sim, tool, arguments):
    sim.nodes["pve2"].online = sim.nodes["pve3"].online = False
    plan = await assistant.call(tool, dry_run=True, **arguments)
    assert "The cluster has no quorum (2 of 3 nodes are out of sight)" in plan["warnings"][0]
    error = (await assistant.attempt(tool, **arguments))["error"]
    assert (error["code"], error["retry"], "has no quorum" in error["message"]) == ("no_quorum", "later", True)


async def test_a_plan_is_silent_where_a_qdevice_holds_the_quorum(assistant, sim):
    sim.nodes["pve2"].online = sim.nodes["pve3"].online = False
    sim.quorate = True
    await assistant.call("configure_guest", guest="web", cores=3, dry_run=True)
    assert "no quorum" not in assistant.text


async def test_the_lock_after_a_rollback_passes_by_itself(assistant, sim):
    await assistant.change("create_snapshot", guests=["web"], name="warm", include_ram=True)
    sim.task_seconds = 10
    await assistant.change("rollback_snapshot", guest="web", name="warm")
    error = (await assistant.attempt("configure_guest", guest="web", cores=3))["error"]
    assert (error["code"], error["retry"], sim.tasks.running()) == ("busy", "later", [])
    assert error["next"].startswith("Try again in 30 s")
    await skip(30)
    await assistant.change("configure_guest", guest="web", cores=3)


@pytest.mark.parametrize(
    ("vmid", "lock", "allowed"),
    [(100, "snapshot", []), (100, "backup", ["pause"]), (200, "backup", []), (200, "mounted", ["stop"])],
)
async def test_a_power_plan_foresees_what_a_lock_refuses(assistant, sim, vmid, lock, allowed):
    guest = sim.guests[vmid]
    guest.config["lock"], guest.status = lock, "running"
    only_for_vms = ["reset", "pause", "hibernate"] if guest.kind == "qemu" else []
    for action in {"stop", "shutdown", "reboot", *only_for_vms} - set(allowed):
        error = await assistant.error("power_guests", guests=[str(vmid)], action=action, dry_run=True)
        assert (error["code"], error["retry"]) == ("locked", "later"), action
    for action in allowed:
        await assistant.change("power_guests", guests=[str(vmid)], action=action)


@pytest.mark.parametrize(
    ("method", "call", "params"),
    [("POST", "status/stop", {}), ("PUT", "config", {"cores": 3}), ("POST", "snapshot", {"snapname": "cold"})],
)
async def test_a_raw_write_foresees_a_lock(assistant, sim, method, call, params):
    sim.guests[100].config["lock"] = "backup"
    job = await assistant.attempt("write_api", method=method, path=f"/nodes/pve1/qemu/100/{call}", params=params)
    assert "Proxmox will refuse this while web (100) is locked (backup)." in job["warnings"]
    assert job["error"]["code"] == "locked"


async def test_a_task_that_has_ended_is_never_said_to_be_cancelled(assistant, sim):
    task = sim.tasks.record("pve1", "qmsnapshot", "100", "root@pam", sim.clock.now())
    plan = await assistant.call("control_job", job_id=task.upid, action="cancel")
    task.end(sim.clock.now())
    late = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    again = await assistant.call("control_job", job_id=task.upid, action="cancel")
    raw = await assistant.error("write_api", method="DELETE", path=f"/nodes/pve1/tasks/{task.upid}")
    assert (late["code"], again["status"], raw["code"], writes(sim)) == ("plan_stale", "unchanged", "wrong_state", [])


async def test_a_vm_that_is_stopped_and_started_at_once_is_not_left_locked(assistant, sim):
    assistant.seconds_between_calls, sim.task_seconds, sim.guests[100].cleanup_seconds = 0, 2, 2
    await assistant.change("power_guests", guests=["web"], action="stop")
    await assistant.change("power_guests", guests=["web"], action="start")
    await assistant.change("configure_guest", guest="web", cores=3)


async def test_a_migration_that_meets_the_lock_of_a_cleanup_can_be_tried_later(assistant, sim):
    sim.guests[100].config_held = True
    answer = await assistant.attempt("migrate_guests", guests=["web"], node="pve2")
    assert "migration aborted" in answer["error"]["message"]
    assert (answer["error"]["code"], answer["error"]["retry"]) == ("busy", "later")


@pytest.mark.parametrize("times", [1, None], ids=["once", "again"])
async def test_a_vm_is_not_taken_for_gone_because_its_neighbour_has_just_left(assistant, sim, times):
    plan = await assistant.call("delete_guests", guests=["build"])
    message = "unable to find configuration file for VM 100 on node 'pve1'\n"
    sim.faults.append(Fault(path="*/102/status/current", times=times, status=500, message=message))
    answer = await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    if times == 1:
        assert 102 not in sim.guests
    else:
        assert (answer["error"]["retry"], "a VM was leaving" in answer["error"]["message"]) == ("later", True)


async def test_a_plan_that_meets_a_lock_can_be_made_again_later(assistant, sim):
    plan = await assistant.call("power_guests", guests=["web"], action="stop")
    sim.guests[100].config["lock"] = "migrate"
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert (error["code"], error["retry"], writes(sim)) == ("plan_stale", "later", [])


@pytest.mark.parametrize("bridge", ["vmbr0", "vmbr77"], ids=["plugged", "failed"])
@pytest.mark.parametrize("tool", ["configure_guest", "write_api"])
async def test_a_new_nic_can_be_undone_though_proxmox_made_up_its_mac(assistant, sim, tool, bridge):
    web, nic = sim.guests[100], {"net1": f"virtio,bridge={bridge}"}
    before = dict(web.config)
    raw = {"method": "PUT", "path": "/nodes/pve1/qemu/100/config", "params": nic}
    job = await assistant.attempt(tool, **(raw if tool == "write_api" else {"guest": "web", "options": nic}))
    assert "net1" in (web.config if bridge == "vmbr0" else web.pending)
    await assistant.change("control_job", job_id=job["job_id"], action="undo")
    assert (web.pending, web.config) == ({}, before)


async def test_a_failed_hotplug_can_be_undone(assistant, sim):
    web = sim.guests[100]
    before = dict(web.config)
    options = {"net0": f"{before['net0'].split(',')[0]},bridge=vmbr77", "onboot": int(not web.flag("onboot"))}
    job = await assistant.attempt("write_api", method="PUT", path="/nodes/pve1/qemu/100/config", params=options)
    assert (job["status"], "undo" in job["error"]["next"], list(web.pending)) == ("failed", True, ["net0"])
    await assistant.change("control_job", job_id=job["job_id"], action="undo")
    assert (web.pending, web.config) == ({}, before)
