"""Where guests are on the network, as far as their configs tell."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pve_steward.errors import StewardError
from pve_steward.pve.client.options import parse_option
from pve_steward.pve.guests.guest_config import GuestConfig, checked_config
from pve_steward.pve.guests.reads.guest import GuestStatus, read_interfaces
from pve_steward.pve.guests.reads.task_history import READ_SECONDS
from pve_steward.pve.inventory.reads import Guest, Inventory, Node
from pve_steward.wire.properties import is_on
from pve_steward.wire.reader import Json, Reader

READS_AT_ONCE = 4
"""On each node. After a batch that failed whole, the node is asked no more."""


class Claim(NamedTuple):
    """A guest's presence on one network, or an IP or MAC address that it has there."""

    network: str
    address: str = ""
    is_ip: bool = False


def claims_of(config: GuestConfig) -> set[Claim]:
    claims = set()
    for key, value in config.nics.items():
        nic = parse_option(key, value)
        if "bridge" not in nic or is_on(nic.get("link_down")):
            continue
        network = _network_of(nic)
        claims.add(Claim(network))
        if mac := nic.get("macaddr") or nic.get("hwaddr"):
            claims.add(Claim(network, mac.upper()))
        own = config.only({key, key.replace("net", "ipconfig")})
        claims.update(Claim(network, address, is_ip=True) for address in own.static_addresses)
    return claims


def _network_of(nic: dict[str, str]) -> str:
    return f"{nic['bridge']}, VLAN {nic['tag']}" if nic.get("tag", "1") != "1" else nic["bridge"]


def _unaddressed_nics(config: GuestConfig) -> dict[str, str]:
    """The network of each of a container's NICs that gets its address by DHCP or from inside, by MAC."""
    nics = (parse_option(key, value) for key, value in config.nics.items())
    return {
        nic["hwaddr"].upper(): _network_of(nic)
        for nic in nics
        if {"bridge", "hwaddr"} <= nic.keys() and "/" not in nic.get("ip", "") and not is_on(nic.get("link_down"))
    }


class Neighbours:
    """The configs of other guests, each read once, and indexed by what they claim."""

    def __init__(self, api: Reader, whole: Inventory) -> None:
        self._api, self._whole = api, whole
        self._asked: set[int] = set()
        self._running: dict[int, bool] = {}
        self._leases_read: set[str] = set()
        self._node_addresses: dict[str, str] | None = None
        self.configs: dict[int, GuestConfig] = {}
        self.holders: defaultdict[Claim, set[int]] = defaultdict(set)
        self.unread: set[int] = set()
        self.unread_nodes: set[str] = set()

    async def read(self, vmids: Iterable[int]) -> None:
        by_node: defaultdict[str, list[Guest]] = defaultdict(list)
        for vmid in sorted(set(vmids) - self._asked):
            self._asked.add(vmid)
            guest = self._whole.by_id.get(vmid)
            if guest and not guest.is_template and guest.node not in self._whole.down_nodes:
                by_node[guest.node].append(guest)
        await asyncio.gather(*map(self._read_on_one_node, by_node.values()))

    async def read_leases(self, network: str) -> None:
        """Adds the addresses that the containers read so far report themselves.

        This call holds one of a node's three workers, so each node gets one at a time. VMs are not asked, since a
        silent guest agent holds a worker for seconds.
        """
        if network in self._leases_read:
            return
        self._leases_read.add(network)
        by_node: defaultdict[str, list[Guest]] = defaultdict(list)
        for guest in (self._whole.by_id[vmid] for vmid in sorted(self.holders[Claim(network)])):
            if guest.kind == "lxc" and guest.status != "stopped" and _unaddressed_nics(self.configs[guest.vmid]):
                by_node[guest.node].append(guest)
        await asyncio.gather(*map(self._read_leases_on_one_node, by_node.values()))

    async def node_with(self, address: str) -> str | None:
        if self._node_addresses is None:
            self._node_addresses = {}
            nodes = [node for node in self._whole.nodes if not node.is_down]
            for node, addresses in zip(nodes, await asyncio.gather(*map(self._addresses_of, nodes)), strict=True):
                self._node_addresses |= dict.fromkeys(addresses, node.node)
        return self._node_addresses.get(address)

    async def is_running(self, vmid: int) -> bool:
        """From its node, since the inventory lags. Without an answer, it may be."""
        if vmid not in self._running:
            path = self._whole.by_id[vmid].path("status", "current")
            try:
                self._running[vmid] = (await self._api.get(path, GuestStatus, timeout=READ_SECONDS)).status != "stopped"
            except StewardError:
                self._running[vmid] = True
        return self._running[vmid]

    async def _addresses_of(self, node: Node) -> list[str]:
        try:
            rows = await self._api.rows(node.path("network"), Json, timeout=READ_SECONDS)
        except StewardError:
            self.unread_nodes.add(node.node)
            return []
        return [str(row[key]).lower() for row in rows for key in ("address", "address6") if key in row]

    async def _read_leases_on_one_node(self, containers: list[Guest]) -> None:
        for guest in containers:
            try:
                interfaces = await read_interfaces(self._api, guest)
            except StewardError:
                self.unread_nodes.add(guest.node)
                return
            networks = _unaddressed_nics(self.configs[guest.vmid])
            for interface in (each for each in interfaces if each.mac in networks):
                for address in interface.addresses:
                    self.holders[Claim(networks[interface.mac], address, is_ip=True)].add(guest.vmid)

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
