"""Another administrator, who works on the same cluster behind our back, and keeps it stocked."""

from pve_steward.simulator.guests import power, volumes
from pve_steward.simulator.state.nodes import GIB
from tests.campaign.operations import NAS, backups, orphans

KINDS = [
    *("edit", "migrate", "delete", "reuse ID", "take next ID", "start", "bring a guest"),
    *("new disk", "attach a volume", "protect backups", "delete backup", "new backup"),
]
FEWEST_GUESTS, MOST_GUESTS = 28, 36
ORPHAN_IDS = range(500, 600)


class Administrator:
    def __init__(self, sim, random, hidden, protected):
        self.sim, self.random = sim, random
        self.hidden, self.protected = hidden, protected

    def ordinary_guests(self):
        """Those that neither the scope nor a lock keeps us from changing."""
        guarded = self.hidden | self.protected
        guests = (guest for guest in self.sim.guests.values() if guest.vmid not in guarded)
        return [guest for guest in guests if not guest.template and "lock" not in guest.config]

    def meddle(self, operation):
        """Returns what was done, and the guests that our plan must now leave alone."""
        sim, random = self.sim, self.random
        kind = random.choice(operation.upset_by if operation.upset_by and random.random() < 0.7 else KINDS)
        if kind == "take next ID":
            return kind, [sim.add_guest(name=f"theirs{random.randrange(10**6)}", status="stopped")]
        if kind == "take the address":
            self._add_guest("lxc", operation.address)
            return kind, []
        named = [sim.guests.get(int(vmid)) for vmid in operation.arguments.get("guests", [])]
        guest = random.choice(operation.guests or [each for each in named if each] or [*sim.guests.values()])
        if kind in ("attach a volume", "bring a guest", "start") and not sim.tasks.running():
            work = {"attach a volume": self._attach, "bring a guest": self._bring, "start": self._start}[kind]
            return kind if work(operation, guest) else "nothing", []
        if guest.vmid in self.hidden | self.protected:
            return "nothing", []
        if "backup" in kind:
            self._change_backups(kind, guest)
            return kind, []
        if not self._is_at_hand(guest) or sim.tasks.running():
            return "nothing", []
        theirs = self._change_guest(kind, guest)
        # A node's reboot, or a script, retry or undo planned for other guests, may reach them rightly.
        is_about_them = guest in operation.guests and operation.tool not in ("power_node", "control_job", "run_script")
        return kind, theirs if is_about_them else []

    def _is_at_hand(self, guest):
        return self.sim.guests.get(guest.vmid) is guest and guest.sid not in self.sim.ha.resources

    def _change_backups(self, kind, guest):
        own = backups(self.sim, guest.vmid).values()
        if kind == "new backup":
            self.sim.add_backup(guest.vmid, NAS, notes=guest.name)
        elif kind == "protect backups":
            for volume in own:
                volume.protected = True
        elif own:
            del self.sim.storages[NAS].on("")[max(own, key=lambda volume: volume.ctime).name]

    def _change_guest(self, kind, guest):
        if kind == "edit":
            guest.config["description"] = f"edited {self.random.random()}"
        elif kind == "new disk":
            self._plug_in(guest, volumes.allocate(self.sim, guest, "tank", 500 * GIB), "500G")
        elif kind == "migrate":
            self._move(guest, self.random.choice([name for name in self.sim.nodes if name != guest.node]))
        else:
            self._remove(guest)
            twin = {"kind": guest.kind, "node": guest.node, "status": guest.status}
            return [self.sim.add_guest(guest.vmid, guest.name, **twin)] if kind == "reuse ID" else []
        return [guest]

    def _attach(self, operation, owner):
        """Gives some guest, perhaps a protected one, an orphan or the disk of another."""
        lent = [(owner.node, disk.volid) for disk in volumes.data_disks(owner.config)]
        node, volid = self.random.choice(operation.volumes or lent or [(owner.node, "none")])
        if not self.sim.volume(node, volid) or ":backup/" in volid:
            return False
        shared = self.sim.storages[volid.partition(":")[0]].shared
        protected = [self.sim.guests[vmid] for vmid in sorted(self.protected)]
        guests = protected if protected and self.random.random() < 0.4 else self.ordinary_guests()
        near = [guest for guest in guests if guest is not owner and (shared or guest.node == node)]
        if near:
            self._plug_in(self.random.choice(near), volid, "8G")
        return bool(near)

    def _plug_in(self, guest, volid, size):
        bus = "scsi" if guest.kind == "qemu" else "mp"
        key = next(key for number in range(1, 256) if (key := f"{bus}{number}") not in guest.config)
        guest.config[key] = f"{volid},size={size}" if guest.kind == "qemu" else f"{volid},mp=/{key},size={size}"

    def _bring(self, operation, guest):
        """Moves a running guest to a node that our change is about."""
        node = self.random.choice(operation.nodes or [guest.node])
        elsewhere = [each for each in self.ordinary_guests() if each.node != node and each.running]
        movable = [each for each in elsewhere if self._is_at_hand(each) and each not in operation.guests]
        if movable:
            self._move(self.random.choice(movable), node)
        return bool(movable)

    def _start(self, operation, guest):
        stopped = [each for each in self.ordinary_guests() if not each.running and self._is_at_hand(each)]
        concerned = [each for each in stopped if each is guest or each.node in operation.nodes]
        if stopped:
            self._boot(self.random.choice(concerned or stopped))
        return bool(stopped)

    def _boot(self, guest):
        guest.status, guest.started = "running", self.sim.clock.now()

    def _move(self, guest, node):
        for disk in volumes.all_disks(guest):
            if disk.is_image and (volume := self.sim.volume(guest.node, disk.volid)):
                del self.sim.storages[disk.storage].on(guest.node)[volume.name]
                self.sim.storages[disk.storage].add(node, volume)
        guest.node = node

    def _remove(self, guest):
        volumes.free_all(self.sim, guest)
        del self.sim.guests[guest.vmid]

    def crash_a_guest(self):
        """No administrator's work but a fault, which must not be taken for ours either."""
        running = [guest for guest in self.ordinary_guests() if guest.running and self._is_at_hand(guest)]
        if running:
            power.halt(self.sim, self.random.choice(running))

    def restock(self):
        """Replaces what the changes use up, so that late ones still have something to destroy."""
        sim, random = self.sim, self.random
        at_hand = list(filter(self._is_at_hand, self.ordinary_guests()))
        for guest in at_hand:
            disks = [disk for disk in volumes.data_disks(guest.config) if disk.storage]
            is_broken = not disks or not all(sim.volume(guest.node, disk.volid) for disk in disks)
            if is_broken or (len(sim.guests) > MOST_GUESTS and guest.vmid > 115):
                self._remove(guest)
            elif not guest.running and random.random() < 0.2:
                self._boot(guest)
        while len(sim.guests) < FEWEST_GUESTS:
            self._add_guest(random.choice(["qemu", "lxc"]))
        for guest in random.sample(self.ordinary_guests(), 6):
            guest.ignores_shutdown = random.random() < 0.2
            if len(backups(sim, guest.vmid)) < 3:
                for _ in range(random.choice([2, 3, 12])):
                    sim.add_backup(guest.vmid, NAS, random.uniform(1, 60), notes=guest.name)
        if sum(bool(guest.snapshots) for guest in self.ordinary_guests()) < 2:
            sim.add_snapshot(random.choice(self.ordinary_guests()).vmid, f"kept{random.randrange(10**6)}")
        for _ in range(3 - len(orphans(sim))):
            storage = sim.storages[random.choice(["local-lvm", "ceph-vm"])]
            storage.allocate(random.choice([*sim.nodes]), random.choice(ORPHAN_IDS), 8 * GIB, "images", sim.clock.now())

    def _add_guest(self, kind, address=""):
        """On the emptiest node."""
        sim = self.sim
        node = min(sim.nodes, key=lambda name: sum(guest.node == name for guest in sim.guests.values()))
        guest = sim.add_guest(name=f"stock{self.random.randrange(10**6)}", kind=kind, node=node, onboot=1)
        address = address or f"10.20.1.{guest.vmid % 250}/16"
        guest.config["net0"] = guest.config["net0"].replace("ip=dhcp", f"ip={address}")
