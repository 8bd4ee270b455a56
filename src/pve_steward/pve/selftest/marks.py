"""The mark by which a run knows its own guests and backups, and those that another run has left."""

import re
import secrets

from pve_steward.pve.backups.reads.backups import is_backup_server
from pve_steward.pve.inventory.reads import Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.selftest.run import Line, Run
from pve_steward.wire.numbers import whole
from pve_steward.wire.reader import Json

MARKED = re.compile(r"(selftest-[0-9a-f]{8})-")
LISTING_SECONDS = 10


def new_mark() -> str:
    """It begins each guest's name, and so the notes of each backup."""
    return f"selftest-{secrets.token_hex(4)}"


def mark_in(text: object) -> str | None:
    found = MARKED.match(str(text))
    return found[1] if found else None


def guest_removal(run: Run, vmid: int) -> str:
    return f"pve-steward call delete_guests --guests {vmid} --stop{_target_option(run)}"


def volume_removal(run: Run, volume: str, node: str | None) -> str:
    on_node = f" --node {node}" if node else ""
    return f"pve-steward call delete_volumes --volumes {volume}{on_node} --include-last{_target_option(run)}"


def _target_option(run: Run) -> str:
    return f" --target {run.target}" if len(run.toolbox.settings.targets) > 1 else ""


async def name_leftovers(run: Run) -> None:
    cluster: Cluster = run.view()
    inventory, scoped = await cluster.named_inventory(), await cluster.scoped()
    # A run makes no backup on a backup server.
    storages = [
        storage
        for storage in inventory.distinct_storages
        if storage.is_available and storage.holds("backup") and not is_backup_server(storage)
    ]

    async def backups_on(storage: Storage) -> list[Json]:
        return await cluster.api.rows(storage.path("content"), Json, {"content": "backup"})

    # A backup comes before its guest, without which `allow` may hide it.
    removals = [
        (row["volid"], volume_removal(run, row["volid"], storage.node))
        for storage, rows in await cluster.survey("the backups", storages, backups_on, LISTING_SECONDS)
        for row in rows
        if mark_in(row.get("notes")) and scoped.allows_id(whole(row.get("vmid")))
    ]
    removals += [(guest.label, guest_removal(run, guest.vmid)) for guest in inventory.guests if mark_in(guest.name)]
    for what, command in removals:
        text = f"{what} is from another selftest. Unless that still runs, remove it:"
        run.show(Line("note", "left over", text, cure=(command,)))
