"""A random call of each change tool, with what the cluster must show if the answer is `done`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pve_steward.simulator.state.guests import Process

PASSWORD = "made-up-guest-password"
NAS = "TrueNas_NVMe"
GENERATORS = []


@dataclass
class Operation:
    tool: str
    arguments: dict
    holds: Callable[[dict], bool]
    guests: list = field(default_factory=list)
    """Those that it changes."""


def weight(number):
    def register(generator):
        GENERATORS.extend([generator] * number)
        return generator

    return register


def random_operation(sim, random):
    guest = random.choice(list(sim.guests.values()))
    return random.choice(GENERATORS)(sim, random, guest, f"n{random.randrange(10**6)}")


def backups(sim, vmid=None):
    return {name: v for name, v in sim.storages[NAS].on("").items() if v.content == "backup" and vmid in (None, v.vmid)}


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
def power(sim, random, guest, word):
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
def snapshot(sim, random, guest, word):
    arguments = {"guests": [str(guest.vmid)], "name": word}
    return Operation("create_snapshot", arguments, lambda _: word in guest.snapshots, [guest])


@weight(3)
def use_snapshot(sim, random, guest, word):
    guest = random.choice([each for each in sim.guests.values() if each.snapshots] or [guest])
    name = random.choice([*guest.snapshots] or [word])
    if random.random() < 0.5:
        arguments = {"guests": [str(guest.vmid)], "name": name}
        return Operation("delete_snapshots", arguments, lambda _: name not in guest.snapshots, [guest])
    arguments = {"guest": str(guest.vmid), "name": name}
    return Operation("rollback_snapshot", arguments, lambda _: guest.config.get("parent") == name, [guest])


@weight(3)
def configure(sim, random, guest, word):
    cores = random.randint(1, 8)
    arguments = {"guest": str(guest.vmid), "cores": cores}
    arguments |= {"password": PASSWORD} if guest.kind == "qemu" and random.random() < 0.4 else {}
    return Operation("configure_guest", arguments, lambda _: setting(guest, "cores") == str(cores), [guest])


@weight(2)
def grow(sim, random, guest, word):
    def size():
        return sum(disk.size for disk in guest.disks if not disk.is_cdrom)

    before = size()
    arguments = {"guest": str(guest.vmid), "size": "+1G"}
    return Operation("configure_disk", arguments, lambda _: size() == before + 2**30, [guest])


@weight(2)
def create(sim, random, guest, word):
    arguments = {
        "name": word,
        "image": "debian",
        "type": "container",
        "password": PASSWORD,
        "start": random.random() < 0.5,
    }
    return Operation("create_guest", arguments, lambda answer: named(sim, answer, word))


@weight(2)
def clone(sim, random, guest, word):
    source = random.choice([guest, sim.guests.get(9000, guest)])
    arguments = {"guest": str(source.vmid), "name": word, "cores": 3}
    return Operation("clone_guest", arguments, lambda answer: named(sim, answer, word), [source])


@weight(2)
def migrate(sim, random, guest, word):
    node = random.choice([name for name in sim.nodes if name != guest.node])
    arguments = {"guests": [str(guest.vmid)], "node": node}
    return Operation("migrate_guests", arguments, lambda _: guest.node == node, [guest])


@weight(2)
def delete(sim, random, guest, word):
    arguments = {"guests": [str(guest.vmid)], "stop": True}
    return Operation("delete_guests", arguments, lambda _: sim.guests.get(guest.vmid) is not guest, [guest])


@weight(2)
def back_up(sim, random, guest, word):
    before = set(backups(sim, guest.vmid))
    arguments = {"guests": [str(guest.vmid)], "storage": NAS}
    return Operation("create_backup", arguments, lambda _: bool(backups(sim, guest.vmid).keys() - before), [guest])


@weight(2)
def restore(sim, random, guest, word):
    if random.random() < 0.5:
        arguments = {"guest": str(guest.vmid), "overwrite": True}
        return Operation("restore_backup", arguments, lambda _: not sim.guests[guest.vmid].snapshots, [guest])
    before = set(sim.guests.values())
    return Operation("restore_backup", {"guest": str(guest.vmid)}, lambda _: bool(set(sim.guests.values()) - before))


@weight(2)
def prune(sim, random, guest, word):
    def holds(answer):
        return sum(not volume.protected for volume in backups(sim, guest.vmid).values()) == 1

    return Operation("prune_backups", {"storage": NAS, "guests": [str(guest.vmid)], "keep_last": 1}, holds)


@weight(2)
def delete_backups(sim, random, guest, word):
    names = [*backups(sim, guest.vmid)][: random.randint(1, 3)] or ["backup/none.vma"]
    arguments = {"volumes": [f"{NAS}:{name}" for name in names]}
    return Operation("delete_volumes", arguments, lambda _: not set(names) & set(backups(sim)))


@weight(1)
def schedule(sim, random, guest, word):
    arguments = {"job": word, "schedule": "02:00", "storage": NAS, "guests": [str(guest.vmid)], "keep_last": 9}
    return Operation("schedule_backup", arguments, lambda _: word in sim.backup_jobs)


@weight(1)
def download(sim, random, guest, word):
    arguments = {"source": f"https://images.invalid/{word}.iso", "storage": "local", "node": guest.node}
    node = guest.node
    return Operation("download_image", arguments, lambda _: f"iso/{word}.iso" in sim.storages["local"].on(node))


@weight(1)
def reboot_node(sim, random, guest, word):
    node = sim.nodes[random.choice(["pve2", "pve3"])]
    booted = node.booted
    return Operation(
        "power_node", {"node": node.name, "action": "reboot"}, lambda _: node.online and node.booted > booted
    )


@weight(1)
def command(sim, random, guest, word):
    guest.programs["echo"] = Process(word)
    arguments = {"guest": str(guest.vmid), "command": ["echo", word]}
    return Operation("run_command", arguments, lambda _: guest.executed.count(["echo", word]) == 1, [guest])


@weight(4)
def raw(sim, random, guest, word):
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
