"""What a guest's CPU and memory figures mean."""

import pytest

from pve_steward.simulator import presets


async def test_a_busy_guest_shows_its_sampled_cpu_on_the_first_call(assistant, sim):
    sim.guests[100].cpu_load = 0.9
    assert (await assistant.call("get_guest", guest="web"))["cpu_pct"] == 90


@pytest.mark.parametrize("version", [8, 9])
async def test_memory_without_a_balloon_driver_is_said_to_be_the_hosts_view(connect, version):
    sim = presets.build("healthy", version=version)
    sim.add_guest(300, "blind", has_balloon_driver=False, memory=65536)
    sim.add_guest(301, "seen")
    assistant = await connect(sim)
    for name, is_said in (("blind", True), ("seen", False)):
        for tool, arguments in (
            ("list_guests", {"guests": [name]}),
            ("get_guest", {"guest": name}),
            ("get_metrics", {"guest": name, "when": "1h"}),
            ("get_metrics", {"guests": [name], "when": "1h", "by": "mem"}),
        ):
            await assistant.call(tool, **arguments)
            assert ("host's view" in assistant.text) == is_said, (tool, arguments)
