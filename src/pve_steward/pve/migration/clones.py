"""Moving a clone that had to be made beside its source. It does not exist yet when the move is planned."""

import asyncio

from pve_steward.errors import StewardError
from pve_steward.gate.plan import Step
from pve_steward.pve.client.options import merge_option
from pve_steward.pve.guests.decisions.cloning import copied_disks
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.decisions.assignment import assign
from pve_steward.pve.migration.decisions.movers import Lacking, Mover, Surroundings, Ties
from pve_steward.pve.migration.reads import read_vm_ties
from pve_steward.pve.migration.steps import migration_step
from pve_steward.pve.network.reads.bridges import read_bridges
from pve_steward.pve.storage.abilities import QCOW2, RAW, ByStorage, format_of
from pve_steward.wire.properties import BARE


def with_copied_disks(
    config: GuestConfig, kind: str, storage: str | None, format: str | None, abilities: ByStorage
) -> GuestConfig:
    """With volumes that are named as far as a migration cares: by storage and format."""
    copies = {}
    for disk in copied_disks(config):
        home = storage or str(disk.storage)
        holds_qcow2 = kind == "qemu" and home in abilities and QCOW2 in abilities[home].formats
        ending = (format or format_of(disk.volume)) if holds_qcow2 else RAW
        name = "copy-cloudinit" if disk.is_cloud_init else f"copy-{disk.key}"
        copies[disk.key] = merge_option(disk.key, config[disk.key], {BARE: f"{home}:{name}.{ending}"})
    return config.with_values(copies)


async def _ties_of_copy(cluster: Cluster, source: Guest, config: GuestConfig) -> Ties:
    """It has its source's devices, but is off and has disks of its own."""
    keys = {key for key in config if key.startswith(("hostpci", "usb", "serial", "parallel", "virtiofs", "ivshmem"))}
    if source.kind == "lxc" or not keys:
        return Ties()
    ties = await cluster.warnings.attempt("what ties it to its node", read_vm_ties(cluster.api, source)) or Ties()
    lacking = {node: Lacking(devices=sorted(keys.intersection(each.devices))) for node, each in ties.lacking.items()}
    return Ties(devices=sorted(keys.intersection(ties.devices)), lacking=lacking)


async def move_of_clone(
    cluster: Cluster, source: Guest, clone: Guest, config: GuestConfig, node: Node, abilities: ByStorage
) -> Step:
    ties, bridges = await asyncio.gather(_ties_of_copy(cluster, source, config), read_bridges(cluster, [node]))
    surroundings = Surroundings((await cluster.scoped()).whole, bridges, abilities, is_node_named=True)
    moves, refused = assign([Mover(clone, config, "stopped", ties=ties)], [node], surroundings)
    if refused:
        [(_, error)] = refused
        raise StewardError(error.code, f"The copy could not move: {error.message}.", error.next, error.retry)
    return migration_step(moves[0])
