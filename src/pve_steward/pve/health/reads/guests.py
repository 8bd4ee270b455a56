"""Reads the evidence on guests: replication, starts at boot, configs, snapshots and agents."""

import asyncio
from collections.abc import Sequence

from pve_steward.errors import StewardError
from pve_steward.pve.guests.guest_config import GuestConfig, Setting, config_in_force
from pve_steward.pve.guests.reads.guest import read_snapshots
from pve_steward.pve.guests.reads.silent_agents import asking_agent
from pve_steward.pve.health.evidence import Replication
from pve_steward.pve.health.reads.boot import read_missed_starts
from pve_steward.pve.health.reads.reading import Reading
from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.reader import Reader

GUESTS_PER_DEADLINE = 500
MAX_DEADLINES = 5
AGENT_START_SECONDS = 300


async def replication(reading: Reading) -> None:
    """Only the node that a guest is on knows how its jobs fare."""
    probe, api = reading.probe, reading.api
    listing = probe.warnings.attempt("replication", api.rows("/cluster/replication", Replication))
    inventory, guests, jobs = await asyncio.gather(probe.inventory(), reading.guests(), listing)
    replicated = {job.guest for job in jobs or ()}
    sources = {guest.node for guest in guests if guest.vmid in replicated}
    await reading.each(
        "replication",
        "replication",
        [node for node in inventory.nodes if node.node in sources],
        lambda node: api.rows(node.path("replication"), Replication),
    )


async def starts_at_boot(reading: Reading) -> None:
    guests = await reading.guests()
    await reading.one(
        "missed_starts", "starts at boot", lambda: read_missed_starts(reading.probe, guests), "not_started_at_boot"
    )


async def details(reading: Reading, *, in_depth: bool, security: bool) -> None:
    """The guest that the report is about is always read in depth. Others' configs tell who shares its MAC."""
    every = (await reading.probe.inventory()).guests
    if reading.only:
        examined, configured = [reading.only], every if in_depth else [reading.only]
    elif in_depth:
        examined = configured = every
    else:
        examined, configured = [], [guest for guest in every if security and guest.kind == "lxc"]
    reading.probe.extend_deadline(min(1 + len(configured) / GUESTS_PER_DEADLINE, MAX_DEADLINES))
    await asyncio.gather(
        _configs_and_agents(reading, configured, {guest.vmid for guest in examined}),
        reading.each(
            "snapshots", "snapshots", examined, lambda each: read_snapshots(reading.api, each), "old_snapshot"
        ),
    )


async def _configs_and_agents(reading: Reading, guests: Sequence[Guest], pinged: set[int]) -> None:
    silent: list[Guest] = reading.found.setdefault("silent_agents", [])
    attempt = reading.probe.warnings.attempt

    async def settings(guest: Guest) -> list[Setting]:
        rows = await reading.api.rows(guest.path("pending"), Setting)
        is_wanted = guest.vmid in pinged and reading.settings.wants("agent_silent")
        is_asked = is_wanted and _expects_agent(guest, config_in_force(rows))
        if is_asked and await attempt("the agent", _is_silent(reading.api, guest, len(pinged) > 1), guest.label):
            silent.append(guest)
        return rows

    await reading.each("settings", "config", guests, settings)
    silent.sort(key=lambda guest: guest.vmid)


def _expects_agent(guest: Guest, config: GuestConfig) -> bool:
    has_booted = guest.status == "running" and (guest.uptime or 0) > AGENT_START_SECONDS
    return has_booted and config.has_agent


async def _is_silent(api: Reader, guest: Guest, among_many: bool) -> bool:
    try:
        with asking_agent(api, guest, among_many=among_many):
            await api.probe_agent(guest.path())
    except StewardError as error:
        if error.code in ("agent_unavailable", "wrong_state"):
            return error.code == "agent_unavailable"
        raise
    return False
