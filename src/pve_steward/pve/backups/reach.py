"""Whom a backup, or a change to a backup job, reaches."""

from pve_steward.pve.backups.decisions.membership import Membership
from pve_steward.pve.backups.reads.jobs import VzdumpDefaults, edited_job
from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.review.endpoint import Params
from pve_steward.pve.review.reach import Asked, Reach, guest_ids
from pve_steward.wire.paths import node_of
from pve_steward.wire.properties import split_list
from pve_steward.wire.reader import Json


async def of_backup(reach: Reach, asked: Asked) -> None:
    params = asked.params
    if "storage" in params:
        reach.storages.add(str(params["storage"]))
    else:
        defaults = await asked.seen.read(f"{asked.path}/defaults", VzdumpDefaults) or VzdumpDefaults()
        reach.storages.add(defaults.storage)
    members = _members({**params, "node": node_of(asked.path)}, asked.inventory)
    reach.others |= members
    if "vmid" in params:
        reach.guests |= members
    else:
        reach.sweeps = True


async def of_job(reach: Reach, asked: Asked) -> None:
    params, inventory = asked.params, asked.inventory
    before = {} if asked.method == "POST" else await asked.seen.read(asked.path, Json)
    if before is None:
        reach.opaque = True
        return
    after = edited_job(before, params)
    was = _members(before, inventory) if before else set()
    will_be = _members(after, inventory)
    edited = {*params, *split_list(params.get("delete"))} - {"delete"}
    only_members = asked.method == "PUT" and edited <= {"vmid", "exclude", "all", "pool"}
    reach.others |= was ^ will_be if only_members else was | will_be
    only_some = only_members and all(before.get(key) == after.get(key) for key in ("all", "pool"))
    is_listed = all(job.get("vmid") for job in (before, after) if job)
    reach.sweeps = not is_listed and not (only_some and not before.get("vmid"))
    reach.nodes.update(split_list(params.get("node")))
    reach.storages.update(str(job.get("storage", "local")) for job in (before, after) if job)


async def of_file_listing(reach: Reach, asked: Asked) -> None:
    reach.sources.add(owner_of(str(asked.params.get("volume"))))


def _members(job: Params, inventory: Inventory) -> set[int]:
    """A job that names nobody is taken to mean all."""
    membership = Membership(
        node=job.get("node"),
        pool=job.get("pool"),
        listed=guest_ids(job.get("vmid")),
        all=True,
        excluded=guest_ids(job.get("exclude")),
    )
    return membership.possible_ids(inventory)
