"""Reads the evidence on storages, volumes and backups, and notes what Proxmox hides from the token."""

import asyncio

from pve_steward.errors import StewardError, some
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.backups.reads.analysis import analyze
from pve_steward.pve.backups.reads.backups import is_backup_server
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.health.decisions.findings import Finding
from pve_steward.pve.health.evidence import StorageDefinition
from pve_steward.pve.health.reads.probe import SILENCE
from pve_steward.pve.health.reads.reading import Reading
from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.storage.reads.storages import read_growth
from pve_steward.pve.storage.reads.volumes import DISKS, Volume, read_volumes
from pve_steward.wire.reader import Json

FORECAST_ABOVE = 0.25
UNLIKELY_ID = 999_999_999
DISK_CODES = ("orphaned_disk", "thin_overcommitted", "ha_local_disk")


async def storages(reading: Reading) -> None:
    probe = reading.probe
    inventory = await probe.inventory()
    stuck = [node for node in inventory.nodes if node.status == "unknown"]
    available = (storage for storage in inventory.distinct_storages if storage.is_available)
    filling = [storage for storage in available if (storage.disk or 0) > FORECAST_ABOVE * (storage.maxdisk or 0)]
    await asyncio.gather(
        reading.one("growth", "usage history", lambda: read_growth(probe, filling), "storage_full_soon"),
        probe.survey("the storages' state", stuck, lambda node: _find_stalling_storage(reading, node)),
    )
    # A storage that was added a moment ago has no history yet, and so nothing to forecast from.
    probe.gaps[:] = [gap for gap in probe.gaps if (gap.what, gap.error.code) != ("usage history", "not_found")]


async def _find_stalling_storage(reading: Reading, node: Node) -> None:
    """Asks one after the other for an empty listing, up to the first that hangs, which costs a worker.

    Their `status` would not do: Proxmox measures every storage to give that of one, so it hangs for the sound too.
    """
    found = reading.found.setdefault("stalling_storages", [])
    for storage in (await reading.probe.inventory()).storages:
        if storage.node != node.node:
            continue
        try:
            await reading.api.rows(storage.path("content"), Json, {"vmid": UNLIKELY_ID})
        except StewardError as error:
            if error.code in SILENCE:
                found.append((storage, "no answer"))
                return
            if error.code != "storage_unavailable":
                raise
            found.append((storage, "inactive"))


async def retention(reading: Reading) -> None:
    await reading.one(
        "storage_definitions",
        "retention",
        lambda: reading.api.rows("/storage", StorageDefinition),
        "backup_job_no_retention",
    )


async def volumes(reading: Reading) -> None:
    async def read() -> list[Volume]:
        rights = await reading.probe.rights()
        # These listings are the slowest calls of all, and would show a read-only token nothing.
        if not rights.has_anywhere("VM.Config.Disk") and not rights.has_anywhere("Datastore.Allocate"):
            return []
        return (await read_volumes(reading.probe, DISKS, node=reading.only.node if reading.only else None)).found

    if not reading.only or reading.only.is_ha:
        await reading.one("volumes", "volumes", read, *DISK_CODES)


async def backups(reading: Reading, *, with_disks: bool) -> None:
    probe, days = reading.probe, reading.settings.limits.backup_age_days
    await reading.one(
        "backups", "backups", lambda: analyze(probe, stale_days=days, disks=with_disks, only=reading.only)
    )
    if "backups" not in reading.found:
        return
    unsure = (Finding("warning", "no_backup", guest) for guest in reading.found["backups"].unconfirmed)
    if names := some((each.label for each in unsure if not reading.settings.ignores(each)), 3):
        is_hidden = any(gap.what == "backups" and probe.is_beyond_reading(gap) for gap in probe.gaps)
        notes = probe.needs_write_rights if is_hidden else probe.notes
        notes.append(f"backups of {names}: no recent one was seen, but there may be one.")


async def blind_spots(reading: Reading) -> None:
    """What Proxmox leaves out without a word."""
    probe = reading.probe
    rights = await reading.rights()
    if not rights:
        return
    reading.found["sees_all_guests"] = rights.has_everywhere("/vms", "VM.Audit")
    sees_all = reading.found["sees_all_guests"] and rights.has_everywhere("/storage", "Datastore.Audit")
    if not sees_all and not reading.only:
        cure = grant_lines(reading.api.principal, "/", "PVEAuditor")
        probe.notes.append(f"guests or storages hidden from this token. {cure}")
    if codes := [code for code in await _hidden_codes(reading, rights) if reading.settings.wants(code)]:
        probe.needs_write_rights.append(
            f"{', '.join(codes)}: Proxmox hides volumes from a token that may not change them. "
            'To let it see, and so delete, them: describe_cluster(grant="Datastore.Allocate /storage/*")'
        )


async def _hidden_codes(reading: Reading, rights: Rights) -> list[str]:
    every = (await reading.probe.inventory()).storages
    unmanaged = [storage for storage in every if not rights.has(f"/storage/{storage.storage}", "Datastore.Allocate")]
    hidden: list[str] = []
    holds_disks = any(storage.holds(kind) for storage in unmanaged for kind in DISKS)
    # One guest's disks are read from its config.
    if holds_disks and not reading.only and not rights.has_everywhere("/vms", "VM.Config.Disk"):
        hidden += DISK_CODES
    if any(map(is_backup_server, unmanaged)) and not rights.has_everywhere("/vms", "VM.Backup"):
        hidden.append("backup_corrupt")
    return hidden
