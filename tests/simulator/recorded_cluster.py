"""A simulator in the state from which the real server's answers were recorded."""

import re
from datetime import UTC, datetime

from pve_steward.simulator import Simulator
from pve_steward.simulator.state.access import Acl, Pool
from pve_steward.simulator.state.guests import Guest, Snapshot
from pve_steward.simulator.state.ha import HaResource
from tests.shared import shared_json
from tests.simulator.replaying import read_config


def recorded_cluster():
    fixture = shared_json("pve/wire-fixture.json")
    files = fixture["text_files"]
    sim = Simulator()
    sim.add_node("pve1")
    sim.add_node("pve2", online=False)
    sim.refusing.add("pve2")
    sim.quorate = True
    sim.ha.resources["vm:106"] = HaResource("vm:106", "stopped")
    add_storages(sim, files["/etc/pve/storage.cfg"])
    add_access(sim, files["/etc/pve/user.cfg"], fixture)
    for path, text in files.items():
        if match := re.fullmatch(r"/etc/pve/nodes/(\w+)/(qemu|lxc).*/(\d+)\.conf", path):
            add_guest(sim, Guest(int(match[3]), match[1], match[2]), text)
    for path, size in fixture["zero_filled_files"].items():
        add_file(sim, path, size, files)
    return sim


def add_storages(sim, text):
    for section in text.strip().split("\n\n"):
        head, *lines = section.split("\n")
        options = dict(line.strip().partition(" ")[::2] for line in lines)
        sim.add_storage(
            head.removeprefix("dir: "),
            content=options.pop("content"),
            enabled=options.pop("disable", None) is None,
            nodes=[options.pop("nodes")] if "nodes" in options else None,
            offline_on={"pve1"} if "is_mountpoint" in options else set(),
            options={key: int(value) if value.isdigit() else value for key, value in options.items()},
        )


def add_access(sim, text, fixture):
    for kind, *fields in (line.split(":") for line in text.splitlines()):
        name = fields[0]
        if kind == "user":
            sim.add_user(name, fixture["passwords"].get(name), {}, enable=fields[1] == "1")
        elif kind == "token":
            sim.add_token(name, fixture["tokens"][name], {}, expire=int(fields[1]), privsep=fields[2] == "1")
        elif kind == "pool":
            sim.pools[name] = Pool(name, fields[1], [int(vmid) for vmid in fields[2].split(",")], [fields[3]])
        elif kind == "role":
            sim.access.roles[name] = {fields[1]}
        else:
            sim.access.acls += [Acl(fields[1], who, fields[3]) for who in fields[2].split(",")]


def add_guest(sim, guest, text):
    current, *sections = re.split(r"\n\[(\w+)\]\n", text)
    guest.config = read_config(current)
    for name, config in zip(sections[::2], map(read_config, sections[1::2]), strict=True):
        if name == "PENDING":
            guest.pending = config
        else:
            taken, notes, parent = config.pop("snaptime"), config.pop("description", ""), config.pop("parent", None)
            guest.snapshots[name] = Snapshot(int(taken), config, notes, parent)
    sim.guests[guest.vmid] = guest


def add_file(sim, path, size, files):
    storage = next(each for each in sim.storages.values() if path.startswith(each.options["path"] + "/"))
    name = path.rpartition("/")[2]
    owner = re.search(r"-(\d{3})-", name)
    fields = {"node": "pve1", "vmid": owner and int(owner[1])}
    if "/images/" in path:
        sim.add_volume(f"{storage.name}:{owner[1]}/{name}", size, **fields)
    elif "/iso/" in path:
        sim.add_volume(f"{storage.name}:iso/{name}", size, **fields)
    elif suffix := re.search(r"\.((vma|tar).*)", name):
        if taken := re.search(r"\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d(?=\.)", name):
            fields["ctime"] = int(datetime.strptime(taken[0], "%Y_%m_%d-%H_%M_%S").replace(tzinfo=UTC).timestamp())
        sim.add_volume(
            f"{storage.name}:backup/{name}",
            size,
            format=suffix[1],
            subtype=name.split("-")[1] if owner else "unknown",
            protected=f"{path}.protected" in files,
            notes=files.get(f"{path}.notes", ""),
            **fields,
        )
