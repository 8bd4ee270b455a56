"""Proxmox's own word on what a guest's disks allow. It covers storage plugins that we do not know."""

from typing import Literal

from msgspec import Struct

from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.reader import Reader


class _Answer(Struct, rename="camel"):
    has_feature: bool


async def has_feature(
    api: Reader, guest: Guest, feature: Literal["snapshot", "copy"], snapshot: str | None = None
) -> bool:
    params = {"feature": feature} | ({"snapname": snapshot} if snapshot else {})
    return (await api.get(guest.path("feature"), _Answer, params)).has_feature
