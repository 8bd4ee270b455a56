"""One tool call from the command line: its question, its progress, and Ctrl-C."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable

import click

from pve_steward.cli.streams import is_terminal
from pve_steward.errors import not_found
from pve_steward.gate.callers import Answer, Question, Session, local_caller
from pve_steward.toolkit.toolbox import Json, Toolbox
from pve_steward.units import one_line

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
    progress = _progress_printer() if is_terminal(sys.stderr) else None
    session = Session(local_caller(), CLIENT, ask, progress, command_line=True, assume_yes=yes)
    try:
        return asyncio.run(_call(toolbox, name, arguments, session))
    except KeyboardInterrupt:
        if toolbox.catalogue[name].is_change:
            click.echo("`pve-steward call list_jobs` lists the job, and get_job shows how far it got.", err=True)
        sys.exit(INTERRUPTED)


async def _call(toolbox: Toolbox, name: str, arguments: Json, session: Session) -> Json:
    drain_seconds: float | None = 0
    try:
        return await toolbox.call_with_news(name, arguments, session, bounded=False)
    except asyncio.CancelledError:
        if toolbox.catalogue[name].is_change:
            drain_seconds = None
            click.echo("\nNo further step is sent. Waiting for those begun; Ctrl-C leaves them to Proxmox.", err=True)
        raise
    finally:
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


def _progress_printer() -> Callable[[float, int, str], Awaitable[None]]:
    last = ""

    async def show(done: float, total: int, tally: str) -> None:
        nonlocal last
        if done < total and tally != last:
            click.secho(one_line(tally), dim=True, err=True)
        last = tally

    return show
