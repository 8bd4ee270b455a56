"""A cluster that answers requests: the faults it plays, what it has received, and its cache of answers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from . import ha_manager, statistics
from .cluster import Cluster
from .faults import Fault
from .messages import Received, Response
from .workers import Workers


class Server(Cluster):
    def __init__(
        self, version: int = 9, seed: int = 1, task_seconds: float = 0.0, latency: float = 0.0, stats_lag: float = 0.0
    ) -> None:
        super().__init__(version, seed, task_seconds, stats_lag)
        self.latency = latency
        self.unauthorized_delay = 0.0  # Proxmox holds every 401 back for 3 s
        self.faults: list[Fault] = []
        self.workers = Workers(self)
        self.hung_storages: set[tuple[str, str]] = set()  # node and storage, where the mount never answers
        self.cut_off: set[str] = set()  # nodes that clients reach, but that have lost the rest of the cluster
        self.fault_random = Random(seed)
        self.requests: list[Received] = []
        self.unsimulated: list[str] = []
        self.static_files: dict[str, bytes] = {}  # served without a login, by path
        # Opt-in, because it cannot notice a direct edit of the state.
        self.reuse_answers = False
        self.answers: dict[object, tuple[float, Response]] = {}
        self.lock = threading.RLock()

    def settle(self) -> None:
        """Lets everything happen that is due by now."""
        with self.lock:
            statistics.note_outages(self)
            statistics.note_stalls(self, {node for node, _ in self.hung_storages})
            events = self.clock.run_due()
            ha_manager.wake(self)
            events += self.clock.run_due()
            if statistics.sample_if_due(self) or events:
                self.answers.clear()

    @contextmanager
    def seen_from(self, node: str) -> Iterator[None]:
        """To a node, those on the other side of a cut are offline."""
        is_cut_off = node in self.cut_off
        lost = [each for each in self.nodes.values() if each.online and (each.name in self.cut_off) != is_cut_off]
        for each in lost:
            each.online = False
        try:
            yield
        finally:
            for each in lost:
                each.online = True
