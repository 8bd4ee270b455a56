"""Finds out what became of a request that has left. Submitted is not done."""

import asyncio
import time
from typing import Any

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Fact, Progress, Step
from pve_steward.gate.read_back import REPORTERS, Finished, Report, not_as_planned
from pve_steward.pve.client.tasks import parse_upid, succeeded, task_error, telling_lines
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.target import Link

LOST_ANSWER = "It was sent, but no answer came, and the cluster does not show whether it was carried out."
HA_REQUESTS = ("hastart", "hastop", "hamigrate")


class Unknown(StewardError):
    """The request may or may not have had its effect."""

    def __init__(self, message: str) -> None:
        super().__init__(
            "outcome_unknown", message, "Do not repeat it blindly: get_job looks at the cluster again.", "no"
        )


async def follow_task(link: Link, progress: Progress) -> str:
    """Waits for the task, if there is one, and returns its warnings."""
    upid = parse_upid(progress.upid)
    if upid is None:
        return ""
    try:
        verdict = await link.tasks.verdict(upid)
    except StewardError as error:
        raise Unknown(f"Its task could not be followed: {error.message}") from None
    finally:
        link.connection.forget_reads()
    if not succeeded(verdict):
        raise await task_error(link.reader, upid, verdict)
    return "" if verdict == "OK" else f"{verdict} ({' | '.join(await telling_lines(link.reader, upid))})"


async def verify(
    cluster: Cluster, step: Step, progress: Progress, answer: Any, seen: Observation, patience: float
) -> Report:
    """Raises unless the cluster shows what the step was to do."""
    if not progress.answered and (progress.held_before or not step.expect):
        raise Unknown(LOST_ANSWER)
    try:
        unmet = await _await_expected(cluster, step, progress, seen, patience)
        if unmet and not progress.answered:
            raise Unknown(LOST_ANSWER)
        if unmet and step.fails_if:
            raise Unknown(f"Proxmox accepted it and reports no failure, but it is not yet so that {unmet[0].says}.")
        if unmet:
            raise not_as_planned(f"Proxmox accepted it, but it is not so that {unmet[0].says}.")
        upid = parse_upid(progress.upid)
        if upid and upid.type in HA_REQUESTS and not step.expect:
            raise Unknown("HA has only taken the request; get_guest shows when it has acted.")
        finished = Finished(cluster, step, progress.sent_at, upid, answer)
        return await REPORTERS[step.report](finished) if step.report else Report()
    except StewardError as error:
        if error.code in ("not_as_planned", "outcome_unknown"):
            raise
        raise Unknown(f"Its result could not be read back: {error.message}") from None


async def _await_expected(
    cluster: Cluster, step: Step, progress: Progress, seen: Observation, patience: float
) -> list[Fact]:
    started, upid = time.monotonic(), parse_upid(progress.upid)
    while True:
        waited = time.monotonic() - started
        try:
            unmet = await seen.unmet(step.expect, progress.sent_at)
            for fact in step.fails_if if unmet else ():
                if await seen.holds(fact, upid.started if upid else progress.sent_at):
                    raise not_as_planned(f"Proxmox accepted it, but now {fact.says}.")
            if not unmet or waited >= patience:
                return unmet
        except StewardError as error:
            # A node that reboots, or a guest between two nodes, is silent for a while.
            if error.retry != "later" or waited >= patience:
                raise
        await asyncio.sleep(min(0.1 + waited * 0.08, 5))
        seen = Observation(cluster.api)
