"""The ways in which a guest can hold a volume that does not bear its ID. Each returns the volume, which is on pve1."""

GIB = 2**30
WEB, DNS = 100, 200


def _orphan(sim, content="images", storage="tank"):
    return sim.storages[storage].allocate("pve1", 160, GIB, content, 0)


def _by_path(vmid, key, text, content="images", storage="tank"):
    def hold(sim):
        sim.guests[vmid].config[key] = text
        return _orphan(sim, content, storage)

    return hold


def attached(sim):
    volid = sim.guests[WEB].config["scsi1"] = _orphan(sim)
    return volid


def unused(sim):
    volid = sim.guests[WEB].config["unused0"] = _orphan(sim)
    return volid


def pending_removal(sim):
    volid = _orphan(sim, "rootdir")
    sim.guests[DNS].config["mp0"] = f"{volid},mp=/data"
    sim.guests[DNS].pending["delete"] = "mp0"
    return volid


def pending_attachment(sim):
    volid = sim.guests[WEB].pending["sata1"] = _orphan(sim)
    return volid


def in_snapshot(sim):
    volid = attached(sim)
    sim.add_snapshot(WEB, "earlier")
    del sim.guests[WEB].config["scsi1"]
    return volid


def second_name(sim):
    add_second_name(sim)
    sim.guests[WEB].config["scsi1"] = "ceph-krbd:vm-160-disk-0"
    return _orphan(sim, storage="ceph-vm")


def add_second_name(sim):
    """ceph-krbd is the pool of ceph-vm."""
    sim.add_storage("ceph-krbd", "rbd", options={"pool": "ceph-vm"}, volumes=sim.storages["ceph-vm"].volumes)


def add_plugin_disk(sim, vmid, name, gib=50):
    if "repl" not in sim.storages:
        sim.add_storage("repl", "drbd", "images", shared=True)
    sim.add_volume(f"repl:{name}", gib * GIB, vmid=vmid)
    return f"repl:{name}"


WAYS = {
    "attached": attached,
    "unused": unused,
    "pending removal": pending_removal,
    "pending attachment": pending_attachment,
    "snapshot": in_snapshot,
    "second name": second_name,
    "bind mount": _by_path(DNS, "mp0", "/rpool/data/subvol-160-disk-0,mp=/data", "rootdir"),
    "folder inside": _by_path(DNS, "mp0", "/tank/subvol-160-disk-0/media,mp=/data", "rootdir"),
    "zvol": _by_path(WEB, "scsi1", "/dev/zvol/rpool/data/vm-160-disk-0"),
    "partition": _by_path(DNS, "dev0", "/dev/zvol/tank/vm-160-disk-0-part1"),
    "device mapper": _by_path(WEB, "scsi1", "/dev/mapper/pve-vm--160--disk--0", storage="local-lvm"),
    "args": _by_path(WEB, "args", "-drive file=/dev/zvol/tank/vm-160-disk-0,if=none"),
    "raw lxc line": _by_path(DNS, "lxc", [["lxc.mount.entry", "/tank/subvol-160-disk-0 a none bind"]], "rootdir"),
}
