"""Which backups a raw write prunes, and which guests a backup interrupts."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from pve_steward.config.settings import Retention
from pve_steward.gate.plan import Step
from pve_steward.pve.backups.decisions.retention import coming_backup, from_proxmox, keep_rules, removals
from pve_steward.pve.backups.reads.backups import Backup, read_backups_on
from pve_steward.pve.backups.reads.job_retention import read_zone
from pve_steward.pve.guests.losses.power import running
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.pve.review.loss import Harm, Loss, Request, by_owner, of_guests, of_hidden_guests
from pve_steward.pve.review.reach import reach_of
from pve_steward.units import count
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import is_set
from pve_steward.wire.reader import Json, recover_utf8

BY_MODE = {"stop": "shuts down {} for the backup", "suspend": "suspends {} for the backup"}


class _Marked(Struct):
    volid: str
    mark: str


async def pruning(request: Request) -> list[Loss]:
    storage = request.inventory.storage(request.path.split("/")[-2], request.node)
    return await _previewed(request, storage, request.params, "deletes")


async def storage_retention(request: Request) -> list[Loss]:
    if not keep_rules(from_proxmox(request.params.get("prune-backups"))):
        return []
    policy = {"prune-backups": request.params["prune-backups"]}
    storages = [each for each in request.inventory.storages_named(request.last_segment) if each.holds("backup")]
    found = await asyncio.gather(*(_previewed(request, each, policy, "lets later backups delete") for each in storages))
    return [loss for losses in found for loss in losses]


async def _previewed(request: Request, storage: Storage, params: Mapping[str, Any], verb: str) -> list[Loss]:
    """Proxmox itself says which backups a retention removes."""
    rows = await request.cluster.api.rows(storage.path("prunebackups"), _Marked, params)
    marked = {recover_utf8(row.volid) for row in rows if row.mark == "remove"}
    if not marked:
        return []
    listed = (await read_backups_on(request.cluster, storage)).found
    doomed = [backup for backup in listed if backup.volid in marked]
    losses = _deleted(request, storage, doomed, verb)
    if len(doomed) < len(marked) and not request.cluster.scope.hides_guests:
        others = sorted(marked - {backup.volid for backup in doomed})
        losses.append(Loss(Harm.DATA, f"{verb} {', '.join(others)}", f"{verb} {count(len(others), 'backup')}"))
    if bare := _left_without(request, doomed, listed):
        losses.append(Loss(Harm.DATA, f"leaves {', '.join(bare)} with no sound backup on {storage.label}"))
    return losses


async def backup_run(request: Request) -> list[Loss]:
    guests = [guest for guest in await _members(request) if guest.node == request.node]
    losses = await _of_a_run(request, request.params, guests)
    if is_set(request.params.get("stop")):
        losses.append(Loss(Harm.SERVICE, f"aborts any backup that is running on {request.node}"))
    return losses


async def new_job(request: Request) -> list[Loss]:
    losses = await _of_a_run(request, request.params, await _members(request))
    when = "at the job's first run"
    return [Loss(loss.harm, f"{when} {loss.what}", f"{when} {loss.short or loss.what}") for loss in losses]


async def _members(request: Request) -> list[Guest]:
    step = Step("", "POST", request.path, dict(request.params))
    reach = await reach_of(step, await request.cluster.scoped(), request.seen, request.cluster.api)
    return [guest for guest in request.inventory.guests if guest.vmid in reach.others]


async def _of_a_run(request: Request, given: Mapping[str, Any], guests: Sequence[Guest]) -> list[Loss]:
    """What the request leaves out is decided by the storage's retention and each node's vzdump.conf."""
    by_mode: defaultdict[str, list[Guest]] = defaultdict(list)
    pruned: dict[str, tuple[Storage, Retention, list[Guest]]] = {}
    for node in sorted({guest.node for guest in guests} - request.inventory.down_nodes):
        there = [guest for guest in guests if guest.node == node]
        place = {"storage": given["storage"]} if "storage" in given else {}
        options = await request.cluster.api.get(api_path("nodes", node, "vzdump", "defaults"), Json, place) | dict(
            given
        )
        by_mode[str(options.get("mode"))] += there
        policy = _retention(options, given)
        if keep_rules(policy) and "dumpdir" in given:
            return [Loss(Harm.DATA, f"deletes older backups in {given['dumpdir']}, which could not be named")]
        if keep_rules(policy):
            storage = request.inventory.storage(str(options.get("storage", "local")), node)
            pruned.setdefault(f"{storage.label} {policy}", (storage, policy, []))[2].extend(there)
    losses = []
    for storage, policy, members in pruned.values():
        losses += await _pruned_after_backup(request, storage, policy, members, is_set(given.get("protected")))
    for mode, what in BY_MODE.items():
        losses += of_guests(Harm.SERVICE, what, await running(request, by_mode[mode]))
    if losses and not given.get("vmid"):
        losses += await of_hidden_guests(request, Harm.DATA)
    return losses


def _retention(options: Mapping[str, Any], given: Mapping[str, Any]) -> Retention:
    if not is_set(options.get("remove", 1)):
        return Retention()
    if "maxfiles" in given and "prune-backups" not in given:
        return from_proxmox({"keep-last": given["maxfiles"]})
    return from_proxmox(options.get("prune-backups"))


async def _pruned_after_backup(
    request: Request, storage: Storage, policy: Retention, guests: Sequence[Guest], is_protected: bool
) -> list[Loss]:
    groups = {(guest.kind, guest.vmid) for guest in guests}
    listed = await read_backups_on(request.cluster, storage, [str(guest.vmid) for guest in guests])
    present = [backup for backup in listed.found if (backup.kind, backup.vmid) in groups]
    # The new backup takes a place among those kept, unless it is protected.
    coming = [] if is_protected else [coming_backup(guest, storage, time.time()) for guest in guests]
    zone = await read_zone(request.cluster.api, storage.node, policy)
    volids = {removal.backup.volid for removal in removals([*present, *coming], policy, zone)}
    doomed = [backup for backup in present if backup.volid in volids]
    losses = _deleted(request, storage, doomed, "deletes")
    if bare := _left_without(request, doomed, present):
        losses.append(Loss(Harm.DATA, f"leaves {', '.join(bare)} with only the new backup on {storage.label}"))
    return losses


def _deleted(request: Request, storage: Storage, doomed: Sequence[Backup], verb: str) -> list[Loss]:
    names = by_owner(request, ((backup.vmid, backup.volid) for backup in doomed))
    short = f"{verb} {count(len(doomed), 'backup')} on {storage.label}"
    return [Loss(Harm.DATA, f"{verb} these backups on {storage.label}: {names}", short)] if doomed else []


def _left_without(request: Request, doomed: Sequence[Backup], listed: Iterable[Backup]) -> list[str]:
    going = {backup.volid for backup in doomed}
    covered = {each.vmid for each in listed if each.volid not in going and each.is_sound and not each.foreign}
    return [request.label(vmid) for vmid in sorted({backup.vmid or 0 for backup in doomed} - covered)]
