"""Whom an HA rule or group reaches: its resources, and those that other rules tie to them."""

from msgspec import Struct
from msgspec.structs import replace

from pve_steward.pve.ha.decisions import Companions
from pve_steward.pve.ha.reads import read_ha_rules
from pve_steward.pve.review.reach import guest_ids
from pve_steward.pve.review.shared_settings import SharedWrite


class _Resource(Struct):
    sid: str
    group: str | None = None


async def guests_of_rule(write: SharedWrite) -> set[int]:
    """A guest that moves takes along those kept together with it, and may displace those kept apart."""
    rules = await read_ha_rules(write.api)
    guests = guest_ids(write.values.get("resources"))
    guests |= {vmid for rule in rules if rule.name == write.text("rule") for vmid in rule.guests}
    ties = (replace(rule, kind="together") for rule in rules if rule.kind in ("together", "apart"))
    return Companions(ties).moving_with(guests)


async def guests_of_group(write: SharedWrite) -> set[int]:
    """A resource may already name a group that is only now created."""
    resources = await write.read("/cluster/ha/resources", list[_Resource])
    return guest_ids([each.sid for each in resources if each.group == write.text("group")])
