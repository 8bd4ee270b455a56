"""Runs every job on one server, and judges it."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pve_steward.simulator import Simulator

from . import jobs, tokens
from .client import Client, Failed, connect
from .cluster import Cluster, Shape, simulated
from .conversation import Call, Conversation
from .jobs import Job
from .players.peer import Cannot
from .servers import STEWARD, Server
from .timing import medians

JOB_SECONDS = 30
REPEATS = 5
REPEAT_SECONDS = 1.5  # a slow job is repeated less often, and one over twice this not at all


@dataclass
class Outcome:
    problem: str | None = None  # why it is left out
    calls: list[Call] = field(default_factory=list)
    tokens: int = 0
    requests: int = 0
    first_seconds: float = 0.0
    repeat_seconds: float | None = None
    warm_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return self.repeat_seconds or self.first_seconds


@dataclass
class Run:
    outcomes: dict[str, Outcome]
    definition_tokens: int
    start_seconds: float
    peak_mib: float


async def run(server: Server, shape: Shape, selected: Sequence[Job], *, repeats: int | None = None) -> Run:
    """On a cluster and in a process that are both new. Unless `repeats` says how often, slow questions repeat less."""
    with simulated(shape) as cluster, server.launch(cluster) as launch:
        cluster.ask(jobs.prepare)
        async with connect(launch) as client:
            outcomes = {job.name: await _attempt(job, server.player, client, cluster, repeats) for job in selected}
            return Run(outcomes, tokens.count_definitions(client.tools), client.start_seconds, client.peak_mib())


async def ask_steward(job: Job, client: Client, cluster: Cluster) -> None:
    await STEWARD.player(Conversation(client, cluster)).do(job.name)


async def _attempt(job: Job, player: type, client: Client, cluster: Cluster, repeats: int | None) -> Outcome:
    async def play(conversation: Conversation) -> Any:
        async with asyncio.timeout(JOB_SECONDS):
            return await player(conversation).do(job.name)

    cluster.ask(_forget)
    conversation = Conversation(client, cluster)
    outcome = Outcome(calls=conversation.calls)
    try:
        began = time.perf_counter()
        answer = await play(conversation)
        outcome.first_seconds = time.perf_counter() - began
        outcome.requests = len(cluster.take_requests())
        if not cluster.ask(job.is_right, answer):
            outcome.problem = "wrong end state" if job.changes else "wrong answer"
            return outcome
        within = REPEAT_SECONDS if repeats is None else math.inf
        if repeats != 0 and not job.changes and outcome.first_seconds < 2 * within:
            [outcome.repeat_seconds] = await medians(
                lambda: play(Conversation(client, cluster)), rounds=repeats or REPEATS, within=within
            )
        outcome.tokens = conversation.tokens()
    except Cannot as reason:
        outcome.problem = str(reason)
    except Failed as failure:
        outcome.problem = f"failed: {' '.join(str(failure).split())[:120]}"
    except TimeoutError:
        outcome.problem = f"not done in {JOB_SECONDS} s"
    if lacking := cluster.ask(_lacking):
        raise RuntimeError(f"{job.name} is not judged fairly until the simulator has {lacking}")
    return outcome


def _forget(sim: Simulator) -> None:
    """So that every server's first call pays for the simulator's own work."""
    sim.answers.clear()
    sim.requests.clear()


def _lacking(sim: Simulator) -> set[str]:
    return set(sim.unsimulated)
