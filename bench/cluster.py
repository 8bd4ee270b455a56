"""A simulated cluster behind HTTPS, in a process of its own so that it shares no interpreter with the client."""

import asyncio
import gc
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from pve_steward.simulator import Simulator, presets
from pve_steward.simulator.https import Served, serve

LATENCY = 0.010
TASK_SECONDS = 0.05


class Shape(NamedTuple):
    nodes: int
    guests: int
    backups: int
    version: int = 9

    def __str__(self) -> str:
        return f"{self.nodes} nodes, {self.guests:,} guests, {self.backups:,} backups, PVE {self.version}"


SIZES = {"small": Shape(3, 30, 150), "large": Shape(16, 2000, 20000)}


@dataclass
class Cluster:
    shape: Shape
    served: Served
    _pipe: Connection

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs `function(simulator, *arguments)` in the simulator's process."""
        self._pipe.send((function, arguments))
        answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def take_requests(self) -> list[Any]:
        """Those that arrived since the last call."""
        return self.ask(_take_requests)


@contextmanager
def simulated(shape: Shape) -> Iterator[Cluster]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as directory:
        process = context.Process(target=_run, args=(shape, theirs, Path(directory)), daemon=True)
        process.start()
        theirs.close()
        try:
            yield Cluster(shape, ours.recv(), ours)
        finally:
            process.kill()
            process.join()


def _take_requests(sim: Simulator) -> list[Any]:
    taken, sim.requests = sim.requests, []
    return taken


def _run(shape: Shape, pipe: Connection, directory: Path) -> None:
    gc.disable()
    sim = presets.sized(*shape, latency=LATENCY, task_seconds=TASK_SECONDS)
    sim.reuse_answers = True
    gc.freeze()
    gc.enable()
    asyncio.run(_serve(sim, pipe, directory))


async def _serve(sim: Simulator, pipe: Connection, directory: Path) -> None:
    async with serve(sim, directory=directory) as served:
        pipe.send(served)
        while True:
            function, arguments = await asyncio.to_thread(pipe.recv)
            try:
                sim.settle()
                pipe.send(function(sim, *arguments))
            except Exception as error:
                pipe.send(error)
