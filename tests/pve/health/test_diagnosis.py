"""A guest is made to fail its start, and check_health names the cause."""

import httpx2
import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.state.ha import HaResource
from pve_steward.simulator.state.nodes import GIB

AUDITOR = {"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}
ISO = "local:iso/gone.iso"


@pytest.fixture
def sim():
    return presets.build("healthy")


def configured(**settings):
    return lambda sim: sim.guests[102].config.update(settings)


def failing(error, *log):
    return lambda sim: sim.faults.append(Fault(path="*/status/start", task_error=error, task_log=log))


def lose_disk(sim):
    del sim.storages["local-lvm"].on("pve1")["vm-102-disk-0"]


def ha_gave_up(sim):
    sim.ha.resources["vm:102"] = HaResource("vm:102", error=True)


def break_hookscript(sim):
    configured(hookscript="local:snippets/hook.sh")(sim)
    failing("hookscript error for 102 on pre-start: exit code 1")(sim)


def run_out_of_space(sim):
    sim.nodes["pve1"].root_used = 100 * GIB
    failing("start failed: QEMU exited with code 1", "kvm: failed: No space left on device")(sim)


def without(key):
    return lambda sim: sim.guests[102].config.pop(key)


FAILED_STARTS = [
    ("iso_missing", configured(ide2=f"{ISO},media=cdrom"), f"ide2 {ISO} does not exist"),
    ("volume_missing", lose_disk, "scsi0 local-lvm:vm-102-disk-0"),
    ("bridge_missing", configured(net0="virtio=BC:24:11:00:00:01,bridge=vmbr7"), "net0 needs vmbr7; pve1 has vmbr0"),
    ("not_enough_memory", configured(memory="200000"), "needs 195.3 GiB; pve1 has"),
    ("too_many_cpus", configured(cores=12, sockets=2), "24 cores; pve1 has 16"),
    ("device_missing", configured(hostpci0="0000:01:00.0"), "0000:01:00.0"),
    ("stale_lock", configured(lock="migrate"), "migrate, no task running"),
    ("storage_unreachable", lambda sim: sim.storages["local-lvm"].offline_on.add("pve1"), "is not online"),
    ("storage_unreachable", lambda sim: setattr(sim.storages["local-lvm"], "enabled", False), "is disabled"),
    ("no_quorum", lambda sim: setattr(sim, "quorate", False), "no guest can start"),
    ("node_down", lambda sim: setattr(sim.nodes["pve3"], "online", False) or move(sim), "pve3: offline"),
    ("ha_error", ha_gave_up, "HA gave up"),
    ("is_template", configured(template=1), "template"),
    ("kvm_unavailable", failing("KVM virtualisation configured, but not available."), "KVM"),
    ("hookscript_failed", break_hookscript, "pre-start"),
    ("storage_full", run_out_of_space, "space"),
    ("start_failed", failing("start failed: QEMU exited with code 1", "kvm: -foo: invalid option"), "invalid option"),
]
TROUBLES = [
    ("guest_paused", lambda sim: setattr(sim.guests[100], "paused", True)),
    ("agent_silent", lambda sim: setattr(sim.guests[100], "agent_silent", True)),
    ("node_iowait", lambda sim: setattr(sim.nodes["pve1"], "iowait", 0.5)),
    ("task_failed", lambda sim: sim.add_task("qmsnapshot", 100, error="snapshot feature is not available")),
    (
        "guest_busy",
        lambda sim: (
            sim.guests[100].config.update(lock="backup"),
            sim.tasks.record("pve1", "vzdump", "", "root@pam", sim.clock.now()),
        ),
    ),
]


def move(sim):
    sim.guests[102].node = "pve3"


async def try_to_start(sim, vmid=102):
    """As a person would in Proxmox's own interface: our power tool refuses some of these before they fail."""
    guest = sim.guests[vmid]
    token = {"Authorization": f"PVEAPIToken={presets.TOKEN_ID}={presets.TOKEN_SECRET}"}
    async with httpx2.AsyncClient(transport=sim.transport(), headers=token) as client:
        await client.post(f"https://lab.invalid/api2/json/nodes/{guest.node}/{guest.kind}/{vmid}/status/start")
    sim.settle()
    assert not guest.running


async def causes(assistant, guest="build"):
    return (await assistant.read("check_health", guest=guest)).get("findings", [])


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize(("code", "plant", "evidence"), FAILED_STARTS, ids=[each[0] for each in FAILED_STARTS])
async def test_a_failed_start_is_diagnosed(connect, version, code, plant, evidence):
    sim = presets.build("healthy", version)
    plant(sim)
    await try_to_start(sim)
    first, *others = await causes(await connect(sim))
    assert first["code"] == code
    assert evidence in first["evidence"]
    assert "critical" not in [each["severity"] for each in others]


@pytest.mark.parametrize(("code", "plant"), TROUBLES, ids=[each[0] for each in TROUBLES])
async def test_a_running_guests_trouble_is_named(connect, sim, code, plant):
    plant(sim)
    assert [each["code"] for each in await causes(await connect(sim), "web")] == [code]


async def test_sound_guests_are_ok(connect, sim):
    assistant = await connect(sim)
    assert await assistant.call("check_health", guest=102) == {
        "verdict": "ok",
        "state": "build (102) is stopped on pve1",
    }
    for name in ("web", "db", "dns", "nextcloud"):
        assert (await assistant.call("check_health", guest=name))["verdict"] == "ok"


async def test_a_containers_missing_bridge_is_named_though_its_log_does_not(connect, sim):
    guest = sim.guests[200]
    guest.status, guest.config["net0"] = "stopped", guest.config["net0"].replace("vmbr0", "vmbr9")
    await try_to_start(sim, 200)
    [cause] = await causes(await connect(sim), "dns")
    assert (cause["code"], "vmbr9" in cause["evidence"]) == ("bridge_missing", True)


MENDED = {
    "iso": (configured(ide2=f"{ISO},media=cdrom"), lambda sim: sim.add_volume(ISO)),
    "memory": (configured(memory="200000"), configured(memory="2048")),
    "device removed": (configured(hostpci0="0000:01:00.0"), without("hostpci0")),
    "device replaced": (configured(hostpci0="0000:01:00.0"), configured(hostpci0="0000:02:00.0")),
    "hookscript": (break_hookscript, without("hookscript")),
    "kvm": (failing("KVM virtualisation configured, but not available."), configured(kvm=0)),
    "space": (run_out_of_space, lambda sim: setattr(sim.nodes["pve1"], "root_used", GIB)),
}


@pytest.mark.parametrize(("plant", "mend"), MENDED.values(), ids=MENDED)
async def test_a_cause_that_was_mended_is_not_blamed(connect, sim, plant, mend):
    plant(sim)
    await try_to_start(sim)
    mend(sim)
    [cause] = await causes(await connect(sim))
    assert (cause["severity"], cause["code"]) == ("warning", "start_failed")
    assert "action=start" in cause["next"]


@pytest.mark.parametrize("node", ["pve1", "pve2"])
async def test_the_cause_of_a_failed_ha_start_comes_before_the_error_state(connect, sim, node):
    """HA may have moved the guest since, and a later request is refused for the error state alone."""
    configured(hugepages="2")(sim)
    ha_gave_up(sim)
    log = ["kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory"]
    sim.add_task("qmstart", 102, node=node, error="start failed: QEMU exited with code 1", log=log, age_days=0.01)
    refusal = "command 'ha-manager set vm:102 --state started' failed: exit code 255"
    sim.add_task(
        "hastart", 102, error=refusal, log=["service 'vm:102' in error state, must be disabled and fixed first"]
    )
    found = await causes(await connect(sim))
    assert [each["code"] for each in found] == ["not_enough_memory", "ha_error", "ha_local_disk"]
    assert "Cannot allocate memory" in found[0]["evidence"]


async def test_a_read_only_token_is_told_of_an_ha_guests_local_disk(connect, sim):
    sim.ha.resources["vm:100"] = HaResource("vm:100")
    assert [each["code"] for each in await causes(await connect(sim, target=AUDITOR), "web")] == ["ha_local_disk"]


async def test_zfs_cache_is_no_obstacle_to_a_start(connect, sim):
    vars(sim.nodes["pve1"]).update(idle_memory=100 * GIB, zfs_cache=98 * GIB)
    configured(memory="65536")(sim)
    assert await causes(await connect(sim)) == []


async def test_a_nearly_full_storage_does_not_outrank_the_cause(connect, sim):
    sim.storages["local-lvm"].other_used = 1550 * GIB
    configured(hostpci0="0000:01:00.0")(sim)
    await try_to_start(sim)
    assert [each["code"] for each in await causes(await connect(sim))] == ["device_missing", "storage_full"]


async def test_a_disk_hidden_from_the_token_is_missing_only_if_the_log_says_so(connect, sim):
    auditor = await connect(sim, target=AUDITOR)
    report = await auditor.call("check_health", guest="build")
    assert (report["verdict"], "findings" in report) == ("ok", False)
    assert report["not_visible"][0].startswith("disks on local-lvm")
    lose_disk(sim)
    await try_to_start(sim)
    assert [each["code"] for each in await causes(auditor)] == ["volume_missing"]


async def test_a_guest_outside_the_scope_is_not_found(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["tag:lab"]}})
    assert (await assistant.error("check_health", guest="web"))["code"] == "not_found"
