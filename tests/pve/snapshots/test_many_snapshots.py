import json

from pve_steward.simulator import Fault, presets
from tests.task_peaks import watch_peaks


async def test_200_guests_are_snapshotted_in_parallel_with_one_compact_result(connect):
    sim = presets.sized(5, 1, 0, task_seconds=0.03)
    for number in range(200):
        kind = "lxc" if number % 3 else "qemu"
        sim.add_guest(2000 + number, f"g{number}", kind=kind, node=f"pve{number % 5 + 1}", tags="fleet")
    failing = {2007, 2100, 2199}
    sim.faults += [Fault(method="POST", path=f"*/{vmid}/snapshot", task_error="out of space") for vmid in failing]
    peaks, progress = watch_peaks(sim), []

    async def on_progress(done, total, message):
        progress.append((done, total))

    assistant = await connect(sim, target={"parallel": 3})
    arguments = {"guests": ["tag:fleet"], "name": "before"}
    [block] = (await assistant.client.call_tool("create_snapshot", arguments, progress_callback=on_progress)).content
    answer = json.loads(block.text)

    assert {vmid for vmid, guest in sim.guests.items() if "before" in guest.snapshots} == set(
        range(2000, 2200)
    ) - failing
    assert peaks == dict.fromkeys(sim.nodes, 3)
    assert progress == sorted(progress)
    assert progress[0][0] < 200 and progress[-1] == (200, 200)
    assert answer["status"] == "partial"
    assert answer["steps"][:3] == [
        f"failed: snapshot g{vmid - 2000} ({vmid}): out of space" for vmid in sorted(failing)
    ]
    assert len(block.text) < 1500
