"""Rebooting a node, or shutting it down."""

import asyncio
from typing import Annotated, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pve_steward.errors import StewardError
from pve_steward.gate.plan import EndState, Plan, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report, not_as_planned
from pve_steward.gate.waiting import Wait
from pve_steward.pve.guests.reads.guest import read_config
from pve_steward.pve.ha.decisions import nodes_in_maintenance
from pve_steward.pve.inventory.arguments import NodeName
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.migration.evacuation import find_stuck
from pve_steward.pve.nodes.decisions import qdevice_fault, quorum_without
from pve_steward.pve.nodes.reads import Member, read_members, read_qdevice, read_votes
from pve_steward.pve.nodes.restarting import GuestsAreBack, foresee_failures
from pve_steward.pve.nodes.steps import NODE_SECONDS, online_fact, rebooted_fact
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.wire.paths import node_of


@tool("cluster", "Reboot or shut down a node", risks=("destructive",))
async def power_node(
    cluster: Cluster,
    *,
    node: NodeName,
    action: Annotated[Literal["reboot", "shutdown"], about("Nothing here undoes a shutdown")],
    break_quorum: Annotated[bool, about("Even if the cluster loses quorum")] = False,
) -> Plan:
    """Reboot or shut down a node, and wait for it. Its guests stop: migrate_guests moves them first."""
    found = (await cluster.inventory()).node(node)
    name, verb = found.node, "reboot" if action == "reboot" else "shut down"
    if found.is_down:
        if action == "shutdown" and found.status == "offline":
            return Plan(f"{name} is offline already.")
        raise node_offline(name, await cluster.inventory())
    members, guests = await asyncio.gather(read_members(cluster.api), _weigh_guests(cluster, found, action))
    step = Step(
        f"{verb} {name}", "POST", found.path("status"), {"command": action}, end=EndState(patience=NODE_SECONDS)
    )
    plan = Plan(f"{verb} node {name}", [step], guests.warnings)
    if others := [member for member in members if member.type == "node" and member.name != name and member.online]:
        step.guards = [online_fact(member.name, True) for member in others]
        await _weigh_quorum(cluster, plan, name, members, break_quorum)
    elif guests.due and any(member.type == "node" and member.name != name for member in members):
        await _weigh_booting_alone(cluster, plan, members)
    if in_maintenance := sorted(nodes_in_maintenance(await cluster.inventory())):
        plan.warnings.append(f"In maintenance, so HA puts no guest there: {', '.join(in_maintenance)}.")
    is_ours = any(member.local and member.name == name for member in members)
    if is_ours:
        plan.warnings.append(
            f"This server talks to {name}, and is cut off while it is down unless `url` lists another."
        )
    if action == "reboot":
        step.end.expect = [rebooted_fact(name)]
        if guests.due:
            step.end.read_back = GuestsAreBack(name, [guest.vmid for guest in guests.due])
    elif is_ours:
        step.end.read_back = FellSilent()
    else:
        step.end.expect = [online_fact(name, False)]
    return plan


async def _weigh_quorum(cluster: Cluster, plan: Plan, name: str, members: list[Member], may_break: bool) -> None:
    votes, qdevice = await asyncio.gather(read_votes(cluster.api), read_qdevice(cluster.api))
    quorum = quorum_without(name, members, votes, qdevice)
    figures = f"{quorum.left} of {quorum.total} votes remain, and it takes {quorum.needed}"
    if fault := qdevice_fault(qdevice):
        figures += f"; {fault}"
    if quorum.holds:
        plan.warnings.append(f"Quorum holds: {figures}.")
        return
    has_ha = any(guest.is_ha for guest in (await cluster.scoped()).whole.guests)
    effect = "No guest can then be started or changed"
    effect += ", and nodes with HA guests reset themselves." if has_ha else "."
    if not may_break:
        message = f"Without {name} the cluster loses quorum: {figures}. {effect}"
        raise StewardError("no_quorum", message, "Bring other nodes back first, or give break_quorum=true.")
    plan.summary += " and lose quorum"
    plan.warnings.insert(0, f"Quorum is lost: {figures}. {effect}")


async def _weigh_booting_alone(cluster: Cluster, plan: Plan, members: list[Member]) -> None:
    """It may be quorate now through `pvecm expected`, which a boot forgets."""
    votes, qdevice = await asyncio.gather(read_votes(cluster.api), read_qdevice(cluster.api))
    quorum = quorum_without(None, members, votes, qdevice)
    if not quorum.holds:
        plan.warnings.append(
            f"No guest will come back until other nodes do: it will have {quorum.left} of {quorum.total} votes, "
            "and waits for quorum when it boots."
        )


class _Guests(NamedTuple):
    warnings: list[str]
    due: list[Guest]
    """Those that the node starts when it boots."""


async def _weigh_guests(cluster: Cluster, node: Node, action: str) -> _Guests:
    listed = (guest for guest in (await cluster.inventory()).guests if guest.node == node.node)
    # In a script, earlier calls may have shut some down by then.
    guests = [replace(guest, status=cluster.drafting.foresight.status_of(guest)) for guest in listed]
    plain = [guest for guest in guests if not guest.is_ha and not guest.is_template]
    under_ha = [guest for guest in guests if guest.is_ha and guest.status != "stopped"]
    configs, stuck = await asyncio.gather(
        cluster.survey("the config", plain, lambda guest: read_config(cluster.api, guest)),
        find_stuck(cluster, node, under_ha),
    )
    due = [(guest, config) for guest, config in configs if config.starts_at_boot]
    groups = {
        "Still running, and shut down with it": [guest for guest in plain if guest.status != "stopped"],
        "Under HA, whose shutdown policy stops or moves them": under_ha,
        "Of those, these cannot migrate; a dry run of migrate_guests says why": stuck,
        f"Not set to start at boot, so off after the {action}": [
            guest for guest, config in configs if guest.status != "stopped" and not config.starts_at_boot
        ],
        "Off now, but set to start when it boots": [guest for guest, _ in due if guest.status == "stopped"],
    }
    warnings = [f"{what}: {', '.join(each.label for each in found)}." for what, found in groups.items() if found]
    if failures := await foresee_failures(cluster, node, due):
        warnings.append(f"Set to start at boot, but will not come back: {'; '.join(failures)}.")
    return _Guests(warnings, [guest for guest, _ in due])


class FellSilent(Struct, ReadBack, tag="fell_silent"):
    """The node that we talk to cannot report that it is off."""

    async def read(self, finished: Finished[Cluster]) -> Report:
        name, wait = node_of(finished.step.path), Wait(NODE_SECONDS)
        while True:
            try:
                if any(each.name == name and not each.online for each in await read_members(finished.view.api)):
                    return Report()
            except StewardError as error:
                if error.code == "unreachable":
                    return Report("it no longer answers, which is all that can be seen from here")
                if error.retry != "later":
                    raise
            if wait.is_over:
                raise not_as_planned(f"Proxmox accepted it, but {name} still answers.")
            await wait.pause()
