"""One tool call from the command line: its question, its progress, and Ctrl-C."""

import asyncio
import signal
import sys
from typing import TYPE_CHECKING

import click

from pve_steward.cli.startup import program_name
from pve_steward.cli.streams import is_terminal
from pve_steward.errors import not_found
from pve_steward.gate.callers import Answer, Question, Session, local_caller
from pve_steward.toolkit.toolbox import Json, Toolbox
from pve_steward.units import one_line

if TYPE_CHECKING:
    from rich.live import Live

CLIENT = "command line"
INTERRUPTED = 130


def call_tool(toolbox: Toolbox, name: str, arguments: Json, *, yes: bool = False) -> Json:
    targets = list(toolbox.settings.targets)
    if len(targets) == 1 and "target" in arguments:
        # Tools take `target` only where there are several, but a timer may name the only one.
        arguments = dict(arguments)
        if (target := arguments.pop("target")) not in targets:
            return {"error": not_found("target", target, targets, f"Use {targets[0]}.").as_dict()}
    ask = _ask if is_terminal(sys.stdin) else None
    line = _ProgressLine()
    progress = line.show if is_terminal(sys.stderr) else None
    session = Session(local_caller(), CLIENT, ask, progress, command_line=True, assume_yes=yes)
    try:
        return asyncio.run(_call(toolbox, name, arguments, session, line))
    except KeyboardInterrupt:
        if toolbox.catalogue[name].is_change:
            click.echo(f"`{program_name()} call list_jobs` shows how far the job got.", err=True)
        sys.exit(INTERRUPTED)


async def _call(toolbox: Toolbox, name: str, arguments: Json, session: Session, line: "_ProgressLine") -> Json:
    drain_seconds: float | None = 0
    try:
        return await toolbox.call_with_news(name, arguments, session, bounded=False)
    except asyncio.CancelledError:
        line.wipe()
        if toolbox.catalogue[name].is_change:
            drain_seconds = None
            click.echo("\nNo further step is sent. Waiting for those begun; Ctrl-C leaves them to Proxmox.", err=True)
        raise
    finally:
        line.wipe()
        await toolbox.close(drain_seconds)


async def _ask(question: Question) -> Answer:
    click.echo(question.text, err=True)
    return "yes" if confirm("Apply it?") else "no"


def confirm(question: str) -> bool:
    """Asks from within the event loop. Ctrl-C means no."""
    # asyncio's handler only cancels the task, which a blocked prompt would never notice.
    of_asyncio = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        return False
    finally:
        signal.signal(signal.SIGINT, of_asyncio)


class _ProgressLine:
    """One line that is rewritten while the job runs, and wiped at its end."""

    def __init__(self) -> None:
        self._live: Live | None = None

    async def show(self, done: float, total: int, message: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            # It starts only now, so that it never draws over the question.
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(Text(one_line(message), style="dim"), refresh=True)

    def wipe(self) -> None:
        if self._live:
            self._live.stop()
