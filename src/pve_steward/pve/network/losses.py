"""Which guests a raw write takes off the network."""

import asyncio
import re
from collections.abc import Collection, Sequence

from msgspec import Struct, field

from pve_steward.pve.client.devices import MAC
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.loss import Harm, Loss, Request, of_matching_guests
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import parse_properties, split_list

# Other lines of the interfaces file are left out, because they can hold keys.
STAGED_LINE = re.compile(r"[+-]\s*(iface|auto|address|netmask|gateway|mtu|bridge[-_]|bond[-_]|vlan[-_]|ovs_).*")
HARMLESS_EDIT = frozenset({"type", "comments", "comments6", "alias", "digest", "lock-token"})


class _Interface(Struct):
    iface: str
    bridge_ports: str = ""
    slaves: str = ""
    ovs_ports: str = ""
    ovs_bonds: str = ""
    vlan_raw_device: str = field(name="vlan-raw-device", default="")

    @property
    def rests_on(self) -> set[str]:
        """`eno1.20` is a VLAN on `eno1`."""
        below = split_list([self.bridge_ports, self.slaves, self.ovs_ports, self.ovs_bonds, self.vlan_raw_device])
        return {*below, *(name.partition(".")[0] for name in [self.iface, *below])}


class _SdnObject(Struct):
    vnet: str = ""
    zone: str = ""
    state: str | None = None


async def nic_edit(request: Request) -> list[Loss]:
    guest, params = request.guest, request.params
    if guest is None:
        return []
    losses = []
    for key, present in (await request.config(guest)).nics.items():
        old, new = parse_properties(present), parse_properties(params.get(key, present))
        if key in split_list(params.get("delete")):
            losses.append(Loss(Harm.SERVICE, f"takes {key} of {guest.label} off the network by removing it"))
        elif any(new.get(option) != old.get(option) for option in ("bridge", "tag", "trunks")):
            losses.append(Loss(Harm.SERVICE, f"moves {key} of {guest.label} off its present bridge or VLAN"))
        elif _addresses(params.get(key, present)) != _addresses(present):
            losses.append(Loss(Harm.SERVICE, f"takes the present MAC or IP address from {key} of {guest.label}"))
    return losses


def _addresses(nic: object) -> list[str | None]:
    options, mac = parse_properties(nic), MAC.search(str(nic))
    return [mac[0].upper() if mac else None, options.get("ip"), options.get("ip6")]


async def interface_edit(request: Request) -> list[Loss]:
    if request.method == "PUT" and request.params.keys() <= HARMLESS_EDIT:
        return []
    interfaces = await request.cluster.api.rows(request.path.rpartition("/")[0], _Interface)
    affected = {request.last_segment}
    while above := {each.iface for each in interfaces if each.rests_on & affected} - affected:
        affected |= above
    verb = "takes" if request.method == "DELETE" else "may take"
    return await _on_bridges(request, f"once applied, {verb} {{}} off the network", affected, request.guests_here)


async def network_reload(request: Request) -> list[Loss]:
    return await _staged_on(request, str(request.node))


async def _staged_on(request: Request, node: str) -> list[Loss]:
    """The API lists interfaces only as they will be, so any guest with a NIC there may be concerned."""
    answer = await request.cluster.api.envelope(api_path("nodes", node, "network"), list[_Interface])
    changed = [line for line in (answer.changes or "").splitlines() if re.match(r"[+-](?!\+\+ |-- )\s*\S", line)]
    if not changed:
        return []
    shown = [" ".join(line.split()) for line in changed if STAGED_LINE.fullmatch(line)]
    others = ["other lines"] if len(shown) < len(changed) else []
    edits = Loss(Harm.NOTE, f"applies these staged lines on {node}: {', '.join([*shown, *others])}")
    removed = {line.split()[1] for line in shown if line.startswith("-iface ")} - {each.iface for each in answer.data}
    guests = [guest for guest in request.inventory.guests if guest.node == node]

    def has_other_nics(config: GuestConfig) -> bool:
        return bool(config.bridges) and not config.bridges & removed

    gone = f"takes {{}} off the network by removing {' and '.join(sorted(removed))}"
    return [
        *(await _on_bridges(request, gone, removed, guests) if removed else []),
        *await of_matching_guests(request, Harm.SERVICE, "may take {} off the network", guests, has_other_nics),
        edits,
    ]


async def sdn_edit(request: Request) -> list[Loss]:
    if request.method == "PUT" and request.params.keys() <= HARMLESS_EDIT:
        return []
    kind, name = request.path.split("/")[3:5]
    vnets = {name}
    if kind == "zones":
        listed = await request.cluster.api.rows("/cluster/sdn/vnets", _SdnObject)
        vnets = {each.vnet for each in listed if each.zone == name}
    return await _on_bridges(request, "once applied, may take {} off the network", vnets, request.inventory.guests)


async def sdn_reload(request: Request) -> list[Loss]:
    """It also applies what is staged on each node."""
    vnets, zones = await asyncio.gather(
        *(request.cluster.api.rows(f"/cluster/sdn/{kind}", _SdnObject, {"pending": 1}) for kind in ("vnets", "zones"))
    )
    edited_zones = {each.zone for each in zones if each.state in ("changed", "deleted")}
    edited = {each.vnet for each in vnets if each.state in ("changed", "deleted") or each.zone in edited_zones}
    guests = request.inventory.guests
    losses = await _on_bridges(request, "may take {} off the network", edited, guests) if edited else []
    for node in request.inventory.nodes:
        if not node.is_down:
            losses += await _staged_on(request, node.node)
    return losses


async def _on_bridges(request: Request, what: str, bridges: Collection[str], guests: Sequence[Guest]) -> list[Loss]:
    def is_on_one(config: GuestConfig) -> bool:
        return not config.bridges.isdisjoint(bridges)

    return await of_matching_guests(request, Harm.SERVICE, what, guests, is_on_one)
