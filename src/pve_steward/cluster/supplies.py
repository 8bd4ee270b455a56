"""What nodes offer a guest: bridges, and images to install from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from pve_steward.cluster.inventory import Node, Storage
from pve_steward.cluster.nodes import NetworkInterface
from pve_steward.cluster.placement import Bridges
from pve_steward.cluster.view import Cluster
from pve_steward.errors import StewardError, not_found, shorten, some
from pve_steward.proxmox.numbers import Whole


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


async def read_bridges(cluster: Cluster, nodes: Iterable[Node]) -> Bridges:
    async def read(node: Node) -> list[str]:
        rows = await cluster.api.rows(node.path("network"), NetworkInterface, {"type": "any_bridge"})
        return [row.iface for row in sorted(rows, key=lambda row: (not row.gateway, row.iface != "vmbr0", row.iface))]

    return {node.node: names for node, names in await cluster.survey("the bridges", nodes, read)}


async def find_image(cluster: Cluster, typed: str, contents: Sequence[str], nodes: Sequence[Node]) -> Image:
    """By its volume ID, its file name, or a part of that which no other file has."""
    inventory, names = await cluster.inventory(), {node.node for node in nodes}
    prefix, colon, _ = typed.strip().lower().partition(":")
    reachable = [
        storage
        for storage in inventory.storages
        if storage.node in names and storage.is_available and (not colon or storage.storage.lower() == prefix)
    ]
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
    return _match(typed, list(images.values()), " ".join(cluster.warnings))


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
