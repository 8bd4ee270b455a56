"""What each check for losses is given, and what it returns."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.pve.access.reads import no_guest_is_hidden
from pve_steward.pve.client.paths import GUEST_PATH
from pve_steward.pve.guests.guest_config import GuestConfig, checked_config
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.units import count
from pve_steward.wire.paths import node_of
from pve_steward.wire.reader import Json


class Harm(IntEnum):
    """Worst first."""

    DATA = 0
    SERVICE = 1
    NOTE = 2


class Loss(NamedTuple):
    harm: Harm
    what: str
    """A clause that names all that it concerns, such as "shuts down web (100), db (101)"."""
    short: str = ""
    """For the confirmation phrase, where `what` can be long: "shuts down 2 guests"."""

    @property
    def warning(self) -> str:
        return f"{self.what[0].upper()}{self.what[1:]}."


# What is said in place of the names if they cannot be read.
MAY_DESTROY_DISKS = Loss(Harm.DATA, "may destroy disks or snapshots")
MAY_DESTROY_VOLUMES = Loss(Harm.DATA, "may destroy all volumes on it")
MAY_DELETE_BACKUPS = Loss(Harm.DATA, "may delete backups")
MAY_STOP_GUESTS = Loss(Harm.SERVICE, "may stop guests")
MAY_TAKE_STORAGE = Loss(Harm.SERVICE, "may take storage from guests")
MAY_CUT_OFF_GUESTS = Loss(Harm.SERVICE, "may take guests off the network")


@dataclass
class Request:
    """One raw write, and the cluster as the caller may see it."""

    cluster: Cluster
    inventory: Inventory
    seen: Observation
    method: str
    path: str
    params: Mapping[str, Any]

    @property
    def node(self) -> str | None:
        return node_of(self.path)

    @property
    def last_segment(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def guest(self) -> Guest | None:
        """The one in the path. None if it is hidden, or is yet to be created by an earlier step of a script."""
        found = GUEST_PATH.match(self.path)
        return self.inventory.by_id.get(int(found["vmid"])) if found else None

    @property
    def guests_here(self) -> list[Guest]:
        """Those of the node in the path, or all where it has none."""
        return [guest for guest in self.inventory.guests if self.node in (None, guest.node)]

    def label(self, vmid: int) -> str:
        guest = self.inventory.by_id.get(vmid)
        return guest.label if guest else f"guest {vmid}"

    async def config(self, guest: Guest) -> GuestConfig:
        """As it is in effect, without pending changes."""
        if guest.node in self.inventory.down_nodes:
            raise node_offline(guest.node)
        path = guest.path("config")
        return checked_config(await self.seen.read(path, Json, {"current": 1}), path)


def of_guests(harm: Harm, what: str, guests: Iterable[Guest]) -> list[Loss]:
    """`what` has {} where the guests go. Without guests there is no loss."""
    labels = [guest.label for guest in sorted(guests, key=lambda guest: guest.vmid)]
    if not labels:
        return []
    short = labels[0] if len(labels) == 1 else count(len(labels), "guest")
    return [Loss(harm, what.replace("{}", ", ".join(labels)), what.replace("{}", short))]


def by_owner(request: Request, volumes: Iterable[tuple[int | None, str]]) -> str:
    """Volume IDs, each with its owner's ID, as one list."""
    owned: defaultdict[int, list[str]] = defaultdict(list)
    for vmid, volid in volumes:
        owned[vmid or 0].append(volid)
    return "; ".join(
        f"of {request.label(vmid) if vmid else 'no guest'} {', '.join(sorted(volids))}"
        for vmid, volids in sorted(owned.items())
    )


async def of_matching_guests(
    request: Request, harm: Harm, what: str, guests: Sequence[Guest], matches: Callable[[GuestConfig], bool]
) -> list[Loss]:
    """The same for those whose config matches, with a word on those that could not be checked."""

    async def check(guest: Guest) -> bool | None:
        try:
            return matches(await request.config(guest))
        except StewardError:
            return None

    answers = list(zip(guests, await asyncio.gather(*map(check, guests)), strict=True))
    unread = [guest for guest, answer in answers if answer is None]
    return [
        *of_guests(harm, what, (guest for guest, answer in answers if answer)),
        *of_guests(harm, "may also affect {}, whose config could not be read", unread),
        *await of_hidden_guests(request, harm),
    ]


async def of_hidden_guests(request: Request, harm: Harm) -> list[Loss]:
    if await request.cluster.warnings.attempt("the ACLs", no_guest_is_hidden(request.cluster.api)):
        return []
    return [Loss(harm, "may also affect guests that this token cannot see, which could not be named")]
