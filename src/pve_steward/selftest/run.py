"""One self-test of one target: it calls tools as a client does, and gives each check a verdict."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from pve_steward.errors import StewardError
from pve_steward.gate.callers import Session, local_caller
from pve_steward.toolkit.results import with_row_objects
from pve_steward.toolkit.toolbox import Json, Toolbox

log = logging.getLogger(__name__)

CLIENT = "selftest"
Verdict = Literal["ok", "FAIL", "skip", "note"]


class Line(NamedTuple):
    verdict: Verdict
    name: str
    text: str
    seconds: float | None = None
    cure: tuple[str, ...] = ()


class Skip(Exception):
    """The cluster, the token or the config cannot do this. The text says why."""


class Wrong(Exception):
    """An answer or an end state is not what the raw requests show."""


class Run:
    def __init__(self, toolbox: Toolbox, target: str, show: Callable[[Line], None]) -> None:
        self.toolbox = toolbox
        self.target = target
        self.show = show
        # The person agrees once, to all changes. The gate still judges and records each of them.
        self.session = Session(local_caller(), CLIENT, command_line=True, assume_yes=True)
        self._offer = toolbox.offer(self.session.caller)

    def view(self) -> Any:
        """A new one, whose `api` takes no answer from the cache."""
        return self.toolbox.targets.view(self.target, self.session.caller)

    def need_tools(self, *names: str) -> None:
        for name in names:
            if name not in self._offer.usable:
                raise Skip(f"the setting `tools` leaves out {name}")

    async def call(self, tool: str, /, **arguments: Any) -> Json:
        """The result, with rows as objects. An error is raised."""
        self.need_tools(tool)
        if len(self._offer.targets) > 1 and self.toolbox.catalogue[tool].is_per_target:
            arguments["target"] = self.target
        given = {name: value for name, value in arguments.items() if value is not None}
        answer = await self.toolbox.call(tool, given, self.session, bounded=False)
        if "error" in answer:
            raise StewardError(**answer["error"])
        result = with_row_objects(answer)
        return result if isinstance(result, dict) else {"rows": result}

    async def change(self, tool: str, /, **arguments: Any) -> Json:
        answer = await self.call(tool, **arguments)
        if answer["status"] != "done":
            raise Wrong(f"{tool} answered {answer['status']}: {answer['summary']}")
        return answer

    async def check(self, name: str, work: Awaitable[str], is_excused: Callable[[StewardError], bool]) -> bool:
        """Shows the line of one check, and says whether it passed. `work` returns what it saw."""
        started = time.monotonic()
        try:
            line = Line("ok", name, await work)
        except Skip as reason:
            line = Line("skip", name, str(reason))
        except Wrong as difference:
            line = Line("FAIL", name, str(difference))
        except StewardError as error:
            verdict: Verdict = "skip" if is_excused(error) else "FAIL"
            line = Line(verdict, name, f"{error.code}: {error.message}", cure=(error.next,))
        except Exception as error:
            # An answer of an unforeseen shape fails its own check, and the others still run.
            log.debug("The check %s broke", name, exc_info=True)
            line = Line("FAIL", name, f"an answer has an unforeseen shape: {error!r}")
        self.show(line._replace(seconds=time.monotonic() - started))
        return line.verdict == "ok"


@dataclass(frozen=True)
class Choices:
    """Where the user wants the throwaway guests."""

    node: str | None = None
    storage: str | None = None


class Changes(Protocol):
    """The changes that a self-test is ready to make."""

    def describe(self) -> list[str]: ...

    async def make(self) -> None: ...

    async def clean_up(self) -> None:
        """Removes what `make` has made, however far it got."""


class Disguise(Protocol):
    """Replaces what identifies a site. It is shown every exchange before it cleans the first."""

    def learn(self, path: str, params: Json, answer: Any) -> None: ...

    def exchange(self, path: str, params: Json, answer: Any) -> Mapping[str, Any]: ...

    def text(self, text: str) -> str: ...


class Suite(NamedTuple):
    """What a kind of target brings."""

    read: Callable[[Run], Awaitable[bool]]
    """Runs the read checks, and says whether the target could be reached."""
    prepare_changes: Callable[[Run, Choices], Awaitable[Changes | None]]
    """Only reads. It shows the reason if nothing can be made."""
    disguise: Callable[[], Disguise]
