"""Which guests do nothing, and which have far more than they ever use."""

import math

from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.inventory.reads import Guest, Vm
from pve_steward.pve.metrics.reads import CPU, LOADS, History, Summary, summarise
from pve_steward.units import DAY, GIB, count, gib, tidy

IDLE_CPU_PCT = 1
IDLE_NET_MIB_S = 0.05
OVERSIZED_BELOW = 0.25
HEADROOM = 2
SMALL_CORES = 2
SMALL_GIB = 4


def sees_inside(guest: Guest, config: GuestConfig) -> bool:
    """Without a balloon device, a VM's memory figure is what the host gave it, not what it uses."""
    return not isinstance(guest, Vm) or str(config.get("balloon")) != "0"


def sizing_advice(guest: Guest, averages: History, highs: History | None, *, trust_memory: bool) -> str | None:
    """Only for a guest that runs, and ran for most of a day or more."""
    cpu = summarise(CPU, averages, highs)
    if not cpu or guest.status != "running" or len(cpu.values) * averages.step < 0.9 * DAY:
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
