"""Whom a request reaches by the volume or the owner that it names. `holders` finds who else has the volume."""

from pve_steward.pve.inventory.ids import is_image, volume_name
from pve_steward.pve.review.reach import Asked, Reach, guest_ids


async def of_the_volume(reach: Reach, asked: Asked) -> None:
    storage, volume = asked.in_path["storage"], asked.in_path["volume"]
    if not is_image(volume):
        reach.changed.append(f"{storage}:{volume_name(volume)}")


async def of_the_owner(reach: Reach, asked: Asked) -> None:
    """Without `vmid` it could be anyone's."""
    reach.others |= guest_ids(asked.params.get("vmid"))
    reach.opaque |= "vmid" not in asked.params
