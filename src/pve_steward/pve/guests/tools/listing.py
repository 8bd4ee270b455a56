"""Finding guests."""

import ipaddress
import re
from typing import Annotated, Literal

from pve_steward.config.settings import GuestType
from pve_steward.errors import StewardError, invalid, shorten, some
from pve_steward.pve.guests.reads.guest import Interface, read_config, read_interfaces
from pve_steward.pve.guests.reads.silent_agents import asking_agent
from pve_steward.pve.inventory.arguments import GuestList
from pve_steward.pve.inventory.reads import HOSTS_VIEW, Guest, state_of
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing
from pve_steward.units import days, gib, percent, tidy

State = Literal["running", "stopped", "paused", "template", "unknown"]


COLUMNS: Columns[Guest] = {
    "id": lambda guest: guest.vmid,
    "name": lambda guest: guest.name,
    "type": lambda guest: guest.guest_type,
    "node": lambda guest: guest.node,
    "status": state_of,
    "cpu_pct": lambda guest: percent(guest.cpu),
    "mem_gib": lambda guest: gib(guest.mem),
    "max_mem_gib": lambda guest: gib(guest.maxmem),
    "cores": lambda guest: None if guest.maxcpu is None else tidy(guest.maxcpu),
    "disk_gib": lambda guest: gib(guest.maxdisk),
    "uptime_days": lambda guest: days(guest.uptime),
    "tags": lambda guest: ",".join(guest.tag_list),
    "pool": lambda guest: guest.pool,
    "ha": lambda guest: guest.hastate,
    "lock": lambda guest: guest.lock,
}
SHOWN = ["id", "name", "type", "node", "status", "cpu_pct", "mem_gib"]


@tool("guests", "List guests", columns=[*COLUMNS, "addresses"], paging=("sort", "fields"))
async def list_guests(
    cluster: Cluster,
    *,
    guests: GuestList | None = None,
    type: Annotated[GuestType, about("Default both")] | None = None,
    status: Annotated[State, about("Default all")] | None = None,
    addresses: Annotated[bool, about("Add IP addresses")] = False,
    address: Annotated[str, about("Find by IP or MAC")] | None = None,
    fields: Annotated[list[Literal[*COLUMNS, "addresses"]], about("Columns to show")] | None = None,  # type: ignore[valid-type]
) -> Listing[Guest]:
    """What runs where and uses how much: VMs and containers. For one guest's config use get_guest."""
    found = await cluster.guests(guests)
    if type:
        found = [guest for guest in found if guest.guest_type == type]
    if status:
        wanted = ("stopped", "hibernated") if status == "stopped" else (status,)
        found = [guest for guest in found if state_of(guest) in wanted]
    shows_memory = "mem_gib" in fields if fields else not (addresses or address)
    if shows_memory and (unseen := [guest.vmid for guest in found if guest.mem_is_hosts]):
        cluster.warnings.add(f"mem_gib of {some(unseen, 20)} {HOSTS_VIEW}")
    if not (addresses or address or "addresses" in (fields or ())):
        return Listing(found, COLUMNS, lambda guest: guest.vmid, SHOWN)
    known: dict[int, list[str]] = {}
    if address:
        found = await _with_address(cluster, found, address.strip(), known)
    else:
        await _read_addresses(cluster, found, known)
    columns = {**COLUMNS, "addresses": lambda guest: known.get(guest.vmid)}
    return Listing(found, columns, lambda guest: guest.vmid, ["id", "name", "node", "status", "addresses"])


async def _read_addresses(cluster: Cluster, guests: list[Guest], known: dict[int, list[str]]) -> None:
    down = (await cluster.inventory()).down_nodes
    # The state is unknown on a node whose statistics are stuck, though its guests may run and answer.
    running = [guest for guest in guests if guest.status in ("running", "unknown") and guest.node not in down]

    async def read(guest: Guest) -> list[Interface]:
        try:
            with asking_agent(cluster.api, guest, among_many=len(running) > 1):
                return await read_interfaces(cluster.api, guest)
        except StewardError as error:
            if error.code != "wrong_state":
                raise
            return []

    for guest, interfaces in await cluster.survey("the addresses", running, read):
        known[guest.vmid] = [address for interface in interfaces for address in interface.addresses]


async def _with_address(
    cluster: Cluster, guests: list[Guest], address: str, known: dict[int, list[str]]
) -> list[Guest]:
    """A MAC is in the config. An IP is what the guest reports or, where it reports nothing, what its config sets."""
    digits = re.sub(r"[:.-]", "", address)
    if re.fullmatch(r"[0-9A-Fa-f]{12}", digits) and not _as_ip(address):
        mac = bytes.fromhex(digits).hex(":").upper()
        configs = await cluster.survey(
            "the config", guests, lambda guest: read_config(cluster.api, guest, current=True)
        )
        owners = [guest for guest, config in configs if mac in config.macs]
        await _read_addresses(cluster, owners, known)
        return owners
    if not (ip := _as_ip(address)):
        raise invalid(
            f"'{shorten(address, 60)}' is neither an IP nor a MAC address.", "Write 10.0.0.5 or BC:24:11:00:01:02."
        )
    await _read_addresses(cluster, guests, known)
    silent = [guest for guest in guests if not known.get(guest.vmid) and not guest.is_template]
    for guest, config in await cluster.survey("the config", silent, lambda guest: read_config(cluster.api, guest)):
        known[guest.vmid] = config.static_addresses
    return [guest for guest in guests if ip in known.get(guest.vmid, ())]


def _as_ip(text: str) -> str | None:
    try:
        return str(ipaddress.ip_interface(text).ip)
    except ValueError:
        return None
