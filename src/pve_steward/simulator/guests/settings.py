"""Turning the configuration values of a request into stored ones, with the privileges that takes."""

import re
from typing import Any
from urllib.parse import unquote

from ..call import Call
from ..errors import ApiError, bad_param, denied
from ..formats import print_size
from ..params import Params, parse_properties, print_properties, split_list
from ..state.guests import DISK_KEY, MIB, Config, Disk, Guest, properties
from . import volumes
from .keys import CT_NIC, KEYS, THROTTLES, VM_NIC, family
from .pending import CLOUD_INIT

_NEW_DISK = re.compile(r"[^/:\s]+:(\d+(\.\d+)?|cloudinit)")
_PUBLIC_KEY = re.compile(r"(.* )?(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/]+=*( .*)?")
_FIXED_SIZES = {"efidisk0": 4 * MIB, "tpmstate0": 4 * MIB}
_VM_PRIVILEGES = {
    "VM.Config.CPU": "cores cpu cpulimit cpuunits numa smp sockets vcpus",
    "VM.Config.Memory": "memory balloon shares allow-ksm",
    "VM.Config.HWType": "acpi hotplug kvm machine scsihw smbios1 tablet vga watchdog audio0 rng0 serial usb hostpci",
    "VM.Config.Options": "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name "
    "onboot ostype protection reboot startdate startup tdf template tags",
    "VM.Config.Disk": "boot bootdisk vmstatestorage virtiofs",
    "VM.Config.Network": "net",
    "VM.PowerMgmt": "freeze",
}
_CT_PRIVILEGES = {
    "VM.Config.CPU": "cores cpulimit cpuunits",
    "VM.Config.Memory": "memory swap",
    "VM.Config.Network": "net nameserver searchdomain hostname",
    "VM.Config.Disk": "rootfs mp unused",
    "VM.Allocate": "features",
}


def requested(call: Call) -> Config:
    values = {key: value for key, value in call.params.items() if key in KEYS[call.kind]}
    if "cdrom" in values:
        values["ide2"] = Disk.parse("ide2", values.pop("cdrom")).text(media="cdrom")
    return values


def check(call: Call, guest: Guest, changes: Config, pool: str | None = None) -> None:
    """Everything that is refused before any work starts. A value of None deletes its key."""

    def require(*privileges: str) -> None:
        if not (pool and call.rights.has(f"/pool/{pool}", *privileges, any_of=True)):
            call.rights.require(f"/vms/{guest.vmid}", *privileges, any_of=True)

    for key, value in changes.items():
        if not call.is_root:
            require(*(_vm_privileges if guest.kind == "qemu" else _container_privileges)(guest, key, value, changes))
        if value is None:
            continue
        if DISK_KEY.fullmatch(key):
            _check_disk(call, guest, _parse_disk(guest, key, value))
        elif family(key) == "net" and (bridge := properties(value).get("bridge")):
            tag = properties(value).get("tag")
            call.rights.require(f"/sdn/zones/localnetwork/{bridge}" + (f"/{tag}" if tag else ""), "SDN.Use")
        elif key == "sshkeys":
            check_public_keys(unquote(value))


def check_public_keys(text: str) -> None:
    if not all(_PUBLIC_KEY.fullmatch(line.strip()) for line in text.splitlines() if line.strip()):
        raise ApiError("SSH public key validation error")


def stored(call: Call, guest: Guest, key: str, value: Any) -> Any:
    """What is written for a value. Volumes that it asks for are made here."""
    sim = call.sim
    if DISK_KEY.fullmatch(key):
        return _make_disk(call, guest, _parse_disk(guest, key, value))
    if family(key) == "net" and guest.kind == "lxc":
        return print_properties(CT_NIC, {"hwaddr": sim.new_mac(), "type": "veth"} | parse_properties(CT_NIC, value))
    if family(key) == "net":
        nic = parse_properties(VM_NIC, value)
        card = f"{nic.pop('model')}={nic.pop('macaddr', None) or sim.new_mac()}"
        return ",".join(filter(None, [card, print_properties(VM_NIC, nic)]))
    if key == "tags":
        return ";".join(sorted(set(split_list(value.lower())))) or None
    if key in ("nameserver", "searchdomain") and guest.kind == "lxc":
        return " ".join(split_list(value))
    if (key, str(value)) == ("vmgenid", "1"):
        return sim.new_uuid()
    if key == "description":
        return (value.rstrip("\n") + ("\n" if guest.kind == "lxc" else "")) if value else None
    return f"{value:g}" if isinstance(value, float) else value


def updated(call: Call, guest: Guest, key: str, value: Any) -> Any:
    """The same for a guest that exists. Only then is a password hashed, unless it is a hash or is for Windows."""
    is_windows = str(guest.config.get("ostype")).startswith("w")
    if key == "cipassword" and not is_windows and not re.match(r"\$([156]|2[ay])\$.+\$.", value):
        return f"$5${call.sim.random.randbytes(4).hex()}${call.sim.random.randbytes(21).hex()}"
    return stored(call, guest, key, value)


def _vm_privileges(guest: Guest, key: str, value: Any, changes: Config) -> list[str]:
    kind, text = family(key), str(guest.config.get(key, "") if value is None else value)
    if DISK_KEY.fullmatch(key):
        return ["VM.Config.CDROM" if Disk.parse(key, text).is_cdrom else "VM.Config.Disk"]
    if kind in CLOUD_INIT:
        return ["VM.Config.Cloudinit", "VM.Config.Network"]
    device = properties(text, "host").get("host", "spice")
    if kind == "hostpci" and device != "spice":
        raise ApiError(f"only root can set '{key}' config for non-mapped devices")
    if (kind == "usb" and device != "spice") or (kind == "serial" and text.startswith("/")):
        raise ApiError(f"only root can set '{key}' config for real devices")
    if found := [privilege for privilege, keys in _VM_PRIVILEGES.items() if kind in keys.split()]:
        return found
    raise ApiError(f"only root can set '{key}' config")


def _container_privileges(guest: Guest, key: str, value: Any, changes: Config) -> list[str]:
    kind, action = family(key), None
    if kind == "dev":
        action = "configuring device passthrough"
    elif key == "hookscript":
        action = "changing the hookscript"
    elif kind in ("mp", "rootfs") and value and (path := Disk.parse(key, value).volid).startswith("/"):
        action = f"mount point type {'device' if path.startswith('/dev/') else 'bind'}"
    elif key == "features" and not int(changes.get("unprivileged") or guest.flag("unprivileged")):
        action = "changing feature flags for privileged container"
    elif key == "features":
        old, new = properties(guest.config.get(key, "")), properties(value or "")
        if any(old.get(flag) != new.get(flag) for flag in (old | new) if flag != "nesting"):
            action = "changing feature flags (except nesting)"
    if action:
        raise denied(f"{action} is only allowed for root@pam")
    return [next((name for name, keys in _CT_PRIVILEGES.items() if kind in keys.split()), "VM.Config.Options")]


def _parse_disk(guest: Guest, key: str, text: str) -> Disk:
    keys: Params = KEYS[guest.kind][key].format  # type: ignore[assignment]
    options = parse_properties(keys, text)
    volid = options.pop("file" if guest.kind == "qemu" else "volume")
    for limit in ("bps", "bps_rd", "bps_wr"):
        # Proxmox loses the value in converting it.
        if options.pop(limit, None):
            options[f"m{limit}"] = "0.000"
    if volid.endswith(":cloudinit"):
        options["media"] = "cdrom"
    return Disk(key, volid, options)


def _check_disk(call: Call, guest: Guest, disk: Disk) -> None:
    given = disk.options.keys()
    for limit in THROTTLES:
        mixed = limit in given and given & {f"{limit}_rd", f"{limit}_wr"}
        lone_burst = limit.startswith("mbps") and f"{limit}_max" in given and limit not in given
        lone_length = f"{limit.removeprefix('m')}_max_length" in given and f"{limit}_max" not in given
        if mixed or lone_burst or lone_length:
            raise bad_param(disk.key, "unable to parse drive options")
    if source := disk.options.get("import-from"):
        if not disk.volid.endswith(":0"):
            raise bad_param(disk.key, "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>")
        volumes.check_access(call.sim, call.rights, call.is_root, guest.node, source)
        if ":iso/" in source:
            raise bad_param(disk.key, f"{source} has wrong type 'iso' - needs to be 'images' or 'import'")
    if _NEW_DISK.fullmatch(disk.volid):
        call.rights.require(f"/storage/{disk.storage}", "Datastore.AllocateSpace")
        storage = volumes.check_holds_disks(call.sim, guest, str(disk.storage))
        is_replicated = any(job.vmid == guest.vmid for job in call.sim.replication.values())
        is_exempt = disk.is_cdrom or disk.options.get("replicate") == "0"
        if is_replicated and not is_exempt and not storage.shared and storage.type != "zfspool":
            raise ApiError("cannot add non-replicatable volume to a replicated VM")
    elif disk.volid not in ("none", "cdrom"):
        volumes.check_access(call.sim, call.rights, call.is_root, guest.node, disk.volid)


def _make_disk(call: Call, guest: Guest, disk: Disk) -> str:
    if not disk.storage or disk.is_unused:
        return disk.text()
    new = _NEW_DISK.fullmatch(disk.volid)
    if not new:
        return disk.text(size=print_size(volumes.existing(call.sim, guest.node, disk.volid).size))
    storage, format = call.sim.storage(disk.storage), disk.options.pop("format", None)
    if disk.is_cloudinit:
        return disk.text(volumes.allocate(call.sim, guest, disk.storage, 4 * MIB, format or "qcow2", "cloudinit"))
    size = _FIXED_SIZES.get(disk.key) or int(float(new[1]) * 1024) * MIB
    if source := disk.options.pop("import-from", None):
        image = volumes.existing(call.sim, guest.node, source)
        size, format = image.size, format or image.format
    elif format and format not in storage.formats:
        raise ApiError(f"unsupported format '{format}'")
    is_raw = guest.kind == "lxc" or (disk.key == "tpmstate0" and call.sim.version < 9)
    format = "raw" if is_raw else storage.format_for(format)
    return disk.text(volumes.allocate(call.sim, guest, disk.storage, size, format), size=print_size(size))
