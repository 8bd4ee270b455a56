"""Guests' network cards, and the addresses that they get."""

import re
from dataclasses import dataclass

from ..cluster import Cluster
from ..state.guests import Config, Guest, properties

_MAC = re.compile(r"([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}")


@dataclass
class Interface:
    name: str
    mac: str
    addresses: list[str]  # with prefix length


def nics(config: Config) -> dict[str, str]:
    return {key: str(value) for key, value in sorted(config.items()) if re.fullmatch(r"net\d+", key)}


def mac_of(nic: object) -> str:
    match = _MAC.search(str(nic))
    return match[0] if match else ""


def renew_macs(cluster: Cluster, config: Config) -> None:
    for key, nic in nics(config).items():
        config[key] = _MAC.sub(cluster.new_mac(), nic)


def interfaces(guest: Guest) -> list[Interface]:
    """As seen from inside the running guest."""
    found = [Interface("lo", "00:00:00:00:00:00", ["127.0.0.1/8", "::1/128"])]
    for position, (key, nic) in enumerate(nics(guest.config).items()):
        index, mac = int(key.removeprefix("net")), mac_of(nic).lower()
        is_vm = guest.kind == "qemu"
        settings = properties(guest.config.get(f"ipconfig{index}", "ip=dhcp") if is_vm else nic)
        lease = f"10.{20 + index}.{guest.vmid // 250 % 250}.{guest.vmid % 250 + 2}/16"
        wanted = [lease if settings.get("ip") == "dhcp" else settings.get("ip", ""), settings.get("ip6", "")]
        addresses = [address for address in wanted if "/" in address]
        if guest.addresses is not None:
            addresses = guest.addresses if position == 0 else []
        link_local = f"fe80::be24:11ff:fe{mac[9:11]}:{mac[12:].replace(':', '')}/64"
        addresses = [] if properties(nic).get("link_down") == "1" else [*addresses, link_local]
        found.append(Interface(f"ens{18 + index}" if is_vm else settings["name"], mac, addresses))
    return found
