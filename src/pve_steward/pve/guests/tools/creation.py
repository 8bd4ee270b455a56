"""Creating a container from a template, or a VM from an ISO or a cloud image."""

import asyncio
import re
from typing import Annotated

from pve_steward.config.settings import Access, GuestType
from pve_steward.errors import StewardError, invalid
from pve_steward.gate.plan import Plan
from pve_steward.pve.client.options import merge_option
from pve_steward.pve.guests.arguments import (
    Gateway,
    Ip,
    NewId,
    NewName,
    Options,
    Password,
    Pool,
    SshKeys,
    Start,
    User,
    Vlan,
)
from pve_steward.pve.guests.decisions.edits import Edit, allocation, disk_size, public_keys
from pve_steward.pve.guests.decisions.placement import Needs, overcommit_warnings, place_new_guest
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG, GuestConfig
from pve_steward.pve.guests.reads.images import Image, find_image
from pve_steward.pve.guests.steps.config import resize_step, setup_step, shown
from pve_steward.pve.guests.steps.creation import (
    chained,
    guest_creation_step,
    known_pool,
    new_guest,
    reserve_vmid,
    start_step,
    unused_name,
)
from pve_steward.pve.guests.steps.formats import choose_formats
from pve_steward.pve.ha.decisions import nodes_for_guests
from pve_steward.pve.inventory.reads import Inventory, Node
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.network.reads.bridges import read_bridges
from pve_steward.pve.nodes.zfs_cache import read_zfs_caches
from pve_steward.pve.storage.reads.abilities import read_abilities
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import count, size_text
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import BARE, is_on
from pve_steward.wire.reader import Json

CONTENTS = {"container": ["vztmpl"], "vm": ["iso", "import"], None: ["vztmpl", "iso", "import"]}
DISK_SIZES = {"qemu": "32G", "lxc": "8G"}
# As Proxmox's own wizard sets them. A current systemd needs nesting.
DEFAULTS: dict[str, Json] = {
    "qemu": {"cores": 2, "memory": 2048, "cpu": "x86-64-v2-AES", "ostype": "l26", "scsihw": "virtio-scsi-single"},
    "lxc": {"cores": 1, "memory": 512, "unprivileged": 1, "features": "nesting=1"},
}
Picked = Annotated[str, about("Default: one with room")]


@tool("guests", "Create a guest", risks=("safe", "destructive"))
async def create_guest(
    cluster: Cluster,
    *,
    name: NewName,
    image: Annotated[str, about("CT template, ISO or cloud image: volume or part of its name")],
    type: Annotated[GuestType, about("If image matches both")] | None = None,
    cores: Annotated[int, about("Default VM 2, CT 1", ge=1, le=8192)] | None = None,
    memory: Annotated[str, about("Default VM 2G, CT 512M")] | None = None,
    disk_size: Annotated[str, about("Default VM 32G, CT 8G")] | None = None,
    node: Picked | None = None,
    storage: Picked | None = None,
    bridge: Annotated[str, about("Default the uplink")] | None = None,
    vlan: Vlan | None = None,
    ip: Ip | None = None,
    gateway: Gateway | None = None,
    user: User | None = None,
    password: Password | None = None,
    ssh_keys: SshKeys | None = None,
    tags: Annotated[list[str], about("Tags to give it")] | None = None,
    vmid: NewId | None = None,
    pool: Pool | None = None,
    options: Options | None = None,
    start: Start = False,
) -> Plan:
    """Create a VM or unprivileged container where there is room. From a guest or VM template use clone_guest."""
    inventory = await cluster.named_inventory()
    name = unused_name(inventory, name)
    pool = known_pool(inventory, pool)
    # A plan that is made again keeps its choices, whatever the load is by then.
    picks = cluster.drafting.picks
    image = picks.get("image", image)
    storage = picks.get("storage", storage)
    bridge = picks.get("bridge", bridge)
    nodes = _nodes_to_try(inventory, picks.get("node", node))
    source, bridges, new_id, abilities, zfs_caches = await asyncio.gather(
        find_image(cluster, image, CONTENTS[type], nodes),
        read_bridges(cluster, nodes),
        reserve_vmid(cluster, vmid),
        read_abilities(cluster),
        read_zfs_caches(cluster, [] if node else nodes),
    )
    kind = "lxc" if source.content == "vztmpl" else "qemu"
    size = _size_for(source, disk_size or DISK_SIZES[kind])
    edit = Edit(kind, GuestConfig(DEFAULTS[kind]))
    edit.set(cores=cores)
    edit.tags(tags)
    edit.memory(memory)
    needs = Needs(kind, edit.result.memory, size, node, storage, bridge)
    place = place_new_guest(
        inventory, [each for each in nodes if each.node in source.nodes], bridges, needs, zfs_caches
    )
    picks.update(image=source.volume, node=place.node.node, storage=place.storage.storage, bridge=place.bridge)

    edit.nic("net0", place.bridge, vlan)
    edit.set(**_drives(source, place.storage.storage, size))
    if source.content == "iso" and (ip or gateway or user or password or ssh_keys):
        raise invalid("An installer asks for its address and login itself.", "Leave them out, or use a cloud image.")
    edit.address("net0", ip, gateway)
    if kind == "lxc" and user in (None, "root"):
        edit.set(password=password, **{"ssh-public-keys": ssh_keys and public_keys(ssh_keys)})
    else:
        edit.login(user, password, ssh_keys)
    edit.options(options)
    edit.name(name)
    edit.check()
    await choose_formats(cluster, edit, abilities)

    guest = new_guest(kind, new_id, place.node.node, name)
    config = edit.result
    what = f"{'VM' if kind == 'qemu' else 'container'} {name} on {guest.node}"
    figures = f"{count(config.cores, 'core')}, {size_text(config.memory)} memory, {size_text(size)} disk"
    params = {"vmid": new_id, "pool": pool, **config}
    path = api_path("nodes", guest.node, kind)
    # Proxmox would store a VM's password as it is given here. Only a later change of the config hashes it.
    vm_password = params.pop("cipassword", None)
    # Given as an option, it would boot the guest before it has its password and its disk's size.
    start = is_on(params.pop("start", None)) or start
    extras = "".join(f"; {key}: {shown(key, config.get(key))}" for key in options or ())
    summary = f"create {guest.label} from {source.volume}: {figures}{extras}"
    steps = [guest_creation_step(summary, path, params, guest, "" if vmid else "vmid")]
    if vm_password:
        steps[0].leaves += f" A retry cannot set its password. {_later_login(cluster.access)}"
        steps.append(setup_step(guest, EMPTY_CONFIG, {"cipassword": vm_password}))
    if source.content == "import":
        steps.append(resize_step(guest, "scsi0", None, size))
    if start:
        steps.append(start_step(guest, config, installs=source.content == "iso"))
    warnings = overcommit_warnings(place.storage, size)
    warnings += _warnings(source, config, bool(ip and "/" in ip), gateway, cluster.access)
    facts = {"vmid": new_id, "node": guest.node, "storage": place.storage.storage, "bridge": place.bridge}
    return Plan(f"create {what}", chained(steps, new_id), warnings, facts)


def _nodes_to_try(inventory: Inventory, chosen: str | None) -> list[Node]:
    if not chosen:
        return nodes_for_guests(inventory)
    node = inventory.node(chosen)
    if node.is_down:
        raise node_offline(node.node)
    return [node]


def _size_for(image: Image, typed: str) -> int:
    size = disk_size(typed)
    if image.content == "import" and not image.file.endswith((".qcow2", ".raw", ".vmdk")):
        raise StewardError("unsupported", f"{image.file} is not a disk image.", "Import it in Proxmox's wizard.", "no")
    if image.content != "iso" and size < image.size:
        raise invalid(f"{image.file} alone has {size_text(image.size)}.", "Give a larger disk_size.")
    return size


def _drives(image: Image, storage: str, size: int) -> Json:
    if image.content == "vztmpl":
        return {"ostemplate": image.volume, "rootfs": allocation(storage, size)}
    if image.content == "iso":
        return {
            "agent": "1",
            "scsi0": f"{allocation(storage, size)},discard=on,iothread=1",
            "ide2": merge_option("ide2", "media=cdrom", {BARE: image.volume}),
            "boot": "order=scsi0;ide2",
        }
    return {
        "agent": "1",
        "scsi0": merge_option("scsi0", f"{storage}:0,discard=on,iothread=1", {"import-from": image.volume}),
        "ide2": f"{storage}:cloudinit",
        "boot": "order=scsi0",
        "ipconfig0": "ip=dhcp",
        "serial0": "socket",  # Some cloud images panic without one.
    }


def _later_login(access: Access) -> str:
    """A way into a guest that exists is a destructive change."""
    if access == "full":
        return "configure_guest can add a login."
    return f"At access {access} a login can only be given when a guest is created; later, in Proxmox under Cloud-Init."


def _warnings(image: Image, config: GuestConfig, is_static: bool, gateway: str | None, access: Access) -> list[str]:
    warnings = []
    if image.content == "import" and not config.keys() & {"cipassword", "sshkeys", "cicustom"}:
        warnings.append(f"Nobody can log in to it without a password or ssh_keys. {_later_login(access)}")
    if image.content == "vztmpl" and not config.keys() & {"password", "ssh-public-keys"}:
        warnings.append("It has no password or key: get in with `pct enter` on its node.")
    if config.get("cipassword") and config.ostype.startswith("w"):
        warnings.append(
            "Proxmox keeps a Windows guest's password in clear, in its config and backups. Change it inside."
        )
    if is_static and not gateway:
        warnings.append("Without `gateway` it reaches only its own network.")
    if image.content == "iso" and re.match("win", image.file, re.IGNORECASE) and config.ostype == "l26":
        warnings.append(
            "It is set up for Linux. Windows needs options.ostype, virtio drivers, and for 11 UEFI and TPM."
        )
    return warnings
