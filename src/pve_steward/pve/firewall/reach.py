"""Whom an alias, IP set or security group reaches: the guests whose rules lead to it, however indirectly."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.network.reach import guests_on_bridges, read_vnets
from pve_steward.pve.review.shared_settings import SharedWrite
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import split_list

CLUSTER = "/cluster/firewall"


class Name(NamedTuple):
    kind: str
    """`alias`, `ipset` or `group`."""
    name: str
    """In lower case, as Proxmox reads it."""

    @property
    def is_built_in(self) -> bool:
        """The firewall uses these without any rule that names them."""
        if self.kind == "ipset":
            return self.name in ("management", "blacklist") or self.name.startswith("ipfilter-")
        return self == ("alias", "local_network")


class _Rule(Struct):
    type: str = ""
    action: str = ""
    source: str = ""
    dest: str = ""


class _Group(Struct):
    group: str


class _IpSet(Struct):
    name: str


class _Entry(Struct):
    cidr: str


async def guests_using_alias(write: SharedWrite) -> set[int]:
    return await _guests_using(write, "alias", write.text("name"))


async def guests_using_ip_set(write: SharedWrite) -> set[int]:
    return await _guests_using(write, "ipset", write.text("name"))


async def guests_using_group(write: SharedWrite) -> set[int]:
    return await _guests_using(write, "group", write.text("group"))


async def _guests_using(write: SharedWrite, kind: str, name: str) -> set[int]:
    """A new name counts too: rules may still carry it. So do disabled rules, which one click enables."""
    names = {Name(kind, each.lower()) for each in (name, write.text("rename")) if each}
    if kind == "alias":
        names |= await _ip_sets_holding(write, CLUSTER, names)
    if kind != "group":
        names |= await _groups_naming(write, names)

    async def has_rule(firewall: str) -> bool:
        return bool(await _named_by_rules(write, f"{firewall}/rules") & names)

    async def uses_it(guest: Guest) -> bool:
        own = guest.path("firewall")
        if await has_rule(own) or await has_rule(api_path("nodes", guest.node, "firewall")):
            return True
        return kind == "alias" and bool(await _ip_sets_holding(write, own, names))

    if any(each.is_built_in for each in names) or await has_rule(CLUSTER):
        return write.everyone()
    vnets = {each.vnet for each in await read_vnets(write)}
    using = [vnet for vnet in sorted(vnets) if await has_rule(api_path("cluster", "sdn", "vnets", vnet, "firewall"))]
    return await write.protected_where(uses_it) | await guests_on_bridges(write, using)


async def _ip_sets_holding(write: SharedWrite, firewall: str, names: set[Name]) -> set[Name]:
    ip_sets = [each.name for each in await write.read(f"{firewall}/ipset", list[_IpSet])]
    contents = await asyncio.gather(*(write.read(firewall + api_path("ipset", each), list[_Entry]) for each in ip_sets))
    return {
        Name("ipset", ip_set.lower())
        for ip_set, entries in zip(ip_sets, contents, strict=True)
        if _names_in(entry.cidr for entry in entries) & names
    }


async def _groups_naming(write: SharedWrite, names: set[Name]) -> set[Name]:
    groups = [each.group for each in await write.read(f"{CLUSTER}/groups", list[_Group])]
    named = await asyncio.gather(*(_named_by_rules(write, CLUSTER + api_path("groups", each)) for each in groups))
    return {Name("group", group.lower()) for group, found in zip(groups, named, strict=True) if found & names}


async def _named_by_rules(write: SharedWrite, path: str) -> set[Name]:
    rules = await write.read(path, list[_Rule])
    groups = {Name("group", rule.action.lower()) for rule in rules if rule.type == "group"}
    return groups | _names_in(split_list([address for rule in rules for address in (rule.source, rule.dest)]))


def _names_in(addresses: Iterable[str]) -> set[Name]:
    """`+dc/office` is an IP set and `dc/office` an alias. Without `dc/` they may mean the guest's own or ours."""
    return {
        Name("ipset" if address.startswith("+") else "alias", address.lower().lstrip("+").removeprefix("dc/"))
        for address in addresses
    }
