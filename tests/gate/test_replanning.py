"""A plan is made again before it runs, and a retry is a fresh plan."""

import pytest

from pve_steward.simulator import Fault
from tests.harness import Person, writes

GIB = 1 << 30
NAS = "TrueNas_NVMe"
ORPHAN = "local-lvm:vm-150-disk-0"


async def apply(assistant, plan):
    return await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])


async def script(assistant, *calls):
    return (await assistant.call("run_script", code="\n".join(f"await {call}" for call in calls)))["plan"]


def remove_backups(sim, vmid, keep_oldest=False):
    places = [place for storage in sim.storages.values() for place in storage.volumes.values()]
    own = [
        (v.ctime, v.name, place) for place in places for v in place.values() if (v.vmid, v.content) == (vmid, "backup")
    ]
    for _, name, place in sorted(own, key=lambda each: each[0])[keep_oldest:]:
        del place[name]


def add_disk(sim, vmid, gib=500):
    guest = sim.guests[vmid]
    volume = sim.storages["tank"].allocate(guest.node, vmid, gib * GIB, "images", 0)
    guest.config["scsi5"] = f"{volume},size={gib}G"
    return volume


@pytest.mark.parametrize("protect", [{}, {"protect": {"guests": ["web"]}}])
async def test_an_orphan_that_was_attached_after_the_plan_stays(connect, sim, protect):
    assistant = await connect(sim, target=protect)
    plan = await assistant.call("delete_volumes", volumes=[ORPHAN])
    sim.guests[100].config["scsi1"] = f"{ORPHAN},size=32G"
    error = (await apply(assistant, plan))["error"]
    assert (error["code"], "web (100)" in error["message"], writes(sim)) == ("plan_stale", True, [])


@pytest.mark.parametrize("keep_oldest", [False, True])
async def test_a_guest_is_not_deleted_once_the_backup_that_was_cited_is_gone(assistant, sim, keep_oldest):
    plan = await assistant.call("delete_guests", guests=["web"], stop=True)
    assert "last backup" in str(plan["steps"])
    remove_backups(sim, 100, keep_oldest)
    assert ((await apply(assistant, plan))["error"]["code"], writes(sim)) == ("plan_stale", [])


@pytest.mark.parametrize("era", ["auto", "legacy"])
async def test_the_time_that_a_prompt_is_open_counts(connect, sim, era):
    class Slow(Person):
        async def __call__(self, context, params):
            remove_backups(sim, 102)
            return await super().__call__(context, params)

    assistant = await connect(sim, person=Slow(True), era=era, approval="auto")
    assert ((await assistant.error("delete_guests", guests=["build"]))["code"], writes(sim)) == ("plan_stale", [])


async def test_another_process_makes_the_plan_again_from_the_store(connect, sim):
    plan = await (await connect(sim)).call("delete_guests", guests=["build"])
    remove_backups(sim, 102)
    assert ((await apply(await connect(sim), plan))["error"]["code"], writes(sim)) == ("plan_stale", [])


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("power_node", {"node": "pve1", "action": "reboot"}),
        ("write_api", {"method": "POST", "path": "/nodes/pve1/status", "params": {"command": "reboot"}}),
        ("write_api", {"method": "POST", "path": "/nodes/pve1/stopall"}),
    ],
)
async def test_a_node_is_not_emptied_of_a_guest_that_came_after_the_plan(assistant, sim, tool, arguments):
    plan = await assistant.call(tool, **arguments)
    late = sim.add_guest(300, "late", node="pve1")
    started = late.started
    await apply(assistant, plan)
    assert (late.running, late.started) == (True, started)


async def test_ages_and_load_may_drift(assistant, sim, monkeypatch):
    plans = [
        await assistant.call("delete_snapshots", guests=["gitlab"], max_age_days=30),
        await assistant.call("prune_backups", storage=NAS, max_age_days=90),
        await assistant.call("migrate_guests", guests=["web"]),
    ]
    destination = plans[2]["summary"].split()[-1]
    sim.add_guest(300, "hog", node=destination, memory=40_000)
    monkeypatch.setattr("pve_steward.units.days", lambda seconds: round(seconds / 86400 + 0.5, 1))
    assert [(await apply(assistant, plan))["status"] for plan in plans] == ["done"] * 3
    assert sim.guests[100].node == destination


async def test_what_was_not_shown_is_left_out_and_told(assistant, sim):
    plan = await assistant.call("power_guests", guests=["tag:lab"], action="stop")
    sim.add_guest(300, "late", tags="lab")
    answer = await apply(assistant, plan)
    assert (answer["status"], sim.guests[300].running) == ("done", True)
    assert "Not done, as the plan did not show it: hard-stop late (300)." in answer["warnings"]


async def test_a_step_that_is_no_longer_planned_fails_alone(connect, sim):
    assistant = await connect(sim, target={"protect": {"guests": ["tag:precious"]}})
    plan = await assistant.call("power_guests", guests=["we*", "dn*"], action="stop")
    sim.guests[200].config["tags"] = "precious"
    answer = await apply(assistant, plan)
    assert (answer["status"], answer["error"]["code"]) == ("partial", "plan_stale")
    assert writes(sim) == ["POST /nodes/pve1/qemu/100/status/stop"]


async def test_a_step_whose_result_is_there_is_passed_over_and_not_undone(assistant, sim):
    plan = await assistant.call("power_guests", guests=["web", "dns"], action="stop")
    sim.guests[200].status = "stopped"
    job = await apply(assistant, plan)
    assert (job["status"], writes(sim)) == ("done", ["POST /nodes/pve1/qemu/100/status/stop"])
    await assistant.change("control_job", job_id=job["job_id"], action="undo")
    assert (sim.guests[100].running, sim.guests[200].running) == (True, False)


async def test_a_guest_that_was_shut_down_meanwhile_is_still_deleted(assistant, sim):
    plan = await assistant.call("delete_guests", guests=["web"], stop=True)
    sim.guests[100].status = "stopped"
    assert ((await apply(assistant, plan))["status"], 100 in sim.guests) == ("done", False)


async def test_an_undo_plans_the_way_back_with_todays_facts(assistant, sim):
    job = await assistant.change("migrate_guests", guests=["dns"], node="pve2")
    sim.guests[200].config["net0"] = sim.guests[200].config["net0"].replace("vmbr0", "vmbr77")
    sim.nodes["pve2"].bridges.append("vmbr77")
    error = await assistant.error("control_job", job_id=job["job_id"], action="undo")
    assert ("lacks the bridge vmbr77" in error["message"], sim.guests[200].node) == (True, "pve2")


async def test_a_retry_does_not_drop_the_backup_and_keep_the_deletion(assistant, sim):
    sim.guests[102].config["tags"] = "old"
    sim.faults.append(Fault(method="POST", status=595, times=1))
    plan = await script(
        assistant, f'create_backup(guests=["tag:old"], storage="{NAS}")', 'delete_guests(guests=["build"])'
    )
    job = await apply(assistant, plan)
    sim.guests[102].config["tags"] = "lab"
    error = await assistant.error("control_job", job_id=job["job_id"], action="retry")
    assert (error["code"], "back up build (102)" in error["message"]) == ("plan_stale", True)


async def test_a_guest_that_took_both_the_new_id_and_the_address_keeps_its_network(assistant, sim):
    arguments = {"name": "fresh", "image": "debian", "type": "container", "ip": "10.20.0.77/24", "start": True}
    plan = await assistant.call("create_guest", **arguments, dry_run=True)
    theirs = sim.add_guest(plan["expected"]["vmid"], "theirs", kind="lxc")
    theirs.config["net0"] = "name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:77:77,ip=10.20.0.77/24,type=veth"
    assert ((await apply(assistant, plan))["error"]["code"], writes(sim)) == ("plan_stale", [])


async def test_an_outage_is_not_called_a_change(assistant, sim):
    plan = await assistant.call("power_guests", guests=["web"], action="stop")
    sim.faults.append(Fault(method="GET", drop="connect"))
    assert ((await apply(assistant, plan))["error"]["code"], writes(sim)) == ("unreachable", [])


async def test_a_disk_that_comes_during_the_shutdown_is_not_deleted(assistant, sim):
    plan, start = await assistant.call("delete_guests", guests=["web"], stop=True), sim.tasks.start

    def with_a_new_disk(*arguments, **named):
        add_disk(sim, 100)
        return start(*arguments, **named)

    sim.tasks.start = with_a_new_disk
    assert ((await apply(assistant, plan))["error"]["code"], 100 in sim.guests) == ("plan_stale", True)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("delete_guests", {"guests": ["build"]}), ("restore_backup", {"guest": "build", "overwrite": True})],
)
async def test_a_retry_shows_the_disk_that_came_since(assistant, sim, tool, arguments):
    sim.faults.append(Fault(method="[PD]*", status=595, times=1))
    failed = await assistant.attempt(tool, **arguments)
    volume = add_disk(sim, 102)
    retry = await assistant.call("control_job", job_id=failed["job_id"], action="retry")
    assert retry["status"] == "needs_confirmation"
    assert f"{volume} (500 GiB)" in assistant.text
    assert (await apply(assistant, retry))["status"] == "done"


async def test_a_retry_is_made_again_too(assistant, sim):
    sim.faults.append(Fault(method="DELETE", status=595, times=1))
    failed = await assistant.attempt("delete_guests", guests=["build"])
    retry = await assistant.call("control_job", job_id=failed["job_id"], action="retry")
    remove_backups(sim, 102)
    assert ((await apply(assistant, retry))["error"]["code"], 102 in sim.guests) == ("plan_stale", True)


async def test_a_retry_covers_only_what_is_left(assistant, sim):
    sim.guests[100].config["tags"] = "doomed"
    sim.faults.append(Fault(method="DELETE", path="*/100", status=595, times=1))
    failed = await assistant.attempt("delete_guests", guests=["build", "tag:doomed"], stop=True)
    assert (failed["status"], 102 in sim.guests, sim.guests[100].running) == ("partial", False, False)
    sim.add_guest(300, "late", tags="doomed")
    sim.guests[100].status = "running"
    retry = await assistant.call("control_job", job_id=failed["job_id"], action="retry")
    assert "hard-stop web (100)" in retry["steps"]
    assert ((await apply(assistant, retry))["status"], 100 in sim.guests, 300 in sim.guests) == ("done", False, True)


async def test_a_retry_does_not_add_memory_twice(assistant, sim):
    before = int(sim.guests[102].config["memory"])
    sim.faults.append(Fault(method="PUT", path="*/resize", status=595, times=2))
    job = await assistant.attempt("configure_guest", guest="build", memory="+1G", disk_size="+1G")
    for status in ("failed", "done"):
        job = await assistant.attempt("control_job", job_id=job["job_id"], action="retry")
        assert job["status"] == status
    assert int(sim.guests[102].config["memory"]) == before + 1024


async def test_a_retry_does_not_set_up_a_stranger_with_the_new_guests_id(assistant, sim):
    sim.faults.append(Fault(method="POST", path="*/status/start", status=595, times=1))
    job = await assistant.attempt("clone_guest", guest="build", name="copy", vmid=300, start=True)
    node = sim.guests.pop(300).node
    sim.add_guest(300, "stranger", node=node, status="stopped")
    assert (await assistant.error("control_job", job_id=job["job_id"], action="retry"))["code"] == "plan_stale"


def small_cluster(sim):
    for guest in list(sim.guests.values()):
        if guest.node != "pve1":
            sim.ha.resources.pop(guest.sid, None)
            del sim.guests[guest.vmid]
    return [sim.add_guest(300 + n, f"on{n}", node=f"pve{n}", storage="ceph-vm") for n in (2, 3)]


async def test_a_script_may_not_reboot_a_node_under_guests_that_it_moves_there(assistant, sim):
    small_cluster(sim)
    code = "\n".join(
        f'await migrate_guests(guests=["node:{node}"], node="{other}")\n'
        f'await power_node(node="{node}", action="reboot")'
        for node, other in (("pve2", "pve3"), ("pve3", "pve1"))
    )
    error = await assistant.error("run_script", code=code)
    assert (error["code"], "on2 (302)" in error["message"], writes(sim)) == ("script_conflict", True, [])


async def test_a_script_may_empty_and_reboot_nodes_in_turn(assistant, sim):
    guests = small_cluster(sim)
    plan = await script(
        assistant,
        'migrate_guests(guests=["node:pve2"], node="pve1")',
        'power_node(node="pve2", action="reboot")',
        'migrate_guests(guests=["node:pve3"], node="pve2")',
        'power_node(node="pve3", action="reboot")',
    )
    assert (await apply(assistant, plan))["status"] == "done"
    assert [(guest.node, guest.running) for guest in guests] == [("pve1", True), ("pve2", True)]


async def test_a_later_call_does_not_rest_on_a_backup_that_an_earlier_one_deletes(assistant, sim):
    backups = [row["volume"] for row in await assistant.rows("list_backups", guests=["build"], storage=NAS)]
    plan = await script(
        assistant, f"delete_volumes(volumes={backups}, include_last=True)", 'delete_guests(guests=["build"])'
    )
    answer = await apply(assistant, plan)
    assert (answer["status"], answer["error"]["code"], 102 in sim.guests) == ("partial", "plan_stale", True)


async def test_a_script_that_is_stale_in_its_last_call_sends_nothing(assistant, sim):
    plan = await script(assistant, 'power_guests(guests=["web"], action="stop")', 'delete_guests(guests=["build"])')
    remove_backups(sim, 102)
    assert ((await apply(assistant, plan))["error"]["code"], writes(sim)) == ("plan_stale", [])


async def test_a_script_may_back_up_and_then_delete(assistant, sim):
    plan = await script(
        assistant, f'create_backup(guests=["build"], storage="{NAS}")', 'delete_guests(guests=["build"])'
    )
    assert ((await apply(assistant, plan))["status"], 102 in sim.guests) == ("done", False)


async def test_a_raw_call_does_not_reach_the_stranger_who_took_a_new_guests_id(assistant, sim):
    code = """
vmid = (await clone_guest(guest="build", name="copy"))["result"]["vmid"]
await write_api("POST", "/cluster/ha/resources", {"sid": f"vm:{vmid}", "state": "stopped"})
"""
    plan = (await assistant.call("run_script", code=code))["plan"]
    stranger = sim.add_guest(name="stranger")
    await apply(assistant, plan)
    assert (stranger.sid in sim.ha.resources, stranger.running) == (False, True)
