"""Notices when a guest that a plan rests on is edited or replaced."""

import hashlib
from collections.abc import Mapping

from msgspec.structs import replace

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation, stale
from pve_steward.gate.plan import Plan, Reviewed, SeenGuest, Step
from pve_steward.pve.client.paths import LATE_DIGEST, config_path_of, guest_id_of
from pve_steward.pve.guests.endpoints.config import CONFIG_EDITS
from pve_steward.pve.guests.endpoints.power import POWER_CALLS
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_guest_config
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.snapshots import endpoints as snapshots
from pve_steward.wire.reader import Reader


def identity_of(config: GuestConfig) -> str:
    """What tells a guest from a later one with the same ID."""
    marks = [config.get(key) for key in ("name", "hostname", "smbios1", "meta")]
    return _hashed([marks, config.macs])


def seen_guest(path: str, config: GuestConfig) -> SeenGuest:
    data = [sorted(disk.volume for disk in config.disks if not disk.is_cdrom), config.parent]
    return SeenGuest(path, config.digest, identity_of(config), _hashed(data))


def _hashed(marks: object) -> str:
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def check_basis(plan: Plan, guests: dict[int, SeenGuest]) -> None:
    """The tool read the cluster a moment before the gate did, or an earlier job long before."""
    for step in plan.steps:
        digest, guest = step.params.get("digest", LATE_DIGEST), guests.get(guest_id_of(step) or 0)
        # A step of an earlier job has an old digest. Its guards and the guest's identity stand in for that.
        is_fresh = bool(plan.calls[step.call].tool)
        if is_fresh and guest and endpoint_of(step).takes_guest_digest and digest not in (LATE_DIGEST, guest.digest):
            raise stale(f"the config of guest {guest_id_of(step)} has changed")
    for vmid, identity in plan.identities.items():
        if vmid in guests and guests[vmid].identity != identity:
            raise stale(f"ID {vmid} now belongs to another guest, or the guest was renamed")


async def check_unchanged(vmid: int, step: Step, reviewed: Reviewed, seen: Observation) -> str | None:
    """Returns the guest's present digest."""
    before = reviewed.guests.get(vmid)
    path = before.config_path if before else None
    if guest_id_of(step) == vmid:
        path = config_path_of(step)
    if path is None:
        return None
    config = await read_guest_config(path, seen)
    if before and identity_of(config) != before.identity:
        raise stale(f"ID {vmid} now belongs to another guest, or the guest was renamed")
    if before and before.digest not in (None, config.digest):
        raise stale(f"the config of guest {vmid} has changed since the plan was made")
    return config.digest


async def look_again(number: int, reviewed: Reviewed, last_step_on: Mapping[int | None, int], api: Reader) -> None:
    """Our own step may have changed the config on which later steps, or an undo, rest."""
    step = reviewed.plan.steps[number]
    if created := reviewed.judged[number].creates:
        # So that neither a later step nor a retry takes another guest with this ID for it.
        next_step = next((each for each in reviewed.plan.steps[number + 1 :] if guest_id_of(each) == created), None)
        if next_step and (new := await _look_at(next_step, api)):
            reviewed.guests[created] = new
    vmid = guest_id_of(step)
    if vmid is None or vmid not in reviewed.guests:
        return
    before = reviewed.guests[vmid]
    endpoint = endpoint_of(step)
    if endpoint not in (*CONFIG_EDITS, snapshots.EDIT, snapshots.ROLLBACK) and number == last_step_on[vmid]:
        reviewed.guests[vmid] = replace(before, digest=None)
        return
    after = await _look_at(step, api)
    # A shutdown takes its time. A disk or snapshot that came meanwhile is not our work, and was not shown.
    if endpoint not in POWER_CALLS or (after and after.data == before.data):
        reviewed.guests[vmid] = after or replace(before, digest=None)


async def _look_at(step: Step, api: Reader) -> SeenGuest | None:
    path = config_path_of(step)
    try:
        return seen_guest(path, await read_guest_config(path, Observation(api))) if path else None
    except StewardError:
        return None
