"""What shows that a volume is there, or gone."""

from typing import Any

from pve_steward.gate.plan import Fact
from pve_steward.pve.inventory.reads import Storage


def listed_fact(says: str, storage: Storage, volid: str, only: dict[str, Any], *, absent: bool = False) -> Fact:
    """That a volume is, or is not, in its storage's listing, which spells a name's bytes as Latin-1."""
    row = {"volid": volid.encode().decode("latin-1")}
    return Fact(says, storage.path("content"), params=only, row=row, absent=absent)
