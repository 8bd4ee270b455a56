import pytest

from pve_steward.simulator import presets
from tests.harness import writes


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param, task_seconds=0.002)


@pytest.mark.parametrize(
    ("vmid", "start", "status"),
    [
        (100, None, "running"),
        (100, False, "stopped"),
        (102, None, "stopped"),
        (200, None, "running"),
        (101, None, "running"),
    ],
)
async def test_a_rollback_says_what_is_lost_and_whether_the_guest_runs(assistant, sim, vmid, start, status):
    guest = sim.guests[vmid]
    sim.add_snapshot(vmid, "good", 3)
    cores, guest.config["cores"] = guest.config["cores"], 15
    answer = await assistant.change("rollback_snapshot", guest=vmid, name="good", start=start)
    assert (guest.config["cores"], guest.status) == (cores, status)
    lost, settings, afterwards = answer["warnings"]
    assert "(3 days)" in lost
    assert "go back too: cores." in settings
    assert ("runs" if status == "running" else "stays stopped") in afterwards


async def test_a_snapshot_with_ram_always_resumes(assistant, sim):
    await assistant.change("create_snapshot", guests=["web"], name="live", include_ram=True)
    assert (
        "holds its RAM"
        in (await assistant.error("rollback_snapshot", guest="web", name="live", start=False))["message"]
    )
    await assistant.change("rollback_snapshot", guest="web", name="live")
    assert sim.guests[100].status == "running"


async def test_on_zfs_only_the_newest_snapshot_is_offered_and_nothing_is_deleted(assistant, sim):
    sim.add_guest(300, "on-zfs", storage="tank")
    for name in ("first", "second"):
        sim.add_snapshot(300, name)
    assert "Newer: second" in (await assistant.error("rollback_snapshot", guest=300, name="first"))["message"]
    assert "Did you mean second" in (await assistant.error("rollback_snapshot", guest=300, name="secnod"))["message"]
    assert not writes(sim)


async def test_old_snapshots_go_across_guests_but_not_from_protected_or_locked_ones(connect, sim):
    for vmid in (100, 104, 107):
        sim.add_snapshot(vmid, "old", 40)
    sim.add_snapshot(107, "fresh", 1)
    assistant = await connect(sim, target={"protect": {"guests": ["web"]}})
    answer = await assistant.change("delete_snapshots", max_age_days=30)
    assert {vmid: list(guest.snapshots) for vmid, guest in sim.guests.items() if guest.snapshots} == {
        100: ["old"],
        104: ["old"],
        107: ["fresh"],
    }
    assert len(answer["warnings"]) == 2


async def test_a_snapshot_goes_by_name_and_never_without_a_criterion(assistant, sim):
    assert (await assistant.error("delete_snapshots", guests=["gitlab"]))["code"] == "invalid_argument"
    assert "Did you mean pre-migration" in (await assistant.call("delete_snapshots", name="premigration"))["summary"]
    await assistant.change("delete_snapshots", guests=["gitlab"], name="pre-migration")
    assert list(sim.guests[107].snapshots) == ["before-upgrade"]


async def test_a_snapshot_taken_anew_under_the_same_name_stays(assistant, sim):
    plan = await assistant.call("delete_snapshots", guests=["jellyfin"], max_age_days=30)
    sim.add_snapshot(207, "before-update")
    assert (await assistant.error("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"]))[
        "code"
    ] == "plan_stale"
    assert sim.guests[207].snapshots


async def test_a_snapshot_is_taken_and_a_bad_name_gets_a_good_one(assistant, sim):
    await assistant.change("create_snapshot", guests=["web", "dns"], name="pre-upgrade", description="Grüße; a=b")
    assert sim.guests[100].snapshots["pre-upgrade"].description.strip() == "Grüße; a=b"
    assert "pre-upgrade" in sim.guests[200].snapshots
    assert (await assistant.error("create_snapshot", guests=["web"], name="pre-upgrade"))["code"] == "already_exists"
    assert (await assistant.error("create_snapshot", guests=["web"], name="v1.2"))["next"] == "Try snap-v1-2."


async def test_a_stale_lock_is_reported_with_the_unlock_command_and_left_alone(assistant, sim):
    error = await assistant.error("create_snapshot", guests=["mail"], name="s1")
    assert (error["code"], sim.guests[104].config["lock"]) == ("locked", "snapshot-delete")
    assert "qm unlock" in error["next"]
