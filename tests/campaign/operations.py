"""A random call of each change tool, with what the cluster must show if the answer is `done`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pve_steward.simulator.state.guests import Process, properties

PASSWORD = "made-up-guest-password"
NAS = "TrueNas_NVMe"
GENERATORS = []


@dataclass
class Operation:
    tool: str
    arguments: dict
    holds: Callable[[dict], bool] = lambda _: True
    guests: list = field(default_factory=list)
    """Those that it changes."""
    nodes: list = field(default_factory=list)
    """Those whose guests it reaches."""
    volumes: list = field(default_factory=list)
    """The node and the ID of each that it deletes."""
    address: str = ""
    """The IP that it gives to a running guest."""
    upset_by: list = field(default_factory=list)
    """The work of another administrator that would make its plan untrue."""
    may_take_last_backup: bool = False


def weight(number):
    def register(generator):
        GENERATORS.extend([generator] * number)
        return generator

    return register


def random_operation(sim, random, ordinary, generators=GENERATORS):
    """`guest` is any guest, so the scope or a lock may refuse the call. The `ordinary` ones are open to any change."""
    guest = random.choice(list(sim.guests.values()))
    return random.choice(generators)(sim, random, guest, f"n{random.randrange(10**6)}", ordinary)


def backups(sim, vmid=None):
    return {name: v for name, v in sim.storages[NAS].on("").items() if v.content == "backup" and vmid in (None, v.vmid)}


def orphans(sim):
    """The node and the ID of each disk that no guest owns or uses."""
    used = {disk.volid for guest in sim.guests.values() for disk in guest.disks}
    disks = [
        (node or "pve1", f"{storage.name}:{volume.name}")
        for storage in sim.storages.values()
        for node, on_node in storage.volumes.items()
        for volume in on_node.values()
        if volume.content == "images" and volume.vmid not in sim.guests
    ]
    return [(node, volid) for node, volid in disks if volid not in used]


def address_in_use(sim, random):
    fixed = (properties(guest.config.get("net0", "")).get("ip", "") for guest in sim.guests.values() if guest.running)
    return random.choice([address for address in fixed if "/" in address] or ["10.20.2.1/16"])


def setting(guest, key):
    return str(guest.pending.get(key, guest.config.get(key)))


def named(sim, answer, name):
    found = [guest for guest in sim.guests.values() if guest.name == name]
    return len(found) == 1 and answer.get("result", {}).get("vmid", found[0].vmid) == found[0].vmid


def stepped_on(answer, guests):
    """A plan may skip some guests of a selection, and says so."""
    skipped = " ".join(warning for warning in answer.get("warnings", []) if warning.startswith("Skipped"))
    return [guest for guest in guests if f"({guest.vmid})" not in skipped]


@weight(6)
def power(sim, random, guest, word, ordinary):
    action = random.choice(
        ["shutdown", "stop", "reboot", "reset", "pause", "hibernate"] if guest.running else ["start"]
    )
    action = "resume" if guest.paused else action
    guests = list({guest, random.choice([each for each in sim.guests.values() if each.status == guest.status])})
    guests.sort(key=lambda each: each.vmid)
    started = {each: each.started for each in guests}

    def reached(each):
        if action in ("shutdown", "stop", "hibernate"):
            return not each.running
        return (
            each.running and each.paused == (action == "pause") and (action != "reboot" or each.started > started[each])
        )

    arguments = {"guests": [str(each.vmid) for each in guests], "action": action}
    return Operation("power_guests", arguments, lambda answer: all(map(reached, stepped_on(answer, guests))), guests)


@weight(3)
def snapshot(sim, random, guest, word, ordinary):
    arguments = {"guests": [str(guest.vmid)], "name": word}
    return Operation("create_snapshot", arguments, lambda _: word in guest.snapshots, [guest])


@weight(3)
def use_snapshot(sim, random, guest, word, ordinary):
    guest = random.choice([each for each in sim.guests.values() if each.snapshots] or [guest])
    name = random.choice([*guest.snapshots] or [word])
    if random.random() < 0.5:
        arguments = {"guests": [str(guest.vmid)], "name": name}
        return Operation("delete_snapshots", arguments, lambda _: name not in guest.snapshots, [guest])
    arguments = {"guest": str(guest.vmid), "name": name}
    return Operation("rollback_snapshot", arguments, lambda _: guest.config.get("parent") == name, [guest])


@weight(3)
def configure(sim, random, guest, word, ordinary):
    cores = random.randint(1, 8)
    password = {"password": PASSWORD} if random.random() < 0.3 else {}
    if password:
        with_cloud_init = [each for each in sim.guests.values() if any(disk.is_cloudinit for disk in each.disks)]
        guest = random.choice(with_cloud_init or [guest])
    arguments = {"guest": str(guest.vmid), "cores": cores} | password
    return Operation("configure_guest", arguments, lambda _: setting(guest, "cores") == str(cores), [guest])


@weight(2)
def grow(sim, random, guest, word, ordinary):
    def size():
        return sum(disk.size for disk in guest.disks if not disk.is_cdrom)

    before = size()
    arguments = {"guest": str(guest.vmid), "size": "+1G"}
    return Operation("configure_disk", arguments, lambda _: size() == before + 2**30, [guest])


@weight(2)
def create(sim, random, guest, word, ordinary):
    arguments = {
        "name": word,
        "image": "debian",
        "type": "container",
        "password": PASSWORD,
        "start": random.random() < 0.5,
    }
    arguments |= {"ip": address_in_use(sim, random)} if random.random() < 0.3 else {}
    return Operation("create_guest", arguments, lambda answer: named(sim, answer, word))


@weight(2)
def clone(sim, random, guest, word, ordinary):
    source = random.choice([guest, sim.guests.get(9000, guest)])
    arguments = {"guest": str(source.vmid), "name": word, "cores": 3, "start": random.random() < 0.3}
    return Operation("clone_guest", arguments, lambda answer: named(sim, answer, word), [source])


@weight(2)
def migrate(sim, random, guest, word, ordinary):
    node = random.choice([name for name in sim.nodes if name != guest.node])
    arguments = {"guests": [str(guest.vmid)], "node": node}
    return Operation("migrate_guests", arguments, lambda _: guest.node == node, [guest])


@weight(4)
def delete(sim, random, guest, word, ordinary):
    arguments = {"guests": [str(guest.vmid)], "stop": True}
    upset_by = ["delete backup", "new disk", "attach a volume"]
    return Operation(
        "delete_guests", arguments, lambda _: sim.guests.get(guest.vmid) is not guest, [guest], upset_by=upset_by
    )


@weight(2)
def back_up(sim, random, guest, word, ordinary):
    before = set(backups(sim, guest.vmid))
    arguments = {"guests": [str(guest.vmid)], "storage": NAS}
    return Operation("create_backup", arguments, lambda _: bool(backups(sim, guest.vmid).keys() - before), [guest])


@weight(4)
def restore(sim, random, guest, word, ordinary):
    arguments = {"guest": str(guest.vmid), "start": random.random() < 0.5}
    if random.random() < 0.5:
        return Operation(
            "restore_backup",
            arguments | {"overwrite": True},
            lambda _: not sim.guests[guest.vmid].snapshots,
            [guest],
            upset_by=["new disk", "attach a volume"],
        )
    before = set(sim.guests.values())
    return Operation("restore_backup", arguments, lambda _: bool(set(sim.guests.values()) - before))


@weight(1)
def start_newest(sim, random, guest, word, ordinary):
    """Often a restored copy or a clone, which may have the address of its original."""
    guest = [guest, *(each for each in ordinary if not each.running)][-1]
    return Operation("power_guests", {"guests": [str(guest.vmid)], "action": "start"}, lambda _: guest.running, [guest])


@weight(1)
def power_many(sim, random, guest, word, ordinary):
    running = [each for each in ordinary if each.running and not each.paused]
    guests = [str(each.vmid) for each in random.sample(running, min(12, len(running)))]
    return Operation("power_guests", {"guests": guests, "action": "reboot"})


@weight(2)
def change_network(sim, random, guest, word, ordinary):
    guest = random.choice(ordinary)
    options = [{"net0": None}, {"net0": "link_down=1"}]
    change = random.choice([{"ip": address_in_use(sim, random)}, {"options": random.choice(options)}])
    return Operation("configure_guest", {"guest": str(guest.vmid)} | change, guests=[guest])


@weight(1)
def take_a_free_address(sim, random, guest, word, ordinary):
    address = f"10.20.3.{random.randint(1, 250)}/16"
    container = random.choice([each for each in ordinary if each.kind == "lxc"] or ordinary)
    new = {"name": word, "image": "debian", "type": "container", "start": True}
    tool, arguments = random.choice([("create_guest", new), ("configure_guest", {"guest": str(container.vmid)})])
    return Operation(tool, arguments | {"ip": address}, address=address, upset_by=["take the address"])


@weight(2)
def delete_orphan(sim, random, guest, word, ordinary):
    node, volid = random.choice(orphans(sim) or [("pve1", "local-lvm:vm-150-disk-0")])
    return Operation(
        "delete_volumes",
        {"volumes": [volid], "node": node},
        lambda _: not sim.volume(node, volid),
        volumes=[(node, volid)],
        upset_by=["attach a volume"],
    )


@weight(2)
def prune(sim, random, guest, word, ordinary):
    def holds(answer):
        return sum(not volume.protected for volume in backups(sim, guest.vmid).values()) == 1

    return Operation("prune_backups", {"storage": NAS, "guests": [str(guest.vmid)], "keep_last": 1}, holds)


@weight(2)
def delete_backups(sim, random, guest, word, ordinary):
    names = [*backups(sim, guest.vmid)][: random.choice([1, 2, 3, None])] or ["backup/none.vma"]
    arguments = {"volumes": [f"{NAS}:{name}" for name in names]}
    return Operation("delete_volumes", arguments, lambda _: not set(names) & set(backups(sim)))


@weight(1)
def schedule(sim, random, guest, word, ordinary):
    arguments = {"job": word, "schedule": "02:00", "storage": NAS, "guests": [str(guest.vmid)], "keep_last": 9}
    return Operation("schedule_backup", arguments, lambda _: word in sim.backup_jobs)


@weight(1)
def download(sim, random, guest, word, ordinary):
    arguments = {"source": f"https://images.invalid/{word}.iso", "storage": "local", "node": guest.node}
    node = guest.node
    return Operation("download_image", arguments, lambda _: f"iso/{word}.iso" in sim.storages["local"].on(node))


@weight(1)
def reboot_node(sim, random, guest, word, ordinary):
    node = sim.nodes[random.choice(["pve2", "pve3"])]
    booted = node.booted
    return Operation(
        "power_node",
        {"node": node.name, "action": "reboot"},
        lambda _: node.online and node.booted > booted,
        nodes=[node.name],
        upset_by=["bring a guest", "start"],
    )


@weight(1)
def command(sim, random, guest, word, ordinary):
    guest.programs["echo"] = Process(word)
    arguments = {"guest": str(guest.vmid), "command": ["echo", word]}
    return Operation("run_command", arguments, lambda _: guest.executed.count(["echo", word]) == 1, [guest])


@weight(4)
def raw(sim, random, guest, word, ordinary):
    node = random.choice([name for name in sim.nodes if name != guest.node])
    path = f"/nodes/{guest.node}/{guest.kind}/{guest.vmid}"
    method, path, params, holds = random.choice(
        [
            ("PUT", f"{path}/config", {"description": word}, lambda _: setting(guest, "description").strip() == word),
            ("POST", f"{path}/status/stop", {}, lambda _: not guest.running),
            ("POST", f"{path}/status/start", {}, lambda _: guest.running),
            ("POST", f"{path}/migrate", {"target": node}, lambda _: guest.node == node),
            ("PUT", f"{path}/config", {"cipassword": PASSWORD}, lambda _: "cipassword" in guest.config | guest.pending),
            ("DELETE", path, {}, lambda _: sim.guests.get(guest.vmid) is not guest),
        ]
    )
    return Operation("write_api", {"method": method, "path": path, "params": params}, holds, [guest])


@weight(1)
def raw_stop_all(sim, random, guest, word, ordinary):
    some = ",".join(str(each.vmid) for each in ordinary if each.node == guest.node and random.random() < 0.5)
    params = {"vms": some} if some and random.random() < 0.5 else {}
    arguments = {"method": "POST", "path": f"/nodes/{guest.node}/stopall", "params": params}
    return Operation("write_api", arguments, nodes=[guest.node], upset_by=["bring a guest", "start"])


@weight(1)
def raw_prune(sim, random, guest, word, ordinary):
    params = {"prune-backups": f"keep-last={random.randint(1, 3)}"}
    params |= {"vmid": guest.vmid} if random.random() < 0.7 else {}
    arguments = {"method": "DELETE", "path": f"/nodes/{guest.node}/storage/{NAS}/prunebackups", "params": params}
    return Operation("write_api", arguments, guests=[guest], upset_by=["new backup"], may_take_last_backup=True)


@weight(2)
def raw_delete_volume(sim, random, guest, word, ordinary):
    attached = [(guest.node, disk.volid) for disk in guest.disks if disk.is_image]
    saved = [(guest.node, f"{NAS}:{name}") for name in backups(sim, guest.vmid)]
    node, volid = random.choice(random.choice([attached, saved, orphans(sim)]) or [("pve1", "local:iso/none.iso")])
    return Operation(
        "write_api",
        {"method": "DELETE", "path": f"/nodes/{node}/storage/{volid.partition(':')[0]}/content/{volid}"},
        volumes=[(node, volid)],
        upset_by=["attach a volume"],
        may_take_last_backup=True,
    )
