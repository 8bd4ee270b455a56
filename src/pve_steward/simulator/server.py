"""A cluster that answers requests: the faults it plays, what it has received, and its cache of answers."""

import threading
from random import Random

from . import ha_manager, statistics
from .cluster import Cluster
from .faults import Fault
from .messages import Received, Response


class Server(Cluster):
    def __init__(
        self, version: int = 9, seed: int = 1, task_seconds: float = 0.0, latency: float = 0.0, stats_lag: float = 0.0
    ) -> None:
        super().__init__(version, seed, task_seconds, stats_lag)
        self.latency = latency
        self.unauthorized_delay = 0.0  # Proxmox holds every 401 back for 3 s
        self.faults: list[Fault] = []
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
            events = self.clock.run_due()
            ha_manager.wake(self)
            events += self.clock.run_due()
            if statistics.sample_if_due(self) or events:
                self.answers.clear()
