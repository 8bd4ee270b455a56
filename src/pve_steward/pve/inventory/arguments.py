"""Arguments that name guests, nodes and storages. Every word here is paid for in every conversation."""

from typing import Annotated

from pve_steward.toolkit.arguments import about

GuestRef = Annotated[str, about("ID or name")]
GuestList = Annotated[list[str], about("IDs, names, globs, 100-110, tag:x, pool:x, node:x; -x excludes")]
GuestFilter = Annotated[list[str], about("Selectors as in list_guests")]
NodeName = Annotated[str, about("Node name")]
StorageName = Annotated[str, about("Storage name")]


LocalNode = Annotated[str, about("For a local storage on several nodes")]
