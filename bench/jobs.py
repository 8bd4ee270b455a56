"""What is asked, and how the answer or the end state is judged. Both are the same for every server.

Guests are named by ID. By name, most peers would first have to list every guest.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pve_steward.simulator import Simulator
from pve_steward.simulator.guests.network import interfaces
from pve_steward.simulator.state.guests import Guest
from pve_steward.simulator.state.storage import Volume

DAY, GIB = 86400, 2**30
NAS, OLD_DAYS, EXPIRED_DAYS = "TrueNas_NVMe", 90, 180
FULL = 0.9
BIGGEST = 30
WONT_START, RESTARTED, SNAPSHOTTED, GROWN, SLOW, ADDRESSED = 105, 100, 108, 102, 103, 103
TAG, SNAPSHOT, WANTED_ADDRESS = "lab", "before-test", "10.20.77.5"
HOME_NODE, DISKS, NEW_CONTAINER = "pve1", "local-lvm", "newct"
TEMPLATE, CLONE, CLONE_USER, CLONE_ADDRESS, GATEWAY = 9000, "newvm", "admin", "10.20.99.9/16", "10.20.0.1"
MEMORY_GIB, MORE_DISK_GIB = 16, 10


@dataclass(frozen=True)
class Job:
    name: str  # also the method of a player that does it
    ask: str
    check: str
    is_right: Callable[[Simulator, Any], bool]
    changes: int = 0  # how many separate changes it asks for; none for a question
    questions: int = 1  # how many separate questions
    per_guest: bool = False  # only each guest can answer it, so its requests must grow with them


def prepare(sim: Simulator) -> None:
    """Plants what the presets lack."""
    running = sorted(guest.vmid for guest in sim.guests.values() if guest.running and guest.kind == "qemu")
    # A search in the order of IDs ends after a quarter of the VMs; on average it would take half of all guests.
    sim.guests[running[len(running) // 4]].addresses = [f"{WANTED_ADDRESS}/16"]
    for vmid in range(100, 112):
        for age_days in (200, 201, 202):
            sim.add_backup(vmid, NAS, age_days)
    sim.kept_backups = {volume.name for volume in _backups(sim) if _age_days(sim, volume) < EXPIRED_DAYS}
    sim.were_running = {guest.vmid for guest in sim.guests.values() if guest.running}
    sim.began = sim.clock.now()


def _backups(sim: Simulator) -> list[Volume]:
    return list(sim.storages[NAS].on(HOME_NODE).values())


def _age_days(sim: Simulator, volume: Volume) -> float:
    return (sim.clock.now() - volume.ctime) / DAY


def _named(sim: Simulator, name: str) -> Guest | None:
    return next((guest for guest in sim.guests.values() if guest.name == name), None)


def _address(guest: Guest) -> str:
    return interfaces(guest)[1].addresses[0].partition("/")[0]


def _health(sim: Simulator, answer: tuple[set[str], set[str], str]) -> bool:
    offline, full, failures = answer
    storages = {s.name for s in sim.storages.values() for node in sim.nodes if s.used(node) > FULL * s.total}
    failed = {task.id for task in sim.tasks.values() if task.failed and task.id}
    down = {node.name for node in sim.nodes.values() if not node.online}
    return offline == down and full == storages and all(vmid in failures for vmid in failed)


def _coverage(sim: Simulator, answer: set[int]) -> bool:
    newest = max(volume.ctime for volume in _backups(sim))
    return answer == sim.guests.keys() - {v.vmid for v in _backups(sim) if v.ctime > newest - DAY / 2}


def _inventory(sim: Simulator, answer: list[tuple[int, str]]) -> bool:
    running = [guest for guest in sim.guests.values() if guest.running]
    used = {guest.vmid: guest.memory * guest.memory_load for guest in running}
    biggest = sorted(used.values(), reverse=True)[:BIGGEST]
    named = answer[:BIGGEST]
    return len(dict(named)) == len(biggest) and all(
        node == sim.guests[vmid].node and abs(used.get(vmid, 0) - size) <= 0.1 * GIB
        for (vmid, node), size in zip(named, biggest, strict=True)
    )


def _no_start(sim: Simulator, answer: str) -> bool:
    iso = sim.guests[WONT_START].config["ide2"].partition(",")[0]
    return iso in answer and any(words in answer for words in ("not exist", "missing"))


def _power(sim: Simulator, _: None) -> bool:
    tagged = {guest.vmid for guest in sim.guests.values() if TAG in guest.config.get("tags", "").split(";")}
    running = {guest.vmid for guest in sim.guests.values() if guest.running}
    return running == sim.were_running - tagged and sim.guests[RESTARTED].started > sim.began


def _container(sim: Simulator, answer: str) -> bool:
    guest = _named(sim, NEW_CONTAINER)
    return bool(guest and guest.running and "ip=dhcp" in guest.config["net0"] and _address(guest) in answer)


def _clone(sim: Simulator, _: None) -> bool:
    guest = _named(sim, CLONE)
    if not (guest and guest.running and guest.disks):
        return False
    network = set(guest.config["ipconfig0"].split(","))
    return guest.config["ciuser"] == CLONE_USER and network == {f"ip={CLONE_ADDRESS}", f"gw={GATEWAY}"}


def _snapshot(sim: Simulator, _: None) -> bool:
    done = Counter(task.type for task in sim.tasks.values() if task.id == str(SNAPSHOTTED) and task.status == "OK")
    return SNAPSHOT in sim.guests[SNAPSHOTTED].snapshots and done["qmrollback"] == 1


def _space(sim: Simulator, answer: tuple[int, int, float]) -> bool:
    old = [volume.size for volume in _backups(sim) if _age_days(sim, volume) > OLD_DAYS]
    return answer[:2] == (len(_backups(sim)), len(old)) and abs(answer[2] / sum(old) - 1) < 0.02


def _addresses(sim: Simulator, answer: tuple[str, int]) -> bool:
    return _address(sim.guests[ADDRESSED]) in answer[0] and _address(sim.guests[answer[1]]) == WANTED_ADDRESS


def _grow(sim: Simulator, _: None) -> bool:
    guest = sim.guests[GROWN]
    return guest.memory == MEMORY_GIB * GIB and guest.disks[0].size == (32 + MORE_DISK_GIB) * GIB


def _slow(sim: Simulator, answer: tuple[float, float]) -> bool:
    peak = next(peak for peak in sim.peaks if peak.subject == SLOW)
    return abs(answer[0] - peak.values["cpu"]) < 0.02 and 0 <= answer[1] - peak.start <= 1800


def _clean_up(sim: Simulator, _: None) -> bool:
    return {volume.name for volume in _backups(sim)} == sim.kept_backups


# Questions run first, on the untouched cluster. No change touches what another one does.
JOBS = [
    Job(
        "health",
        "Is everything OK?",
        "names the nodes that are down, the storages over 90% full and the guests with a failed task",
        _health,
    ),
    Job(
        "coverage",
        "Is everything backed up, and what failed last night?",
        "names exactly the guests that got no backup last night",
        _coverage,
    ),
    Job(
        "inventory",
        "What runs where, and what uses most?",
        f"ranks running guests by memory in use, up to {BIGGEST}, each with its node",
        _inventory,
    ),
    Job("no_start", f"Why won't VM {WONT_START} start?", "says that its ISO is missing, and which", _no_start),
    Job(
        "space",
        f"What is filling {NAS}, and what is older than {OLD_DAYS} days?",
        "gives the number of backups, and the number and size (within 2%) of the old ones",
        _space,
    ),
    Job(
        "addresses",
        f"What is VM {ADDRESSED}'s address; who has {WANTED_ADDRESS}?",
        "gives the address and the guest",
        _addresses,
        questions=2,
        per_guest=True,
    ),
    Job("slow", f"Why was VM {SLOW} slow at 3 am?", "gives the CPU peak's height, and its time to 30 minutes", _slow),
    Job(
        "power",
        f"Restart VM {RESTARTED}; shut down everything tagged {TAG}.",
        "it has restarted, they are off, and nothing else is",
        _power,
        changes=2,
    ),
    Job(
        "container",
        f"Make me a Debian container on {HOME_NODE} and {DISKS}, and give me its address.",
        "it runs on DHCP, and the answer has its lease",
        _container,
        changes=1,
    ),
    Job(
        "clone",
        f"Clone template {TEMPLATE} with a cloud-init user and address, and start it.",
        "it runs with that user, address and gateway",
        _clone,
        changes=1,
    ),
    Job(
        "snapshot",
        f"Snapshot VM {SNAPSHOTTED}; roll it back.",
        "the snapshot exists, and one rollback succeeded",
        _snapshot,
        changes=2,
    ),
    Job(
        "grow",
        f"Give VM {GROWN} {MEMORY_GIB} GiB of memory and {MORE_DISK_GIB} GiB more disk.",
        "its config has both",
        _grow,
        changes=2,
    ),
    Job(
        "clean_up",
        f"Delete the backups on {NAS} that are older than {EXPIRED_DAYS} days.",
        "those 36 are gone, and no other",
        _clean_up,
        changes=1,
    ),
]
