"""What goes wrong: on the wire, in the cluster, on our disk, and at the hands of another administrator."""

from pve_steward.simulator import Fault
from tests.campaign.operations import NAS, PASSWORD, backups

WRITES = "[PD]*"
FAULTS = {
    "refused connection": {"drop": "connect"},
    "drop before acting": {"drop": "before"},
    "drop after acting": {"drop": "after"},
    "595": {"status": 595},
    "596 before acting": {"status": 596},
    "596 after acting": {"status": 596, "after_acting": True},
    "proxy page": {"html": True},
    "proxy page after acting": {"html": True, "after_acting": True},
    "hang": {"hang": True},
    "hang after acting": {"hang": True, "after_acting": True},
}


def wire_fault(sim, random):
    name = random.choice([*FAULTS])
    if random.random() < 0.6:
        sim.faults.append(Fault(method=WRITES, times=1, **FAULTS[name]))
    else:
        sim.faults.append(Fault(method="GET", times=random.randint(1, 3), probability=0.3, **FAULTS[name]))
    return name


def failed_task(sim, random):
    sim.faults.append(Fault(method=WRITES, times=1, task_error="command failed", task_log=["ERROR: no space left"]))
    return "failed task"


def hollow_success(sim, random):
    """As a volume deletion or an HA request may be: accepted, and without effect."""
    for path in ("*/status/s*", "*/content/*", "*/snapshot"):
        sim.faults.append(Fault(method=WRITES, path=path, times=1, body=b'{"data":null}'))
    return "success without effect"


def echoed_secret(sim, random):
    sim.faults.append(Fault(method="PUT", path="*/config", times=1, status=500, message=f"cannot set {PASSWORD}"))
    return "error that echoes a secret"


def lost_quorum(sim, random):
    sim.quorate = False
    return "lost quorum"


def expired_tickets(sim, random):
    sim.expire_tickets()
    return "expired tickets"


TROUBLES = [wire_fault] * 6 + [failed_task, failed_task, hollow_success, lost_quorum, expired_tickets]


def fill_disk(toolbox, full=True):
    """SQLite then fails every write that needs a new page, with the error of a full disk."""
    list(toolbox.gate.store.query(f"PRAGMA max_page_count = {1 if full else 2**30}"))


def meddle(sim, random, guest):
    """Another administrator's work. Returns what it was, and the guests that our plan must now leave alone."""
    kind = random.choice(["edit", "migrate", "delete", "reuse ID", "take next ID", "protect backups", "delete backup"])
    if kind == "take next ID":
        return kind, [sim.add_guest(name=f"theirs{random.randrange(10**6)}", status="stopped")]
    if kind == "protect backups":
        for volume in backups(sim, guest.vmid).values():
            volume.protected = True
    elif kind == "delete backup":
        newest = max(backups(sim, guest.vmid).values(), key=lambda volume: volume.ctime, default=None)
        sim.storages[NAS].on("").pop(newest and newest.name, None)
    elif sim.guests.get(guest.vmid) is not guest or guest.sid in sim.ha.resources or sim.tasks.running():
        return "nothing", []
    elif kind == "edit":
        guest.config["description"] = f"edited {random.random()}"
        return kind, [guest]
    elif kind == "migrate":
        _move(sim, guest, random.choice([name for name in sim.nodes if name != guest.node]))
        return kind, [guest]
    else:
        _move(sim, guest, None)
        del sim.guests[guest.vmid]
        if kind == "reuse ID":
            twin = {"kind": guest.kind, "node": guest.node, "status": guest.status}
            return kind, [sim.add_guest(guest.vmid, guest.name, **twin)]
    return kind, []


def _move(sim, guest, node):
    for disk in guest.disks:
        storage = sim.storages.get(disk.storage)
        volume = storage and disk.is_image and storage.on(guest.node).pop(disk.volid.partition(":")[2], None)
        if volume and node:
            storage.add(node, volume)
    guest.node = node or guest.node
