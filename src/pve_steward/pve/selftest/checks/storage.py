"""Storages, volumes and backups."""

import re

from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.selftest import samples
from pve_steward.pve.selftest.raw import Raw, has_size
from pve_steward.selftest.comparing import ANYTHING, Facts, about, compare, number_of
from pve_steward.selftest.run import Run
from pve_steward.units import GIB, count


async def list_storage(run: Run, raw: Raw) -> str:
    async def seen() -> Facts:
        facts: Facts = {}
        online = await raw.online_nodes()
        # A shared storage has a row for each node, and the last one counts.
        for row in sorted(await raw.resources("storage"), key=lambda row: row["status"] == "available"):
            place = f"{row['storage']} ({'shared' if int(row.get('shared', 0)) else row['node']})"
            is_sized = row["status"] == "available" and has_size(row) and row["node"] in online
            facts[f"the type of {place}"] = row.get("plugintype", ANYTHING)
            facts[f"the GiB of {place}"] = about(row["maxdisk"] / GIB) if is_sized else ANYTHING
        return facts

    async def told() -> Facts:
        facts: Facts = {}
        for row in (await run.call("list_storage"))["rows"]:
            facts[f"the type of {row['storage']} ({row['node']})"] = row["type"]
            facts[f"the GiB of {row['storage']} ({row['node']})"] = row["size_gib"]
        return facts

    return f"type and size of {count(number_of('the type ', await compare(seen, told)), 'storage')} agree"


async def list_volumes(run: Run, raw: Raw) -> str:
    storage = samples.smallest_storage(raw, "images", "rootdir", "iso", "vztmpl")

    async def seen() -> Facts:
        kinds = [kind for kind in storage.content.split(",") if kind != "backup"]
        rows = [row for kind in kinds for row in await raw.volumes(storage, content=kind)]
        owned = ((row["volid"], owner_of(row["volid"])) for row in rows)
        # The scope shows a shared file, or not, by who uses it.
        is_open = raw.scoped.scope.hides_guests
        return {
            _printable(volume): ANYTHING if is_open and owner is None else "exists"
            for volume, owner in owned
            if owner is None or raw.scoped.allows_id(owner)
        }

    async def told() -> Facts:
        rows = (await run.call("list_volumes", storage=storage.storage, node=storage.node))["rows"]
        return {_printable(row["volume"]): "exists" for row in rows}

    return f"{count(len(await compare(seen, told)), 'volume')} on {storage.label} agree"


async def list_backups(run: Run, raw: Raw) -> str:
    storage = samples.smallest_storage(raw, "backup")

    async def seen() -> Facts:
        return {_printable(row["volid"]): "exists" for row in await raw.backups(storage)}

    async def told() -> Facts:
        rows = (await run.call("list_backups", storage=storage.storage, node=storage.node))["rows"]
        return {_printable(row["volume"]): "exists" for row in rows}

    return f"{count(len(await compare(seen, told)), 'backup')} on {storage.label} agree"


async def analyze_backups(run: Run, raw: Raw) -> str:
    storage = samples.smallest_storage(raw, "backup")

    async def seen() -> Facts:
        # A backup server lists a snapshot that is still being written with the size 1.
        return {"the number of backups": sum(row.get("size") != 1 for row in await raw.backups(storage))}

    async def told() -> Facts:
        rows = (await run.call("analyze_backups", storage=storage.storage))["storages"]
        return {"the number of backups": sum(row["backups"] or 0 for row in rows if row["storage"] == storage.label)}

    await compare(seen, told)
    return f"the total of {storage.label} agrees"


def _printable(volume: str) -> str:
    """Proxmox garbles the letters beyond ASCII, and the tools mend them."""
    return re.sub(r"[^ -~]+", "?", volume)
