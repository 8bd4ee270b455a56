"""A backup server lists an unfinished snapshot like a backup, with a size of 1."""

import pytest

from tests.harness import writes


@pytest.fixture
def whole(sim):
    """The only backup of scratch (202), 40 days old."""
    sim.add_storage("pbs", "pbs")
    return sim.add_backup(202, "pbs", 40)


@pytest.fixture
def stub(sim, whole):
    return sim.add_backup(202, "pbs", 0.1, size=1)


def held(sim):
    return list(sim.storages["pbs"].on("pve1").values())


@pytest.mark.parametrize("rule", [{"keep_last": 1}, {"max_age_days": 30}, {"keep_daily": 1, "include_last": True}])
async def test_it_takes_no_place_among_those_kept(assistant, sim, whole, stub, rule):
    older = sim.add_backup(202, "pbs", 50)
    await assistant.change("prune_backups", storage="pbs", **rule)
    assert older not in held(sim)
    assert held(sim) == [whole, stub]


async def test_it_does_not_make_a_guest_look_backed_up(assistant, stub):
    assert "scratch (202): 40 days" in (await assistant.call("analyze_backups"))["stale"]
    await assistant.call("check_health")
    assert "backup_stale" in assistant.text


async def test_alone_it_is_no_backup(assistant, sim, whole, stub):
    del sim.storages["pbs"].on("pve1")[whole.name]
    assert "scratch (202)" in (await assistant.call("analyze_backups"))["no_backup"]
    plan = await assistant.call("delete_guests", guests=[202], stop=True)
    assert "No backup exists of scratch (202)." in plan["warnings"]
    assert "last backup" not in assistant.text


async def test_it_is_never_restored(assistant, sim, whole, stub):
    error = await assistant.error("restore_backup", backup=f"pbs:{stub.name}", overwrite=True)
    assert ("unfinished" in error["message"], writes(sim)) == (True, [])
    await assistant.change("restore_backup", guest=202, new_id=500)
    assert [r.params["ostemplate"] for r in sim.requests if r.method == "POST"] == [f"pbs:{whole.name}"]


async def test_it_is_no_survivor(assistant, whole, stub):
    assert (await assistant.error("delete_volumes", volumes=[f"pbs:{whole.name}"]))["code"] == "last_backup"
    await assistant.call("write_api", method="DELETE", path=f"/nodes/pve1/storage/pbs/content/pbs:{whole.name}")
    assert "Leaves scratch (202) with no backup on pbs." in assistant.text


@pytest.mark.parametrize("unusable", [{"verification": "failed"}, {"kind": "qemu"}])
async def test_nor_is_a_corrupt_backup_or_another_guests(assistant, sim, whole, unusable):
    other = sim.add_backup(202, "pbs", 1, **unusable)
    assert (await assistant.error("delete_volumes", volumes=[f"pbs:{whole.name}"]))["code"] == "last_backup"
    await assistant.change("delete_volumes", volumes=[f"pbs:{other.name}"])
    assert held(sim) == [whole]


async def test_pruning_after_a_backup_spares_the_previous_whole_one(connect, sim, whole, stub):
    assistant = await connect(sim, target={"retention": {"pbs": {"keep_last": 1}}})
    await assistant.change("create_backup", guests=[202], storage="pbs", prune=True)
    assert whole in held(sim)


async def test_it_is_listed_as_unfinished_and_can_be_deleted(assistant, sim, whole, stub):
    rows = await assistant.rows("list_backups", guests=[202])
    assert [row["verification"] for row in rows] == ["unfinished", None]
    await assistant.change("delete_volumes", volumes=[rows[0]["volume"]])
    assert held(sim) == [whole]
