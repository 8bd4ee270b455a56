"""The approver is shown every step above `safe`, or is sent to a terminal that shows it."""

import pytest

from pve_steward.gate.callers import local_caller
from pve_steward.simulator import presets
from tests.harness import Person, writes


def notes(guests):
    return [f'configure_guest(guest="{guest.vmid}", notes="checked")' for guest in guests]


async def script(assistant, calls):
    return (await assistant.call("run_script", code="\n".join(f"await {call}" for call in calls)))["plan"]


def fleet(sim, size):
    return [sim.add_guest(1000 + number, f"g{number}", tags="fleet") for number in range(size)]


async def test_a_deletion_after_26_notes_comes_first_in_the_prompt(connect, sim):
    person = Person(False)
    assistant = await connect(sim, person=person, approval="auto")
    plan = await script(assistant, [*notes(fleet(sim, 26)), 'delete_guests(guests=["web"], stop=True)'])
    await assistant.call("apply_plan", plan_id=plan["plan_id"])
    title, deletion, stop, *_ = person.prompts[0].splitlines()
    assert "stop and delete web (100)" in title
    assert (deletion.startswith("- delete web (100)"), stop) == (True, "- hard-stop web (100)")


async def test_a_hard_stop_among_12_steps_is_in_the_steps_and_the_phrase(assistant, sim):
    calls = notes(fleet(sim, 11))
    calls.insert(4, 'power_guests(guests=["web"], action="stop")')
    plan = await script(assistant, calls)
    assert (plan["steps"][0], plan["confirm"]) == ("hard-stop web (100)", "hard-stop web (100); 11 safe changes")


@pytest.mark.parametrize(
    ("size", "named"), [(30, ", ".join(f"g{n} ({1000 + n})" for n in range(30))), (60, "the 60 guests 1000-1059")]
)
async def test_alike_steps_share_a_line_that_names_every_guest(assistant, sim, size, named):
    fleet(sim, size)
    assert (await assistant.call("power_guests", guests=["tag:fleet"], action="stop"))["steps"] == [
        f"hard-stop {named}"
    ]


async def test_many_backups_are_told_by_guest_with_their_dates(assistant):
    rows = await assistant.rows("list_backups", storage="TrueNas_NVMe", min_age_days=90)
    [line] = (await assistant.call("prune_backups", storage="TrueNas_NVMe", max_age_days=90))["steps"]
    days = sorted(row["volume"].split("-")[-2].replace("_", "-") for row in rows)
    assert line.startswith("delete 36 backups on TrueNas_NVMe: ")
    assert line.endswith(f" 3 each from {days[0]} to {days[-1]}")
    assert all(f"{row['guest']} (" in line for row in rows)


async def test_a_guest_that_ha_takes_along_is_named(assistant, sim):
    sim.add_guest(300, "sidecar", kind="lxc", node="pve2", storage="ceph-vm", ha="started")
    rule = {"type": "resource-affinity", "rule": "pair", "affinity": "positive", "resources": "vm:101,ct:300"}
    await assistant.change("write_api", method="POST", path="/cluster/ha/rules", params=rule)
    await assistant.call(
        "write_api", method="POST", path="/cluster/ha/resources/vm:101/migrate", params={"node": "pve1"}
    )
    assert "sidecar (300)" in assistant.text


@pytest.mark.parametrize("approval", ["auto", "phrase"])
async def test_a_plan_too_long_for_a_prompt_or_phrase_goes_to_the_operator(connect, approval):
    sim, person = presets.build("healthy"), Person(True)
    fleet(sim, 150)
    assistant = await connect(sim, person=person, approval=approval)
    plan = await assistant.call("delete_guests", guests=["tag:fleet"], stop=True)
    assert ("confirm" in plan, "pve-steward approve" in plan["next"]) == (False, True)
    answer = await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])
    assert (answer["status"], person.prompts, writes(sim)) == ("needs_confirmation", [], [])
    assistant.toolbox.gate.decide(plan["plan_id"], local_caller(), "terminal", approve=True, at_terminal=True)
    await assistant.change("apply_plan", plan_id=plan["plan_id"], wait_seconds=100)
    assert not any(guest.vmid >= 1000 and guest.vmid != 9000 for guest in sim.guests.values())


async def test_a_script_whose_risky_calls_outgrow_a_phrase_goes_to_the_operator(assistant, sim):
    guests = fleet(sim, 40)
    plan = await script(assistant, [f'configure_guest(guest="{g.vmid}", disk_size="+{g.vmid - 999}G")' for g in guests])
    assert "confirm" not in plan
