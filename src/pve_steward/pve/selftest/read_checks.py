"""Runs the check of each read tool."""

import asyncio
from collections.abc import Awaitable, Callable

from pve_steward.errors import StewardError
from pve_steward.pve.selftest.checks import api, cluster, guests, storage, tasks
from pve_steward.pve.selftest.marks import name_leftovers
from pve_steward.pve.selftest.raw import Raw
from pve_steward.selftest.comparing import PAUSE_SECONDS
from pve_steward.selftest.run import Run

Check = Callable[[Run, Raw], Awaitable[str]]
CHECKS: list[Check] = [
    cluster.describe_cluster,
    cluster.check_health,
    cluster.get_node,
    cluster.get_metrics,
    guests.list_guests,
    guests.get_guest,
    guests.list_snapshots,
    storage.list_storage,
    storage.list_volumes,
    storage.list_backups,
    storage.analyze_backups,
    tasks.list_jobs,
    tasks.get_job,
    tasks.read_logs,
    api.read_api,
    api.search_api,
    api.run_script,
]


async def check_reads(run: Run) -> bool:
    raw: Raw | None = None

    async def connect() -> str:
        nonlocal raw
        found = await Raw.of(run)
        version = (await found.get("/version"))["version"]
        await name_leftovers(run)
        raw = found
        return f"Proxmox VE {version} as {run.view().api.principal}, with access {run.view().access}"

    await run.check("connect", connect(), lambda error: False)
    if raw:
        for check in CHECKS:
            await run.check(check.__name__, _with_second_sample(check, run, raw), raw.is_excused)
    return raw is not None


async def _with_second_sample(check: Check, run: Run, raw: Raw) -> str:
    """A sampled guest may migrate or be deleted in the middle of its check."""
    try:
        return await check(run, raw)
    except StewardError as error:
        if error.code not in ("guest_not_on_node", "not_found"):
            raise
    await asyncio.sleep(PAUSE_SECONDS)
    return await check(run, raw)
