"""How many scripts run at once. Each has a process of its own, and no caller can take them all."""

from collections.abc import Iterator
from contextlib import contextmanager

from pve_steward.errors import StewardError

SCRIPTS_PER_CALLER = 4
SCRIPTS_IN_ALL = 12

_callers_of_running_scripts: list[str] = []


@contextmanager
def script_slot(caller: str) -> Iterator[None]:
    running = _callers_of_running_scripts
    if running.count(caller) >= SCRIPTS_PER_CALLER:
        message = f"{SCRIPTS_PER_CALLER} scripts of yours are running already."
        raise StewardError("busy", message, "Let one end.", "later")
    if len(running) >= SCRIPTS_IN_ALL:
        message = f"The server is running {SCRIPTS_IN_ALL} scripts already."
        raise StewardError("busy", message, "Try again shortly.", "later")
    running.append(caller)
    try:
        yield
    finally:
        running.remove(caller)
