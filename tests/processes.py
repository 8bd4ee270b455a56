"""Real servers and their workers, and a job that lasts until the test lets it end."""

import contextlib
import os
import signal
from pathlib import Path

from pve_steward.gate.records import Records
from pve_steward.simulator import Fault
from pve_steward.store.database import Store
from tests.clock import until
from tests.harness import writes

TEN = range(500, 510)
STOP_TEN = {"guests": ["500-509"], "action": "stop"}
ENDINGS = ("timeout", "closed input", "SIGTERM", "SIGKILL")


def workers_of(state_dir):
    """The IDs of the processes that write to this state folder's worker log."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "fd" / "2").readlink() == Path(state_dir) / "logs" / "worker.log":
                found.append(int(process.name))
    return found


def kill_workers(state_dir):
    for pid in workers_of(state_dir):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def add_ten_slow_guests(sim):
    for vmid in TEN:
        sim.add_guest(vmid, node="pve1")
    sim.faults.append(Fault(method="POST", task_seconds=1000, times=4))


async def let_the_job_end(sim, state_dir):
    """Returns its status, once its worker has left."""
    sim.advance(2000)
    await until(lambda: not workers_of(state_dir))
    with contextlib.closing(Store(Path(state_dir), read_only=True)) as store:
        [(status, _)] = Records(store).job_counts().items()
    return status


def each_was_stopped_once(sim):
    stops = [f"POST /nodes/pve1/qemu/{vmid}/status/stop" for vmid in TEN]
    return sorted(writes(sim)) == stops and not any(sim.guests[vmid].running for vmid in TEN)
