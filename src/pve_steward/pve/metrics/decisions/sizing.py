"""Which guests do nothing, and which have far more than they ever use."""

import math
from collections.abc import Iterable

from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.inventory.reads import Guest, Vm
from pve_steward.pve.metrics.reads import CPU, LOADS, History, Summary, summarise
from pve_steward.units import DAY, GIB, count, gib, tidy

LEAST_HISTORY = 0.9 * DAY
IDLE_CPU_PCT = 1
IDLE_NET_MIB_S = 0.05
OVERSIZED_BELOW = 0.25
HEADROOM = 2
SMALL_CORES = 2
SMALL_GIB = 4


def sees_inside(guest: Guest, config: GuestConfig, past: History) -> bool:
    """Without a balloon device and its driver, a VM's memory figure is what the host gave it, not what it uses."""
    if not isinstance(guest, Vm):
        return True
    # Every VM shows the host's figure while it boots, so a few such steps say nothing.
    as_the_host = [sample.mem == sample.memhost for sample in past.samples if sample.mem]
    was_mostly_the_hosts = sum(as_the_host) > len(as_the_host) / 2
    return not (str(config.get("balloon")) == "0" or guest.mem_is_hosts or was_mostly_the_hosts)


def likely_spare(guests: Iterable[Guest]) -> list[Guest]:
    """Those whose present sample looks idle, then those that look oversized, each the largest first."""
    running = (guest for guest in guests if guest.status == "running" and guest.cpu is not None)
    spare = [guest for guest in running if _looks_idle(guest) or _looks_oversized(guest)]
    return sorted(spare, key=lambda guest: (not _looks_idle(guest), -(guest.maxmem or 0), guest.cpu))


def _looks_idle(guest: Guest) -> bool:
    # One sample may catch an idle guest at a chore.
    return 100 * (guest.cpu or 0) < 2 * IDLE_CPU_PCT


def _looks_oversized(guest: Guest) -> bool:
    maxmem = guest.maxmem or 0
    has_spare_cores = (guest.maxcpu or 0) > 2 * SMALL_CORES and (guest.cpu or 0) < OVERSIZED_BELOW
    has_spare_memory = maxmem > SMALL_GIB * GIB and (guest.mem or 0) < OVERSIZED_BELOW * maxmem
    return isinstance(guest, Vm) and (has_spare_cores or has_spare_memory)


def sizing_advice(guest: Guest, averages: History, highs: History | None, *, trust_memory: bool) -> str | None:
    """Only for a guest that runs, and ran for most of a day or more."""
    cpu = summarise(CPU, averages, highs)
    if not cpu or guest.status != "running" or len(cpu.values) * averages.step < LEAST_HISTORY:
        return None
    advice = []

    def load(name: str) -> Summary | None:
        return summarise(LOADS[name], averages, highs)

    if cpu.p95 < IDLE_CPU_PCT and (net := load("net")) and net.p95 < IDLE_NET_MIB_S:
        advice.append(f"idle (CPU p95 {tidy(cpu.p95)}%, little traffic)")
    # A container's size is only a limit, and costs nothing while unused.
    if isinstance(guest, Vm):
        has_cores, has_gib = int(guest.maxcpu or 0), (guest.maxmem or 0) / GIB
        if has_cores > 2 * SMALL_CORES and (cores := load("cpu")) and cores.peak < OVERSIZED_BELOW * has_cores:
            enough = max(math.ceil(HEADROOM * cores.peak), SMALL_CORES)
            advice.append(f"peak {tidy(cores.peak)} of {count(has_cores, 'core')}, {enough} would do")
        memory = load("mem") if trust_memory and has_gib > SMALL_GIB else None
        if memory and memory.peak < OVERSIZED_BELOW * has_gib:
            enough = max(math.ceil(HEADROOM * memory.peak), SMALL_GIB)
            advice.append(f"peak {tidy(memory.peak)} of {gib(guest.maxmem)} GiB, {enough} would do")
    return "; ".join(advice) or None
