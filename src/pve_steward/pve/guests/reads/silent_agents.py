"""Which guest agents were silent lately. Asking one holds a worker of its node for three seconds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pve_steward.errors import StewardError
from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.reader import Reader

MIN_SECONDS = 30
MAX_SECONDS = 300


class _Silence(NamedTuple):
    until: float
    uptime: float
    message: str


_SILENCES: WeakKeyDictionary[object, dict[int, _Silence]] = WeakKeyDictionary()


@contextmanager
def asking_agent(api: Reader, guest: Guest, *, among_many: bool = False) -> Iterator[None]:
    """Around a request to the agent. A question about this one VM always reaches it."""
    silences, uptime = _SILENCES.setdefault(api.origin, {}), guest.uptime or 0
    known = silences.get(guest.vmid)
    if among_many and known and time.monotonic() < known.until and uptime >= known.uptime:
        raise StewardError("agent_unavailable", f"{known.message} (a moment ago)", "get_guest asks one of them again.")
    try:
        yield
    except StewardError as error:
        if error.code == "agent_unavailable" and "not running" in error.message:
            # The agent of a VM that has just started may yet come up.
            seconds = min(max(uptime, MIN_SECONDS), MAX_SECONDS)
            silences[guest.vmid] = _Silence(time.monotonic() + seconds, uptime, error.message)
        raise
    silences.pop(guest.vmid, None)


def forget_silence(api: Reader, vmid: int) -> None:
    _SILENCES.get(api.origin, {}).pop(vmid, None)
