"""A script's later call is planned on what the earlier ones leave, or refused."""

import pytest

from tests.harness import writes

DOWN, UP = 'power_guests(["web"], "shutdown")', 'power_guests(["web"], "start")'


def code(calls):
    return "\n".join(f"await {call}" for call in calls)


async def run(assistant, *calls):
    plan = (await assistant.call("run_script", code=code(calls)))["plan"]
    return await assistant.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])


@pytest.mark.parametrize(
    "between",
    [
        'configure_guest("web", cores=7)',
        'create_backup(["web"], "TrueNas_NVMe")',
        'configure_guest("web", disk_size="+1G")',
        'create_snapshot(["web"], "cold")',
    ],
)
async def test_a_guest_that_a_script_shuts_down_is_started_again(assistant, sim, between):
    await run(assistant, DOWN, between, UP)
    assert (sim.guests[100].running, writes(sim)[-1]) == (True, "POST /nodes/pve1/qemu/100/status/start")


async def test_a_setting_that_a_script_lifts_is_put_back(assistant, sim):
    sim.guests[100].config["protection"] = 1
    lift, put_back = (f'configure_guest("web", protection={value})' for value in (False, True))
    await run(assistant, lift, 'configure_guest("web", cores=7)', put_back)
    assert (int(sim.guests[100].config["protection"]), len(writes(sim))) == (1, 3)


async def test_two_edits_of_one_setting_add_up(assistant, sim):
    tags, disks = 'configure_guest("build", tags=["{}"])', 'configure_disk("build", disk="new", size="1G")'
    grow = 'configure_disk("build", size="+1G")'
    await run(assistant, tags.format("one"), tags.format("two"), disks, disks, grow, grow)
    config = sim.guests[102].config
    assert {"one", "two"} <= set(config["tags"].split(";"))
    assert ({"scsi1", "scsi2"} <= config.keys(), "size=34G" in config["scsi0"]) == (True, True)


async def test_a_script_may_shut_down_and_then_delete(assistant, sim):
    await run(assistant, DOWN, 'delete_guests(["web"])')
    assert 100 not in sim.guests


async def test_the_guests_of_a_node_come_back_after_its_reboot(assistant, sim):
    running = [g for g in sim.guests.values() if g.node == "pve3" and g.running and g.sid not in sim.ha.resources]
    ids = [str(guest.vmid) for guest in running if "lock" not in guest.config]
    await run(
        assistant, f'power_guests({ids}, "shutdown")', 'power_node("pve3", "reboot")', f'power_guests({ids}, "start")'
    )
    assert ids and all(sim.guests[int(vmid)].running for vmid in ids)


@pytest.mark.parametrize(
    "calls",
    [
        ['migrate_guests(["web"], "pve2")', 'configure_guest("web", cores=7)'],
        ['migrate_guests(["web"], "pve2")', 'migrate_guests(["web"], "pve1")'],
        ['delete_guests(["build"])', 'create_snapshot(["build"], "late")'],
        ['power_node("pve1", "reboot")', UP],
    ],
)
async def test_a_call_that_cannot_be_foreseen_is_refused_before_anyone_is_asked(assistant, sim, calls):
    error = await assistant.error("run_script", code=code(calls))
    assert ("script_conflict" in error["message"], writes(sim)) == (True, [])


async def test_the_steps_of_a_script_say_in_which_order_they_run(assistant):
    calls = ['create_backup(["build"], "TrueNas_NVMe")', 'delete_guests(["build"])']
    steps = (await assistant.call("run_script", code=code(calls)))["plan"]["steps"]
    assert [step[:20] for step in steps] == ["step 2: delete build", "step 1: back up buil"]
