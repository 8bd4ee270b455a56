import random
import time
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from pve_steward.config.settings import Retention
from pve_steward.pve.backups.decisions.retention import PERIODS, from_proxmox, removals, sparing_last
from pve_steward.pve.backups.reads.backups import Backup
from pve_steward.pve.inventory.reads import Storage
from pve_steward.simulator import presets
from tests.shared import shared_lines

DAY = 86400
STORE = Storage(storage="store")


def name_of(kind, vmid, ctime):
    return f"vzdump-{kind}-{vmid}-{time.strftime('%Y_%m_%d-%H_%M_%S', time.gmtime(ctime))}.vma.zst"


def test_every_recorded_case_gets_proxmoxs_own_marks():
    cases = shared_lines("pve/prune-cases.jsonl")
    assert len(cases) == 292
    for case in cases:
        marks = {}
        backups = []
        for row in case["backups"]:
            if row["mark"] is not None:
                volid = "store:backup/" + (row.get("file") or name_of(row["type"], row["vmid"], row["ctime"]))
                backups.append(Backup(STORE, volid, row["ctime"] or 0, row["vmid"], row["type"], 1, row["protected"]))
                marks[volid] = row["mark"]
        going = {each.backup.volid for each in removals(backups, from_proxmox(case["keep"]), ZoneInfo(case["tz"]))}
        ours = {
            each.volid: "remove"
            if each.volid in going
            else "protected"
            if each.protected
            else "renamed"
            if each.renamed
            else "keep"
            for each in backups
        }
        assert ours == marks, case["id"]


def random_policy(dice):
    rules = {rule: dice.randrange(4) for rule in PERIODS if dice.random() < 0.3}
    return rules | ({"max_age_days": dice.choice([1, 7, 90])} if dice.random() < 0.6 or not rules else {})


@pytest.mark.parametrize("seed", range(10))
def test_no_policy_removes_a_protected_renamed_young_or_last_backup(seed):
    dice, now, removed = random.Random(seed), time.time(), 0
    for _ in range(100):
        backups = []
        for vmid in (100, 101, 102):
            for hours in dice.sample(range(-240, 24 * 400, 5), dice.randrange(12)):
                ctime = int(now - hours * 3600 - 1800)
                name = name_of("qemu", vmid, ctime).replace(".vma", "-golden.vma" if dice.random() < 0.1 else ".vma")
                verification = dice.choice([None, "ok", "failed"])
                backup = Backup(STORE, f"store:backup/{name}", ctime, vmid, "qemu", 1, dice.random() < 0.15)
                backup.verification = verification
                backups.append(backup)
        policy = Retention(**random_policy(dice))
        going = [each.backup for each in sparing_last(removals(backups, policy, UTC), backups)]
        removed += len(going)
        assert not [each for each in going if each.protected or "golden" in each.volid]
        assert not [each for each in going if policy.max_age_days and now - each.ctime < policy.max_age_days * DAY]
        for vmid in (100, 101, 102):
            past = [each for each in backups if each.vmid == vmid and each.ctime <= now and "golden" not in each.volid]
            for group in (past, [each for each in past if each.verification != "failed"]):
                assert not group or max(group, key=lambda each: each.ctime) not in going
    assert removed > 100


@pytest.mark.parametrize("seed", range(4))
async def test_pruning_leaves_every_guest_a_backup_and_every_protected_one(connect, seed):
    dice, sim = random.Random(seed), presets.build("healthy")
    store = sim.add_storage("vault", "nfs", "backup").on("pve1")
    for vmid in (100, 200, 777):
        for age in dice.sample(range(2, 400), 8):
            sim.add_backup(vmid, "vault", age, protected=dice.random() < 0.2)
    protected = {name for name, volume in store.items() if volume.protected}
    newest = {max((v for v in store.values() if v.vmid == id), key=lambda v: v.ctime).name for id in (100, 200, 777)}
    assistant = await connect(sim)
    for rules in (random_policy(dice), random_policy(dice), {"max_age_days": 1}):
        assert (await assistant.attempt("prune_backups", storage="vault", **rules))["status"] in ("done", "unchanged")
    assert set(store) == protected | newest
