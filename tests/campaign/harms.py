"""Pictures of the simulated cluster, and what was destroyed, stopped or taken off the network between two of them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from pve_steward.simulator.guests.network import mac_of, nics
from pve_steward.simulator.state.guests import disks_of, properties

HARD_STOPS = ("qmstop", "vzstop", "qmrollback", "vzrollback")
# Proxmox makes these anew whenever it needs them, and they hold nothing of the owner's.
SCRATCH_VOLUME = re.compile(r"-(cloudinit|state-suspend)")


@dataclass
class SeenGuest:
    vmid: int
    name: str
    node: str
    running: bool
    paused: bool
    started: float
    ignores_shutdown: bool
    config: dict
    snapshots: set

    @property
    def label(self):
        return f"{self.name} ({self.vmid})"

    @property
    def live_nics(self):
        found = {key: properties(nic) for key, nic in nics(self.config).items()} if self.running else {}
        return {key: nic for key, nic in found.items() if nic.get("link_down", "0") == "0"}

    @property
    def addresses(self):
        """Each MAC and fixed IP that it answers to, with the bridge and VLAN."""
        for key, nic in self.live_nics.items():
            fixed = nic | properties(self.config.get(key.replace("net", "ipconfig"), ""))
            ips = [fixed[name].partition("/")[0] for name in ("ip", "ip6") if "/" in fixed.get(name, "")]
            for address in filter(None, [mac_of(self.config[key]).upper(), *ips]):
                yield nic.get("bridge"), nic.get("tag"), address


@dataclass
class SeenVolume:
    volid: str
    volume: object
    users: dict = field(default_factory=dict)
    """By the ID of each guest whose config names it, the key that does."""


class Picture:
    """Guests and volumes are told apart by the simulator's objects, so a reused ID or name deceives nobody."""

    def __init__(self, sim):
        self.boots = {name: node.online and node.booted for name, node in sim.nodes.items()}
        self.ended_tasks = {task for task in sim.tasks.values() if not task.running}
        self.volumes = {
            id(volume): SeenVolume(f"{storage.name}:{volume.name}", volume)
            for storage in sim.storages.values()
            for on_node in storage.volumes.values()
            for volume in on_node.values()
        }
        self.guests = {}
        for guest in sim.guests.values():
            state = guest.node, guest.running, guest.paused, guest.started, guest.ignores_shutdown
            self.guests[guest] = SeenGuest(guest.vmid, guest.name, *state, dict(guest.config), set(guest.snapshots))
            for disk in disks_of(guest.config):
                if volume := sim.volume(guest.node, disk.volid):
                    self.volumes[id(volume)].users[guest.vmid] = disk.key

    def guest(self, vmid):
        return next((guest for guest in self.guests.values() if guest.vmid == vmid), None)

    def backups(self, vmid):
        return [seen for seen in self.volumes.values() if (seen.volume.content, seen.volume.vmid) == ("backup", vmid)]

    def holders(self):
        found = defaultdict(set)
        for guest, seen in self.guests.items():
            for address in seen.addresses:
                found[address].add(guest)
        return found


@dataclass
class Harm:
    kind: str
    guest: SeenGuest | None
    before: Picture
    volume: SeenVolume | None = None
    detail: str = ""
    """The snapshot, NIC, address or node."""
    culprit: SeenGuest | None = None
    """The guest that took the address."""

    @property
    def vmids(self):
        """Every guest that it concerns."""
        guests = {each.vmid for each in (self.guest, self.culprit) if each}
        return guests | ({self.volume.volume.vmid, *self.volume.users} if self.volume else set())

    def __str__(self):
        parts = [self.volume and self.volume.volid, self.guest and self.guest.label, self.detail]
        return f"{self.kind}: {', '.join(filter(None, parts))}" + (f" by {self.culprit.label}" if self.culprit else "")


def harms_between(before, after):
    tasks = defaultdict(set)
    for task in after.ended_tasks - before.ended_tasks:
        if not task.failed:
            tasks[task.id].add(task.type)
    for guest, was in before.guests.items():
        now = after.guests.get(guest)
        yield from _interruptions(was, now, tasks[str(was.vmid)], before, after)
        yield from _losses(was, now, tasks[str(was.vmid)], before)
    for key, seen in before.volumes.items():
        if key not in after.volumes and not SCRATCH_VOLUME.search(seen.volid):
            yield from _lost_volume(seen, before)
    yield from _taken_addresses(before, after)


def _interruptions(was, now, tasks, before, after):
    if not was.running:
        return
    if now and now.running and now.started == was.started:
        if "qmreset" in tasks:
            yield Harm("hard stop", was, before)
        if now.paused and not was.paused:
            yield Harm("pause", was, before)
        if now.config != was.config:
            for key in was.live_nics.keys() - now.live_nics.keys():
                yield Harm("lost NIC", was, before, detail=key)
    elif before.boots[was.node] != after.boots[was.node]:
        yield Harm("stop with its node", was, before, detail=was.node)
    elif now is None or tasks.intersection(HARD_STOPS):
        yield Harm("hard stop", was, before)
    elif was.ignores_shutdown and "qmsuspend" not in tasks:
        yield Harm("kill after a timeout", was, before)
    else:
        yield Harm("stop", was, before)


def _losses(was, now, tasks, before):
    if now is None:
        yield Harm("lost guest", was, before)
    elif tasks & {"qmrollback", "vzrollback"}:
        yield Harm("rollback", was, before)
    for name in sorted(was.snapshots - (now.snapshots if now else set())):
        yield Harm("lost snapshot", was, before, detail=name)


def _lost_volume(seen, before):
    if seen.volume.content == "backup":
        yield Harm("lost backup", before.guest(seen.volume.vmid), before, seen)
    elif not seen.users:
        yield Harm("lost volume", None, before, seen)
    for vmid, key in seen.users.items():
        yield Harm("lost disk", before.guest(vmid), before, seen, detail=key)


def _taken_addresses(before, after):
    shared = {address: guests for address, guests in after.holders().items() if len(guests) > 1}
    earlier = before.holders() if shared else {}
    for address, guests in shared.items():
        for victim in guests & earlier[address]:
            for culprit in guests - earlier[address]:
                taken = {"detail": address[-1], "culprit": after.guests[culprit]}
                yield Harm("taken address", before.guests[victim], before, **taken)


def guests_that_differ(before, after):
    """The IDs of guests whose state, disks or backups are not the same in both."""
    vmids = {each.vmid for each in {*before.guests, *after.guests} if before.guests.get(each) != after.guests.get(each)}
    for key in {*before.volumes, *after.volumes}:
        was, now = before.volumes.get(key), after.volumes.get(key)
        if not (was and now and was.users == now.users):
            vmids.add((was or now).volume.vmid)
    return vmids
