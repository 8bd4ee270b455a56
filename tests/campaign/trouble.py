"""What goes wrong: on the wire, in the cluster and on our disk."""

from pve_steward.simulator import Fault
from tests.campaign.operations import PASSWORD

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


def refused_write(sim, random):
    """The job is cut off at some step, and the rest can be retried."""
    sim.faults.append(Fault(method=WRITES, times=1, probability=0.7, status=500, message="got lock request timeout"))
    return "refused write"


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


TROUBLES = (
    [wire_fault] * 6 + [refused_write] * 3 + [failed_task, failed_task, hollow_success, lost_quorum, expired_tickets]
)


def fill_disk(toolbox, full=True):
    """SQLite then fails every write that needs a new page, with the error of a full disk."""
    list(toolbox.store.query(f"PRAGMA max_page_count = {1 if full else 2**30}"))
