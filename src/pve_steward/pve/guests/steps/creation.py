"""What creating and cloning share: the ID, the chain of steps, and the address at its end."""

from msgspec import Struct
from msgspec.structs import replace

from pve_steward.errors import StewardError, not_found, some
from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report
from pve_steward.gate.waiting import Wait
from pve_steward.pve.client.paths import GUEST_PATH, subject_of_step
from pve_steward.pve.guests.decisions.edits import NAME_KEY, valid_name
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_interfaces
from pve_steward.pve.guests.steps.power import power_step
from pve_steward.pve.inventory.ids import free_id, id_is_free
from pve_steward.pve.inventory.reads import Container, Guest, Inventory, Vm
from pve_steward.pve.inventory.view import Cluster
from pve_steward.wire.reader import Json, Reader

ADDRESS_SECONDS = 30.0


async def reserve_vmid(cluster: Cluster, chosen: int | None) -> int:
    if chosen is None:
        # Should an earlier pick be taken by now, the gate gives the guest another when it sends the step.
        chosen = cluster.drafting.picks.get("vmid") or await free_id(
            cluster.api, await cluster.scoped(), cluster.drafting.reserved_ids
        )
        cluster.drafting.picks["vmid"] = chosen
    elif chosen in cluster.drafting.reserved_ids or not await id_is_free(cluster.api, chosen):
        raise StewardError("id_taken", f"ID {chosen} is taken.", "Leave `vmid` out for the next free one.")
    cluster.drafting.reserved_ids.add(chosen)
    return chosen


def new_guest(kind: str, vmid: int, node: str, name: str | None = None) -> Guest:
    return (Vm if kind == "qemu" else Container)(vmid=vmid, node=node, name=name)


def unused_name(inventory: Inventory, typed: str) -> str:
    """Proxmox allows twins, but a repeated call would make one, and neither could be found by name."""
    name = valid_name(typed)
    if twins := inventory.by_name.get(name.lower()):
        raise StewardError("already_exists", f"{twins[0].label} exists already.", "Choose another name.")
    return name


def known_pool(inventory: Inventory, typed: str | None) -> str | None:
    """Without Pool.Audit no pool is visible, and Proxmox is left to judge."""
    if not typed or typed in inventory.pools or not inventory.pools:
        return typed or None
    for pool in inventory.pools:
        if pool.lower() == typed.strip().lower():
            return pool
    raise not_found("pool", typed, inventory.pools, f"Use one of {some(inventory.pools, 20)}.")


def guest_creation_step(summary: str, path: str, params: Json, guest: Guest, free_id: str) -> Step:
    has = {NAME_KEY[guest.kind]: guest.name, "lock": None}
    return Step(
        summary,
        "POST",
        path,
        {key: value for key, value in params.items() if value is not None},
        free_id=free_id,
        leaves=f"{guest.label} exists, unfinished. Finish it with a retry, or remove it with delete_guests.",
        end=EndState(
            expect=[Fact(f"{guest.label} exists and is complete", guest.path("config"), has)], read_back=NewId()
        ),
    )


def start_step(guest: Guest, config: GuestConfig, *, installs: bool = False) -> Step:
    """`config` is the one that it will have."""
    step = power_step(guest, "start", "stopped")
    why_not = ""
    if installs:
        why_not = "it runs an installer; open its console in Proxmox"
    elif guest.kind == "qemu" and not config.has_agent:
        why_not = "its guest agent is not enabled, so only the DHCP server knows"
    step.end.read_back = FirstAddress(config.static_addresses, why_not)
    return step


def chained(steps: list[Step], vmid: int) -> list[Step]:
    """Nothing of a creation can be undone but by deleting the guest, and nothing was there before it."""
    return [replace(step, chain=f"new {vmid}", undo=[], earlier={}) for step in steps]


class NewId(Struct, ReadBack, tag="created"):
    async def read(self, finished: Finished[Cluster]) -> Report:
        return Report(result={"vmid": int(subject_of_step(finished.step))})


class FirstAddress(Struct, ReadBack, tag="first_address"):
    static: list[str]
    why_not: str = ""
    """Why there is no point in asking the guest."""

    async def read(self, finished: Finished[Cluster]) -> Report:
        if self.static:
            return Report("its address is the configured one", {"addresses": self.static})
        if self.why_not:
            return Report(result={"no_address": self.why_not})
        found = GUEST_PATH.match(finished.step.path)
        assert found
        return await _await_address(finished.view.api, new_guest(found["kind"], int(found["vmid"]), found["node"]))


async def _await_address(api: Reader, guest: Guest) -> Report:
    wait = Wait(ADDRESS_SECONDS)
    while True:
        try:
            interfaces = await read_interfaces(api, guest)
            if addresses := [address for interface in interfaces for address in interface.addresses]:
                return Report(result={"addresses": addresses})
            reason, may_change = "no DHCP server answered", True
        except StewardError as error:
            if error.code == "agent_unavailable":
                reason, may_change = "its guest agent is silent: it is still booting, or lacks qemu-guest-agent", True
            else:
                reason, may_change = error.message.rstrip("."), error.retry == "later"
        if wait.is_over or not may_change:
            return Report(result={"no_address": f'{reason}. get_guest with include=["addresses"] asks again'})
        await wait.pause()
