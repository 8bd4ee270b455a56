"""Timing a piece of work."""

import statistics
import time
from collections.abc import Awaitable, Callable

Work = Callable[[], Awaitable[object]]


async def seconds(work: Work) -> float:
    began = time.perf_counter()
    await work()
    return time.perf_counter() - began


async def medians(*works: Work, rounds: int, within: float) -> list[float]:
    """Takes the works in turn, so that a busy moment slows all alike. No round starts after `within` seconds."""
    taken: list[list[float]] = []
    while len(taken) < rounds and sum(map(sum, taken)) < within:
        taken.append([await seconds(work) for work in works])
    return [statistics.median(column) for column in zip(*taken, strict=True)]
