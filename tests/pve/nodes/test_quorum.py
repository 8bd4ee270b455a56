"""check_health and power_node count votes by the same rules, which are corosync's."""

import json

import pytest

from pve_steward.simulator import Fault, presets

LMS, SPLIT = "LMS", "Fifty-Fifty split"


def answer(sim, path, data):
    sim.faults.append(Fault(path=path, body=json.dumps({"data": data}).encode()))


@pytest.mark.parametrize(
    ("votes", "down", "qdevice", "figures", "holds"),
    [
        ([1, 1, 1], [], None, "2 of 3", True),
        ([1, 3, 1], [], None, "2 of 5", False),
        ([1, 1, 1], ["pve3"], ("Connected", LMS), "3 of 5", True),
        ([1, 1, 1], [], ("Connect failed", LMS), "2 of 5", False),
        ([1, 1, 1], [], ("Connected", SPLIT), "3 of 4", True),
        ([1, 1, 1], ["pve3"], ("Connected", SPLIT), "2 of 4", False),
        ([1, 1, 1], [], ("Connected", LMS), "4 of 5", True),
        ([1, 1, 1, 1], [], ("Connect failed", SPLIT), "3 of 5", True),
        ([1, 1], [], ("Connected", SPLIT), "2 of 3", True),
        ([1, 1], [], ("Connect failed", SPLIT), "1 of 3", False),
    ],
)
async def test_health_warns_exactly_when_a_reboot_would_lose_quorum(connect, votes, down, qdevice, figures, holds):
    sim = presets.sized(len(votes), 4, 0)
    voters = [{"name": name, "quorum_votes": str(each)} for name, each in zip(sim.nodes, votes, strict=True)]
    answer(sim, "/cluster/config/nodes", voters)
    if qdevice:
        sim.nodes["pve1"].qdevice = {"State": qdevice[0], "Algorithm": qdevice[1]}
    for name in down:
        sim.nodes[name].online = False
    assistant = await connect(sim)

    reboot = await assistant.raw("power_node", node="pve2", action="reboot", dry_run=True)
    assert f"{figures} votes remain" in assistant.text
    assert ("QDevice casts no vote" in assistant.text) == (qdevice is not None and qdevice[0] != "Connected")
    assert reboot.get("error", {}).get("code") == (None if holds else "no_quorum")
    report = await assistant.call("check_health", code="quorum_at_risk")
    assert ("findings" not in report) == holds
