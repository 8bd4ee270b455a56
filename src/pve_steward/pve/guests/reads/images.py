"""The ISOs, templates and cloud images that a guest can be made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from pve_steward.errors import StewardError, not_found, shorten, some
from pve_steward.pve.inventory.reads import Node, Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.wire.numbers import Whole


class _Volume(Struct):
    volid: str
    size: Whole = 0


@dataclass
class Image:
    volume: str
    content: str
    """`vztmpl`, `iso` or `import`."""
    size: int
    nodes: set[str]

    @property
    def file(self) -> str:
        return self.volume.rpartition("/")[2]


async def find_image(cluster: Cluster, typed: str, contents: Sequence[str], nodes: Sequence[Node]) -> Image:
    """By its volume ID, its file name, or a part of that which no other file has."""
    inventory, names = await cluster.inventory(), {node.node for node in nodes}
    prefix, colon, _ = typed.strip().lower().partition(":")
    places = [
        storage
        for storage in inventory.storages
        if storage.node in names and (not colon or storage.storage.lower() == prefix)
    ]
    reachable = [storage for storage in places if storage.is_available]
    distinct = {(each.storage, "" if each.shared else each.node): each for each in reachable}.values()

    async def read(storage: Storage) -> list[Image]:
        # Unfiltered, a storage that also holds backups would list them all.
        return [
            Image(row.volid, content, row.size, set())
            for content in filter(storage.holds, contents)
            for row in await cluster.api.rows(storage.path("content"), _Volume, {"content": content})
        ]

    images: dict[str, Image] = {}
    for storage, found in await cluster.survey("the images", distinct, read):
        alike = {each.node for each in reachable if each.storage == storage.storage}
        for image in found:
            images.setdefault(image.volume, image).nodes |= alike if storage.shared else {storage.node}
    holding = {storage.label for storage in places if any(map(storage.holds, contents))}
    unread = sorted(holding - {storage.label for storage in reachable})
    unseen = [f"It may be on {some(unread)}, which Proxmox does not list as available now."] if unread else []
    return _match(typed, list(images.values()), " ".join([*unseen, *cluster.warnings.first]))


def _match(typed: str, images: list[Image], unseen: str) -> Image:
    wanted = typed.strip().lower()
    found = [image for image in images if wanted in (image.volume.lower(), image.file.lower())]
    found = found or [image for image in images if wanted and wanted in image.file.lower()]
    if not found:
        offered = f"Use one of {some(image.volume for image in images)}, or fetch" if images else "Fetch"
        files = (image.file for image in images)
        raise not_found("image", typed, files, f"{offered} it with download_image. {unseen}".strip())
    if len({image.file for image in found}) > 1:
        candidates = some(image.volume for image in found)
        raise StewardError("ambiguous", f"'{shorten(typed, 60)}' matches {candidates}.", "Give one of these.")
    return max(found, key=lambda image: len(image.nodes))
