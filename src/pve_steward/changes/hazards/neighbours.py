"""Where guests are on the network, as far as their configs tell."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pve_steward.changes.hazards.guest_history import READ_SECONDS
from pve_steward.cluster.guests import GuestStatus, checked_config, configured_addresses, nics_of
from pve_steward.cluster.inventory import Guest, Inventory
from pve_steward.errors import StewardError
from pve_steward.proxmox.options import parse_option
from pve_steward.proxmox.properties import is_on
from pve_steward.proxmox.reader import Json, Reader

READS_AT_ONCE = 4
"""On each node. After a batch that failed whole, the node is asked no more."""


class Claim(NamedTuple):
    """A guest's presence on one network, or an IP or MAC address that it has there."""

    network: str
    address: str = ""
    is_ip: bool = False


def claims_of(config: Json) -> set[Claim]:
    claims = set()
    for key, value in nics_of(config):
        nic = parse_option(key, value)
        if "bridge" not in nic or is_on(nic.get("link_down")):
            continue
        network = f"{nic['bridge']}, VLAN {nic['tag']}" if nic.get("tag", "1") != "1" else nic["bridge"]
        claims.add(Claim(network))
        if mac := nic.get("macaddr") or nic.get("hwaddr"):
            claims.add(Claim(network, mac.upper()))
        own = {name: config[name] for name in (key, key.replace("net", "ipconfig")) if name in config}
        claims.update(Claim(network, address, is_ip=True) for address in configured_addresses(own))
    return claims


class Neighbours:
    """The configs of other guests, each read once, and indexed by what they claim."""

    def __init__(self, api: Reader, whole: Inventory) -> None:
        self._api, self._whole = api, whole
        self._asked: set[int] = set()
        self._running: dict[int, bool] = {}
        self.configs: dict[int, Json] = {}
        self.holders: defaultdict[Claim, set[int]] = defaultdict(set)
        self.unread: set[int] = set()

    async def read(self, vmids: Iterable[int]) -> None:
        by_node: defaultdict[str, list[Guest]] = defaultdict(list)
        for vmid in sorted(set(vmids) - self._asked):
            self._asked.add(vmid)
            guest = self._whole.by_id.get(vmid)
            if guest and not guest.is_template and guest.node not in self._whole.down_nodes:
                by_node[guest.node].append(guest)
        await asyncio.gather(*map(self._read_on_one_node, by_node.values()))

    async def is_running(self, vmid: int) -> bool:
        """From its node, since the inventory lags. Without an answer, it may be."""
        if vmid not in self._running:
            path = self._whole.by_id[vmid].path("status", "current")
            try:
                self._running[vmid] = (await self._api.get(path, GuestStatus, timeout=READ_SECONDS)).status != "stopped"
            except StewardError:
                self._running[vmid] = True
        return self._running[vmid]

    async def _read_on_one_node(self, guests: list[Guest]) -> None:
        for first in range(0, len(guests), READS_AT_ONCE):
            if not any(await asyncio.gather(*map(self._read_one, guests[first : first + READS_AT_ONCE]))):
                self.unread.update(guest.vmid for guest in guests[first:])
                return

    async def _read_one(self, guest: Guest) -> bool:
        path = guest.path("config")
        try:
            # A pending change is not on the network yet.
            config = checked_config(await self._api.get(path, Json, {"current": 1}, timeout=READ_SECONDS), path)
            claims = claims_of(config)
        except StewardError as error:
            if error.code in ("not_found", "guest_not_on_node"):
                return True
            self.unread.add(guest.vmid)
            return False
        self.configs[guest.vmid] = config
        for claim in claims:
            self.holders[claim].add(guest.vmid)
        return True
