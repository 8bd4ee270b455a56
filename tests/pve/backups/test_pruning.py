import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from pve_steward.gate.callers import Session, local_caller
from pve_steward.simulator import Fault, presets
from tests.harness import writes

NAS = "TrueNas_NVMe"


def ages(sim, storage, vmid):
    volumes = sim.storages[storage].on("pve1").values()
    return sorted(round((sim.clock.now() - each.ctime) / 86400) for each in volumes if each.vmid == vmid)


def old_ones(sim):
    return [each for each in sim.storages[NAS].on("pve1").values() if sim.clock.now() - each.ctime > 30 * 86400]


async def apply(assistant, plan):
    return await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])


@pytest.mark.parametrize("version", [8, 9])
async def test_the_demo_loses_its_36_old_backups_and_nothing_else(connect, version):
    sim = presets.build("demo", version=version)
    assistant = await connect(sim)
    staying = set(sim.storages[NAS].on("pve1")) - {each.name for each in old_ones(sim)}
    nothing = await assistant.call("prune_backups", storage="Backups", max_age_days=7)
    assert nothing["status"] == "unchanged"
    assert "keep_last=3 would delete 17 backups" in nothing["summary"]
    plan = await assistant.call("prune_backups", storage=NAS, max_age_days=30)
    assert plan["confirm"] == f"delete 36 backups (48.2 GiB) from {NAS}"
    assert (plan["expected"]["freed_gib"], plan["expected"]["used_pct_after"]) == (48.2, 8.6)
    assert not writes(sim)
    assert (await apply(assistant, plan))["status"] == "done"
    assert set(sim.storages[NAS].on("pve1")) == staying
    assert len(sim.storages["Backups"].on("pve1")) == 53
    assert len(writes(sim)) == 36


async def test_a_backup_made_or_protected_after_the_plan_stays(assistant, sim):
    plan = await assistant.call("prune_backups", storage=NAS, max_age_days=30)
    shielded = old_ones(sim)[0]
    shielded.protected = True
    arrived = sim.add_backup(100, NAS, 300)
    answer = await apply(assistant, plan)
    assert (answer["status"], answer["error"]["code"]) == ("partial", "plan_stale")
    assert old_ones(sim) == [shielded, arrived]


async def test_nothing_goes_of_a_guest_whose_newer_backups_vanished(assistant, sim):
    plan = await assistant.call("prune_backups", storage=NAS, max_age_days=30, guests=["build"])
    volumes = sim.storages[NAS].on("pve1")
    for each in [each for each in volumes.values() if each.vmid == 102 and each not in old_ones(sim)]:
        del volumes[each.name]
    assert (await apply(assistant, plan))["status"] == "failed"
    assert len(ages(sim, NAS, 102)) == 3


@pytest.mark.parametrize(
    ("fault", "why"), [({"task_error": "Read-only file system"}, "Read-only"), ({"body": b'{"data":null}'}, "is gone")]
)
async def test_one_failed_deletion_is_partial_and_says_which_and_why(assistant, sim, fault, why):
    stuck = old_ones(sim)[5]
    sim.faults.append(Fault(method="DELETE", path=f"*{stuck.name}", **fault))
    answer = await assistant.attempt("prune_backups", storage=NAS, max_age_days=30)
    assert answer["status"] == "partial"
    assert stuck.name.removeprefix("backup/") in answer["steps"][0]
    assert why in answer["steps"][0]
    assert old_ones(sim) == [stuck]


async def test_the_last_backup_stays_unless_included(assistant, sim):
    for age in (50, 60):
        sim.add_backup(202, NAS, age)
    rules = {"storage": NAS, "max_age_days": 30, "guests": ["scratch"]}
    await assistant.change("prune_backups", **rules)
    assert ages(sim, NAS, 202) == [50]
    answer = await assistant.change("prune_backups", **rules, include_last=True)
    assert f"Leaves scratch (202) with no backup on {NAS}." in answer["warnings"]
    assert ages(sim, NAS, 202) == []


async def test_with_an_age_a_keep_rule_still_holds_old_backups(assistant, sim):
    for age in (1, 2, 40, 50, 60):
        sim.add_backup(202, NAS, age)
    await assistant.change("prune_backups", storage=NAS, guests=[202], max_age_days=30, keep_last=3)
    assert ages(sim, NAS, 202) == [1, 2, 40]
    await assistant.change("prune_backups", storage=NAS, guests=[202], max_age_days=30, keep_last=1)
    assert ages(sim, NAS, 202) == [1, 2]


async def test_days_are_those_of_the_node(assistant, sim):
    sim.zone = ZoneInfo("Asia/Tokyo")
    made = [
        sim.add_backup(202, NAS, ctime=datetime(2025, 3, day, hour, tzinfo=sim.zone).timestamp())
        for day, hour in ((2, 1), (1, 23), (1, 3))
    ]
    await assistant.change("prune_backups", storage=NAS, guests=[202], keep_daily=2)
    assert [each.name in sim.storages[NAS].on("pve1") for each in made] == [True, True, False]


async def test_without_a_rule_the_configured_retention_applies_even_to_protected_guests(connect, sim):
    target = {"retention": {NAS: {"max_age_days": 30}}, "protect": {"guests": ["web"]}}
    assistant = await connect(sim, target=target)
    assert "no retention for Backups" in (await assistant.error("prune_backups", storage="Backups"))["message"]
    assert (await assistant.call("prune_backups", storage=NAS, keep_last=0))["status"] == "unchanged"
    answer = await assistant.change("prune_backups", storage=NAS, max_age_days=30)
    assert "Skipped web (100)" in answer["warnings"][0]
    assert {each.vmid for each in old_ones(sim)} == {100}
    await assistant.change("prune_backups", storage=NAS)
    assert not old_ones(sim)


async def test_a_local_storage_on_several_nodes_needs_its_node(assistant, sim):
    for node in ("pve1", "pve2"):
        for age in (1, 2):
            sim.add_backup(100, "local", age, node=node)
    assert (await assistant.error("prune_backups", storage="local", keep_last=1))["code"] == "ambiguous"
    await assistant.change("prune_backups", storage="local", node="PVE2", keep_last=1)
    held = [sum(each.content == "backup" for each in sim.storages["local"].on(n).values()) for n in ("pve1", "pve2")]
    assert held == [2, 1]


async def test_a_backup_server_keeps_strangers_and_the_newest_sound_one_and_claims_no_space(assistant, sim):
    sim.add_storage("pbs", "pbs")
    for age, verification in ((1, "failed"), (2, "ok"), (3, "ok")):
        sim.add_backup(100, "pbs", age, verification=verification, notes="web")
        sim.add_backup(173, "pbs", age)
    sim.add_backup(100, "pbs", 9, notes="their-box")
    answer = await assistant.change("prune_backups", storage="pbs", keep_last=1)
    assert answer["summary"] == "delete 1 backup from pbs"
    assert "freed_gib" not in answer["result"]
    assert (ages(sim, "pbs", 100), ages(sim, "pbs", 173)) == ([1, 2, 9], [1, 2, 3])
    assert (await assistant.call("prune_backups", storage="pbs", keep_last=1, guests=["*"]))["status"] == "unchanged"
    await assistant.change("prune_backups", storage="pbs", keep_last=1, guests=[173])
    assert ages(sim, "pbs", 173) == [1]


async def test_an_auditor_is_told_what_would_go_and_which_right_it_lacks(connect, sim):
    auditor = await connect(sim, target={"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET})
    error = await auditor.error("prune_backups", storage=NAS, max_age_days=30)
    assert error["code"] == "permission_denied"
    assert error["message"].startswith("36 backups would go")


async def test_a_deletion_that_ends_ok_and_removes_nothing_has_failed(assistant, sim):
    upid = sim.add_task("imgdel", "150@local-lvm", user=presets.TOKEN_ID).upid
    sim.faults.append(Fault(method="DELETE", body=json.dumps({"data": upid}).encode()))
    sim.advance(1)
    answer = await assistant.attempt("prune_backups", storage="TrueNas_NVMe", max_age_days=30, guests=["web"])
    assert (answer["status"], answer["error"]["code"]) == ("failed", "not_as_planned")


async def test_a_timer_applies_the_configured_retention_and_nothing_else(connect, sim):
    assistant = await connect(sim, target={"retention": {"TrueNas_NVMe": {"max_age_days": 30}}}, approval="operator")
    timer, prune = Session(local_caller(), "timer", command_line=True, assume_yes=True), {"storage": "TrueNas_NVMe"}
    other = await assistant.toolbox.call("prune_backups", prune | {"max_age_days": 1}, timer)
    assert (other["status"], writes(sim)) == ("needs_confirmation", [])
    assert (await assistant.toolbox.call("prune_backups", prune, timer))["result"]["deleted"] == 36
