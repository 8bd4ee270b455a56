"""Whoever watches a long job sees the guest's name and Proxmox's percentage."""

import re

import pytest

from pve_steward.pve.client.task_progress import percent_in
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault


async def watch(assistant, tool, arguments):
    messages = []

    async def note(done, total, message):
        messages.append(message)

    plan = await assistant.call(tool, **arguments, dry_run=True)
    arguments = {"plan_id": plan["plan_id"], "confirm": plan["summary"]}
    result = await assistant.client.call_tool("apply_plan", arguments, progress_callback=note)
    assert '"status":"done"' in result.content[0].text
    return messages


def log_reads(sim):
    return [request for request in sim.requests if request.path.endswith("/log")]


@pytest.mark.parametrize(
    ("tool", "arguments", "name"),
    [
        ("create_backup", {"guests": ["web"], "storage": "TrueNas_NVMe"}, "web"),
        ("restore_backup", {"guest": "web"}, "web"),
        ("clone_guest", {"guest": "build", "name": "copy", "full": True}, "build"),
        ("migrate_guests", {"guests": ["web"], "node": "pve3"}, "web"),
        ("download_image", {"source": "debian-12", "node": "pve1"}, "debian-12"),
    ],
)
async def test_a_long_job_shows_its_guest_and_rising_percentages(connect, tool, arguments, name):
    sim = presets.build("demo", task_seconds=16)
    messages = await watch(await connect(sim), tool, arguments)
    percentages = [int(found[1]) for each in messages if (found := re.search(rf"{name}.* (\d+)%", each))]
    assert len(set(percentages)) > 1 and percentages == sorted(percentages), messages
    starts = [int(request.params["start"]) for request in log_reads(sim) if "start" in request.params]
    assert len(starts) <= 7 and starts == sorted(starts) and starts[-1] > 0


async def test_no_log_is_read_when_nobody_watches(connect):
    sim = presets.build("demo", task_seconds=16)
    await (await connect(sim)).change("clone_guest", guest="build", name="copy", full=True)
    assert not log_reads(sim)


async def test_a_log_that_hangs_does_not_hold_up_the_job(connect):
    sim = presets.build("demo", task_seconds=5)
    sim.faults.append(Fault(path="*/log", hang=True))
    messages = await watch(await connect(sim), "clone_guest", {"guest": "build", "name": "copy", "full": True})
    assert any("build" in message for message in messages) and len(log_reads(sim)) == 1


@pytest.mark.parametrize(
    ("line", "percent"),
    [
        ("INFO:   2% (7.0 MiB of 256.0 MiB) in 3s, read: 2.3 MiB/s, write: 2.3 MiB/s", 2),
        ("progress 1% (read 393216 bytes, duration 0 sec)", 1),
        ("mirror-scsi1: transferred 30.8 MiB of 64.0 MiB (48.05%) in 0s", 48),
        ("transferred 4.1 MiB of 32.0 MiB (12.80%)", 12),
        ("2027-01-02 15:32:44 migration active, transferred 89.4 MiB of 176.8 MiB VM-state, 449.2 MiB/s", 50),
        ("     0K                                    100%  131M=0.003s", 100),
        ("INFO: backup is sparse: 304.44 MiB (95%) total zero data", None),
        ("total bytes read 33554432, sparse bytes 17235968 (51.4%)", None),
        ("space reduction due to 4K zero blocks 0.402%", None),
    ],
)
def test_recorded_lines_are_understood(line, percent):
    assert percent_in(line) == percent
