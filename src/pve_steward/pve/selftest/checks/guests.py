"""Guests and their snapshots."""

import re

from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.selftest import samples
from pve_steward.pve.selftest.raw import GUEST_KINDS, GUEST_TYPES, Raw
from pve_steward.selftest.comparing import ANYTHING, Facts, compare, number_of
from pve_steward.selftest.run import Run
from pve_steward.units import count
from pve_steward.wire.reader import Json

COMPARED_SETTINGS = re.compile(r"cores|memory|ostype|rootfs|(net|scsi|virtio|sata|ide|mp)\d+")


async def list_guests(run: Run, raw: Raw) -> str:
    async def seen() -> Facts:
        facts: Facts = {}
        online = await raw.online_nodes()
        for row in await raw.resources(*GUEST_KINDS):
            # A dead node's guests keep their last sample, and a lock can change what a status means.
            is_plain = row["status"] in ("running", "stopped") and not row.get("lock") and row["node"] in online
            status = "template" if int(row.get("template", 0)) else row["status"]
            facts[f"guest {row['vmid']}"] = f"{GUEST_TYPES[row['type']]} on {row['node']}"
            facts[f"the name of {row['vmid']}"] = row.get("name", ANYTHING)
            facts[f"the status of {row['vmid']}"] = status if is_plain else ANYTHING
        return facts

    async def told() -> Facts:
        facts: Facts = {}
        for row in (await run.call("list_guests", fields=["id", "name", "type", "node", "status"]))["rows"]:
            facts[f"guest {row['id']}"] = f"{row['type']} on {row['node']}"
            facts[f"the name of {row['id']}"] = row["name"]
            facts[f"the status of {row['id']}"] = row["status"]
        return facts

    return f"name, node and status of {count(number_of('guest ', await compare(seen, told)), 'guest')} agree"


async def get_guest(run: Run, raw: Raw) -> str:
    sample = {guest.kind: guest for guest in await samples.some_guests(run, raw)}.values()

    def settings(guest: Guest, config: Json) -> Facts:
        compared = (key for key in config if COMPARED_SETTINGS.fullmatch(key))
        return {f"{key} of {guest.vmid}": ",".join(sorted(str(config[key]).split(","))) for key in compared}

    async def seen() -> Facts:
        facts: Facts = {}
        for guest in sample:
            status = await raw.get(guest.path("status", "current"))
            now = settings(guest, await raw.get(guest.path("config"), current=1))
            soon = settings(guest, await raw.get(guest.path("config")))
            facts |= {name: now.get(name) if now.get(name) == soon.get(name) else ANYTHING for name in now | soon}
            is_plain = status.get("qmpstatus", status["status"]) == status["status"] and not status.get("lock")
            facts[f"the status of {guest.vmid}"] = status["status"] if is_plain and not guest.is_template else ANYTHING
        return facts

    async def told() -> Facts:
        facts: Facts = {}
        for guest in sample:
            answer = await run.call("get_guest", guest=str(guest.vmid))
            facts |= settings(guest, answer["config"]) | {f"the status of {guest.vmid}": answer["status"]}
        return facts

    await compare(seen, told)
    return f"status and config of {' and '.join(guest.label for guest in sample)} agree"


async def list_snapshots(run: Run, raw: Raw) -> str:
    sample = await samples.some_guests(run, raw)

    async def seen() -> Facts:
        rows = [(guest, row) for guest in sample for row in await raw.get(guest.path("snapshot"))]
        return {f"snapshot {row['name']} of {guest.vmid}": "exists" for guest, row in rows if row["name"] != "current"}

    async def told() -> Facts:
        rows = (await run.call("list_snapshots", guests=[str(guest.vmid) for guest in sample]))["rows"]
        return {f"snapshot {row['snapshot']} of {row['id']}": "exists" for row in rows}

    return f"{count(len(await compare(seen, told)), 'snapshot')} of {count(len(sample), 'guest')} agree"
