"""Whom an edit of a node's interfaces or of the SDN reaches, once anyone applies it."""

import re
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from pve_steward.pve.access.visibility import require_sight_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.shared_settings import CannotTell, SharedWrite
from pve_steward.pve.storage.reads.holdings import read_settings
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import split_list

Interface = Mapping[str, object]

PORT_KEYS = ("bridge_ports", "slaves", "bond-primary", "vlan-raw-device", "ovs_ports", "ovs_bonds", "ovs_bridge")
# Any other setting, such as an address, changes how the node itself reaches its peers, and so the quorum.
LINK_SETTING = re.compile(
    r"node|iface|type|delete|autostart|comments6?|mtu|bridge_(ports|vids|vlan_aware)|slaves|bond[-_].*|vlan-.*"
)
GUEST_DEVICE = re.compile(r"(tap|veth|fwbr|fwpr|fwln)\d.*")


class Vnet(Struct):
    vnet: str
    zone: str = ""


class _Zone(Struct):
    zone: str
    type: str
    bridge: str = ""


async def guests_on_interface(write: SharedWrite) -> set[int]:
    node = write.text("node")
    guests = await _guests_joined_to(write, node, write.values)
    if GUEST_DEVICE.fullmatch(write.text("iface")) or not all(map(LINK_SETTING.fullmatch, write.values)):
        guests |= write.everyone()
    return guests


async def _guests_joined_to(write: SharedWrite, node: str, edited: Interface) -> set[int]:
    """Through every bridge, bond, VLAN and port that is joined to the edited interface."""
    await require_sight_of(write, "/sdn", "SDN.Audit")
    interfaces = await write.read(api_path("nodes", node, "network"), list[dict[str, object]])
    listed = {_device(each.get("iface")) for each in interfaces}
    if not _ports(edited) <= listed:
        raise CannotTell  # It may be a guest's own device, or a second name of a port.
    joined = _devices(edited)
    while more := {name for each in interfaces if _devices(each) & joined for name in _devices(each)} - joined:
        joined |= more
    carries_the_node = any(_has_address(each) for each in interfaces if _devices(each) & joined)

    def is_reached(bridge: str) -> bool:
        # A bridge that the node does not list is a VNet, which may rest on any interface that is there.
        return _device(bridge) in joined or (bridge not in listed and bool(joined & listed))

    return await _guests_with_bridge(write, is_reached) | (write.everyone() if carries_the_node else set())


def _device(name: object) -> str:
    """`eno1.20` and `eno1:0` lie on `eno1`, and Proxmox makes `vmbr0v20` for the guests with that tag on `vmbr0`."""
    return re.sub(r"([.:]\d+|(?<=\d)v\d+)+$", "", str(name))


def _ports(interface: Interface) -> set[str]:
    return {_device(port) for key in PORT_KEYS for port in split_list(interface.get(key))}


def _devices(interface: Interface) -> set[str]:
    return {_device(interface.get("iface")), *_ports(interface)}


def _has_address(interface: Interface) -> bool:
    return any(interface.get(key, "manual") != "manual" for key in ("method", "method6"))


async def guests_of_zone(write: SharedWrite) -> set[int]:
    """A zone configures nothing until it has a VNet, but for the routing of EVPN."""
    name = write.text("zone")
    zone = await _zone(write, name)
    if "evpn" in (write.text("type"), zone and zone.type) or any(each.zone == name for each in await read_vnets(write)):
        raise CannotTell
    return set()


async def guests_of_new_vnet(write: SharedWrite) -> set[int]:
    """It becomes a bridge of that name on every node, and may take a VLAN from its zone's bridge."""
    zone = await _zone(write, write.text("zone"))
    if zone is None or zone.type not in ("simple", "vlan", "qinq") or GUEST_DEVICE.fullmatch(write.text("vnet")):
        raise CannotTell
    guests: set[int] = set()
    for node in write.scoped.whole.nodes:
        for name in filter(None, (write.text("vnet"), zone.bridge)):
            guests |= await _guests_joined_to(write, node.node, {"iface": name})
    return guests


async def guests_of_vnet(write: SharedWrite) -> set[int]:
    return await guests_on_bridges(write, {write.text("vnet")})


async def guests_on_bridges(write: SharedWrite, bridges: Collection[str]) -> set[int]:
    return await _guests_with_bridge(write, lambda bridge: bridge in bridges) if bridges else set()


async def read_vnets(write: SharedWrite) -> list[Vnet]:
    """With those whose removal is only staged."""
    await require_sight_of(write, "/sdn", "SDN.Audit")
    staged = await write.read("/cluster/sdn/vnets", list[Vnet])
    return staged + await write.read("/cluster/sdn/vnets", list[Vnet], running=1)


async def _zone(write: SharedWrite, name: str) -> _Zone | None:
    return next((zone for zone in await write.read("/cluster/sdn/zones", list[_Zone]) if zone.zone == name), None)


async def _guests_with_bridge(write: SharedWrite, is_reached: Callable[[str], bool]) -> set[int]:
    """On any node, since a guest needs its bridge wherever it moves."""

    async def has_one(guest: Guest) -> bool:
        _, current, pending, _ = await read_settings(write.api, guest)
        return any(is_reached(bridge) for bridge in current.bridges | pending.bridges)

    return await write.protected_where(has_one)
