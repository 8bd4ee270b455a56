"""What Proxmox would do without a word, and a plan must see coming."""

import asyncio
import math

import pytest

from pve_steward.simulator import Fault
from tests.harness import writes


async def test_a_guest_is_not_deleted_while_another_has_its_disk(assistant, sim):
    sim.guests[100].config["scsi1"] = sim.guests[102].config["scsi0"]
    error = await assistant.error("delete_guests", guests=["build"])
    assert (error["code"], "another guest (100)" in error["message"]) == ("in_use", True)
    await assistant.change("delete_guests", guests=["build", "web"], stop=True)


@pytest.mark.parametrize(
    ("tool", "arguments"), [("prune_backups", {"storage": "TrueNas_NVMe"}), ("delete_snapshots", {})]
)
async def test_nothing_goes_by_age_while_our_clock_runs_ahead(assistant, sim, tool, arguments):
    for node in sim.nodes.values():
        node.clock_offset = -100 * 86400
    assert (await assistant.error(tool, max_age_days=30, **arguments))["code"] == "clock_ahead"


async def test_a_stop_aborts_a_shutdown_that_hangs(assistant, sim):
    sim.guests[100].ignores_shutdown = True
    sim.faults.append(Fault(path="*/status/shutdown", task_seconds=math.inf))
    plan = await assistant.call("power_guests", guests=["web"], action="shutdown")
    await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"], wait_seconds=0)
    while not sim.tasks.running():
        await asyncio.sleep(0.01)
    answer = await assistant.change("power_guests", guests=["web"], action="stop")
    assert (sim.guests[100].status, answer["steps"]) == (
        "stopped",
        ["done: hard-stop web (100), aborting its shutdown"],
    )


async def test_a_raw_restore_does_not_write_to_a_storage_out_of_scope(connect, sim):
    backup = sim.add_backup(102, "TrueNas_NVMe")
    assistant = await connect(sim, target={"allow": {"storages": ["TrueNas_NVMe", "tank"]}})
    restore = {"vmid": 500, "archive": f"TrueNas_NVMe:{backup.name}"}
    error = await assistant.error("write_api", method="POST", path="/nodes/pve1/qemu", params=restore)
    assert (error["message"], writes(sim)) == ("Refused: storage local-lvm is not allowed.", [])
    await assistant.change("write_api", method="POST", path="/nodes/pve1/qemu", params=restore | {"storage": "tank"})


async def test_memory_and_disk_grow_in_one_plan(assistant, sim):
    await assistant.change("configure_guest", guest="build", memory="16G", disk_size="+10G")
    assert (sim.guests[102].memory, sim.guests[102].disks[0].size) == (16 << 30, 42 << 30)
    assert "shrink" in (await assistant.error("configure_guest", guest="build", disk_size="10G"))["message"].lower()


async def test_a_backup_job_that_only_says_job_errors_is_listed_with_its_cause(assistant):
    [run] = [row for row in await assistant.rows("list_jobs", status="failed") if row["what"] == "vzdump on pve2"]
    assert "VM 104 failed - VM is locked" in run["detail"]
    assert "VM is locked" in (await assistant.call("get_job", job_id=run["job_id"]))["summary"]


async def test_one_storage_is_analysed_with_one_listing(assistant, sim):
    [row] = (await assistant.read("analyze_backups", storage="truenas_nvme"))["storages"]
    assert (row["backups"], row["older"]) == (97, 36)
    assert [request.path for request in sim.requests if "/nodes" in request.path] == [
        "/nodes/pve1/storage/TrueNas_NVMe/content"
    ]
