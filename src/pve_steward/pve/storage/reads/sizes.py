"""A volume's size, which Proxmox may know only roughly, or not at all."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from pve_steward.units import size_text
from pve_steward.wire.numbers import Whole


class Size(NamedTuple):
    amount: int | None
    is_approximate: bool = False


class ListedVolume(Struct, gc=False, rename="kebab"):
    """A row of a storage's content."""

    volid: str
    content: str = ""
    vmid: Whole | None = None
    size: Whole | None = None
    approximate_size: Whole | None = None
    """Instead of `size`, for a qcow2 volume on LVM that no guest has open."""

    @property
    def best_size(self) -> Size:
        if self.size is None and self.approximate_size is not None:
            return Size(self.approximate_size, is_approximate=True)
        return Size(self.size)


def total_text(sizes: Iterable[Size]) -> str:
    """`8 GiB`, `about 8 GiB`, `over 8 GiB` where some are unknown, or `an unknown size`."""
    every = list(sizes)
    known = sum(size.amount or 0 for size in every)
    if any(size.amount is None for size in every):
        return f"over {size_text(known)}" if known else "an unknown size"
    return f"about {size_text(known)}" if any(size.is_approximate for size in every) else size_text(known)
