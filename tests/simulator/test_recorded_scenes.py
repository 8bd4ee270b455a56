"""The simulator answers as a running cluster did. `scenes/` says how, and where it may differ."""

import inspect
from fnmatch import fnmatchcase

import pytest

from tests.simulator.replaying import running_exchanges
from tests.simulator.scenes import backups, cluster, guests
from tests.simulator.scenes.lab import ADMIN, SECRET, Lab
from tests.simulator.scenes.tolerated import TOLERATED

SCENES = [
    function
    for module in (guests, backups, cluster)
    for name, function in inspect.getmembers(module, inspect.iscoroutinefunction)
    if not name.startswith("_")
]
VM, AGENT = "/nodes/pve1/qemu/105", "/nodes/pve1/qemu/105/agent"
# A request that the simulator turns down as not simulated, and the exchanges that depend on it.
NOT_SIMULATED = {
    f"POST {VM}/vncproxy": ["vncproxy*", "console/*"],
    f"POST {VM}/monitor": ["monitor/*"],
    f"PUT {VM}/sendkey": ["sendkey"],
    f"GET {VM}/cloudinit": ["running/cloudinit"],
    **{f"GET {AGENT}/{name}": [f"running/agent/{name}"] for name in ("info", "get-time", "get-users", "get-vcpus")},
    f"POST {AGENT}/fsfreeze-status": ["running/agent/fsfreeze-status"],
    f"POST {VM}/remote_migrate": [
        *("remote/bad-fingerprint", "remote/running-without-online", "remote/ha-refused", "remote/running-kept"),
        *("remote/stopped", "remote/running", "remote/delete-protected", "remote/snapshot"),
        *(f"remote/{name}/task-*" for name in ("stopped", "running", "delete-protected", "snapshot", "id-taken")),
    ],
    "GET /cluster/config/totem": ["state/cluster/config/totem"],
    "POST /nodes/pve1/execute": ["execute"],
    "POST /nodes/pve1/storage/shared/upload": ["ova/upload/*"],
    "GET /nodes/pve1/storage/shared/import-metadata": ["ova/metadata*"],
    "POST /nodes/pve1/qemu?vmid=950&scsi0=local:0,import-from%3Dshared:import/a.ova/b.vmdk": [
        "ova/create*",
        "ova/config",
    ],
}
# These only read what such a request has done. The one that logs in as root holds no ticket that could be sent.
NOT_SENT = ("*/task-status", "*/task-log", "ova/config", "monitor/screendump-as-root")
# Only what came from the set-up or the hardware may be injected.
WITH_A_FAULT = [guests.qemu_hangs_as_it_starts, cluster.a_node_goes_down_under_a_request]


def named(patterns):
    return [name for name in running_exchanges() if any(fnmatchcase(name, pattern) for pattern in patterns)]


async def test_every_exchange_agrees_or_is_not_simulated():
    compared, tolerances_used, mismatches, with_faults = set(), set(), [], []
    for scene in SCENES:
        lab = Lab()
        await scene(lab)
        compared |= lab.compared
        tolerances_used |= lab.tolerances_used
        mismatches += lab.mismatches
        with_faults += [scene] if lab.sim.faults else []
    assert not mismatches, "\n".join(dict.fromkeys(mismatches))
    left_out = named([pattern for patterns in NOT_SIMULATED.values() for pattern in patterns])
    assert sorted([*compared, *left_out]) == sorted(running_exchanges())
    assert tolerances_used == set(TOLERATED)
    assert with_faults == WITH_A_FAULT


@pytest.mark.parametrize("request_line", NOT_SIMULATED)
async def test_what_is_left_out_is_not_served(request_line):
    lab, (method, target) = Lab(), request_line.split()
    await lab.request(method, f"/api2/json{target}", {"Authorization": f"PVEAPIToken={ADMIN}={SECRET}"})
    assert len(lab.sim.unsimulated) == 1
    for name in named(NOT_SIMULATED[request_line]):
        if not any(fnmatchcase(name, pattern) for pattern in NOT_SENT):
            response = await lab.send(name)
            assert response.reason_phrase.startswith("not simulated"), name
