"""Each node's three workers for privileged calls, and what holds them."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from .cluster import Cluster
from .errors import ApiError

WORKERS = 3
PROXY_SECONDS = 30
"""How long a node's web server waits for a worker, be that its own or another node's."""
_GLANCE_SECONDS = 0.05

_GUEST = "/nodes/{node}/(qemu|lxc)/{vmid}"
_PRIVILEGED_READS = re.compile(
    "/access/(tfa.*|users|users/{userid}/tfa)"
    "|/cluster/(status|config/qdevice|ceph/.+|acme/(account|plugins).*|backup-info/.+|backup/{id}/.+|mapping/.+/{id})"
    "|/nodes/{node}/(qemu|lxc|apt/update|ceph/status|disks/.+|hardware/(pci|usb)|hosts|journal|syslog|rrddata)"
    "|/nodes/{node}/(replication|replication/{id}/.+|services|services/.+/state|storage|storage/{storage}/.+)"
    "|/nodes/{node}/(tasks/{upid}/.+|vzdump/extractconfig)"
    f"|{_GUEST}/(agent/.+|feature|interfaces|migrate|rrddata|snapshot|status/current)"
    "|.*/firewall/(log|ipset/{name}/{cidr})"
)
_STAYS_ON_ENTRY_NODE = re.compile(
    f"(?!/nodes/).*|/nodes/{{node}}/(rrddata|wakeonlan)|{_GUEST}/(rrddata|firewall/(rules|aliases|ipset).*)"
)


def is_privileged(method: str, template: str) -> bool:
    """Whether Proxmox's schema marks the route as `protected`."""
    return method != "GET" or _PRIVILEGED_READS.fullmatch(template) is not None


def stays_on_entry_node(template: str) -> bool:
    """The node that the client talks to does the work, whichever node the path names."""
    return _STAYS_ON_ENTRY_NODE.fullmatch(template) is not None


def storages_touched(cluster: Cluster, template: str, params: Mapping[str, Any]) -> set[str]:
    if template in ("/nodes/{node}/storage", "/nodes/{node}/storage/{storage}/status"):
        # Proxmox measures every storage first, and only then picks the one that was asked for.
        wanted = params.get("content")
        return {name for name, each in cluster.storages.items() if not wanted or wanted in each.content}
    if template.startswith("/nodes/{node}/storage/{storage}/") and not template.endswith("/rrddata"):
        return {params["storage"]}
    if template.endswith("/extractconfig"):
        return {str(params.get("volume")).partition(":")[0]}
    return set()


class Workers:
    """A worker is held until its work ends, whether or not the client still waits."""

    def __init__(self, cluster: Cluster) -> None:
        self.seconds = 0.0  # what every privileged call takes
        self.peak: Counter[str] = Counter()  # by node, the most that were held at once
        self._clock = cluster.clock
        self._work: defaultdict[str, list[Callable[[], bool]]] = defaultdict(list)

    def held(self, node: str) -> int:
        self._work[node] = [goes_on for goes_on in self._work[node] if goes_on()]
        return len(self._work[node])

    async def take(self, node: str, is_blocked: Callable[[], bool]) -> None:
        """Waits for a free worker, and holds it while `is_blocked`. Gives 596 if that takes too long."""
        deadline = self._clock.now() + PROXY_SECONDS
        await self._wait_while(lambda: self.held(node) >= WORKERS, deadline)
        self.peak[node] = max(self.peak[node], self.held(node) + 1)
        self._work[node].append(is_blocked)
        await self._wait_while(is_blocked, deadline)

    async def keep(self, node: str, seconds: float) -> None:
        """Holds the worker that was taken for so much longer."""
        if seconds:
            end = self._clock.now() + seconds
            self._work[node].append(goes_on := lambda: self._clock.now() < end)
            await asyncio.sleep(seconds)
            self._work[node] = [each for each in self._work[node] if each is not goes_on]

    async def _wait_while(self, condition: Callable[[], bool], deadline: float) -> None:
        while condition():
            if self._clock.now() >= deadline:
                raise ApiError("Connection timed out", 596)
            await asyncio.sleep(_GLANCE_SECONDS)
