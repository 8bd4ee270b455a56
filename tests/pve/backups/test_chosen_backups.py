"""A plan that is made again rests on the backup that was shown, and a retry on what is left."""

import pytest

from pve_steward.simulator import Fault
from tests.harness import writes

NAS, GIB = "TrueNas_NVMe", 2**30


def apply(assistant, plan):
    return assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])


async def test_the_backup_that_was_shown_is_restored_though_a_newer_one_came(assistant, sim):
    shown = sim.add_backup(102, NAS, 0.001)
    plan = await assistant.call("restore_backup", guest="build", overwrite=True)
    sim.add_backup(102, NAS)
    assert (await apply(assistant, plan))["status"] == "done"
    assert [r.params["archive"] for r in sim.requests if r.method == "POST"] == [f"{NAS}:{shown.name}"]


@pytest.mark.parametrize("vmid", [102, 202])
async def test_a_new_backup_does_not_hold_a_deletion_up(assistant, sim, vmid):
    plan = await assistant.call("delete_guests", guests=[vmid], stop=True)
    sim.add_backup(vmid, NAS)
    assert (await apply(assistant, plan))["status"] == "done"
    assert vmid not in sim.guests


async def test_a_guest_stays_if_its_backup_goes_while_the_job_runs(assistant, sim, monkeypatch):
    backup = sim.add_backup(202, NAS, 1)
    plan = await assistant.call("delete_guests", guests=[202], stop=True)
    start_task = sim.tasks.record

    def lose_the_backup(*arguments, **keywords):
        sim.storages[NAS].on("pve1").pop(backup.name, None)
        return start_task(*arguments, **keywords)

    monkeypatch.setattr(sim.tasks, "record", lose_the_backup)
    await apply(assistant, plan)
    assert (writes(sim), 202 in sim.guests) == (["POST /nodes/pve3/lxc/202/status/stop"], True)


async def test_a_retry_deletes_the_volumes_that_are_left(assistant, sim):
    volumes = [sim.storages["tank"].allocate("pve1", vmid, GIB, "images", 0) for vmid in (160, 161)]
    sim.faults.append(Fault(method="DELETE", path="*vm-161-disk-0", status=500))
    first = await assistant.attempt("delete_volumes", volumes=volumes, node="pve1")
    assert first["status"] == "partial"
    sim.faults.clear()
    await assistant.change("control_job", job_id=first["job_id"], action="retry")
    assert [sim.volume("pve1", volid) for volid in volumes] == [None, None]
