"""A self-test at a terminal: its question, its lines and its exit status."""

import contextlib
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import click

from pve_steward.cli.calling import confirm
from pve_steward.cli.signals import StopSignals
from pve_steward.cli.streams import is_terminal
from pve_steward.errors import invalid, not_found, some
from pve_steward.pve.selftest.suite import SUITE as PVE_SUITE
from pve_steward.selftest.recording import Recording, open_private
from pve_steward.selftest.run import Changes, Choices, Line, Run, Verdict
from pve_steward.toolkit.toolbox import Toolbox
from pve_steward.units import one_line

SUITES = {"pve": PVE_SUITE}
COLOURS = {"ok": "green", "FAIL": "red", "skip": "yellow", "note": "cyan"}
FAILED, NOT_APPROVED = 1, 3


@dataclass(frozen=True)
class Request:
    target: str | None = None
    changes: bool = False
    yes: bool = False
    choices: Choices = field(default_factory=Choices)
    record: Path | None = None


async def run_selftest(toolbox: Toolbox, request: Request) -> int:
    """Returns the exit status."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(toolbox.close)
        targets = _chosen_targets(toolbox, request)
        if request.changes and not request.yes and not is_terminal(sys.stdin):
            _say("--changes asks first, and there is no terminal. Nothing was sent. Add --yes to agree.", err=True)
            return NOT_APPROVED
        file = stack.enter_context(open_private(request.record)) if request.record else None
        test = _Selftest(toolbox, request)
        for target in targets:
            if len(targets) > 1:
                _say(f"[{target}]")
            await test.run(target)
            if test.is_stopped:
                break
        if file:
            for recording in test.recordings:
                recording.save(file)
            _say(f"Saved the exchanges in {request.record}. Read it before you share it.")
        return test.conclude()


def _chosen_targets(toolbox: Toolbox, request: Request) -> list[str]:
    if toolbox.problem:
        raise toolbox.problem
    names = list(toolbox.settings.targets)
    if request.target and request.target not in names:
        raise not_found("target", request.target, names, f"Use one of {some(names)}.")
    if request.changes and not request.target and len(names) > 1:
        raise invalid("--changes works on one cluster.", f"Give --target, with one of {some(names)}.")
    return [request.target] if request.target else names


class _Selftest:
    def __init__(self, toolbox: Toolbox, request: Request) -> None:
        self._toolbox = toolbox
        self._request = request
        self._verdicts: Counter[Verdict] = Counter()
        self._was_declined = False
        self.recordings: list[Recording] = []
        self._signals = StopSignals()

    async def run(self, target: str) -> None:
        suite = SUITES[self._toolbox.settings.targets[target].kind]
        if self._request.record:
            self.recordings.append(Recording(suite.disguise(), self._toolbox.settings.secrets()))
            self._toolbox.targets.by_name[target].connection.listeners.append(self.recordings[-1].add_exchange)
        run = Run(self._toolbox, target, self._show)
        changes = None
        with self._signals.heeded():
            was_reached = await self._signals.run(suite.read(run))
            if was_reached and self._request.changes:
                changes = await self._signals.run(suite.prepare_changes(run, self._request.choices))
        if changes and not self.is_stopped and self._is_approved(changes):
            with self._signals.heeded():
                await self._change(changes)

    @property
    def is_stopped(self) -> bool:
        return bool(self._signals.received)

    def _is_approved(self, changes: Changes) -> bool:
        _say("\n".join(["", *map(one_line, changes.describe()), ""]))
        self._was_declined = not (self._request.yes or confirm("Go ahead?"))
        return not self._was_declined

    async def _change(self, changes: Changes) -> None:
        try:
            await self._signals.run(changes.make())
        finally:
            if self.is_stopped:
                _say("\nStopped. Removing what was made; another Ctrl-C leaves it there.", err=True)
            if not await self._signals.run_to_the_end(changes.clean_up()):
                self._show(Line("FAIL", "clean-up", "broken off; the next selftest names what is left"))

    def _show(self, line: Line) -> None:
        self._verdicts[line.verdict] += 1
        if self.recordings:
            self.recordings[-1].add_line(line)
        verdict = click.style(line.verdict.ljust(4), fg=COLOURS[line.verdict])
        seconds = "" if line.seconds is None else f"{line.seconds:.2f} s"
        _say(f"{verdict}  {line.name:<17}{seconds:>9}  {one_line(line.text)}")
        for cure in line.cure:
            _say(f"{'':34}{one_line(cure)}")

    def conclude(self) -> int:
        counts = self._verdicts
        ending = "; stopped early" if self.is_stopped else "; no change was made" if self._was_declined else ""
        _say(f"\n{counts['ok']} passed, {counts['FAIL']} failed, {counts['skip']} skipped{ending}.")
        if self.is_stopped:
            return 128 + self._signals.received[0]
        if counts["FAIL"]:
            return FAILED
        return NOT_APPROVED if self._was_declined else 0


def _say(text: str, *, err: bool = False) -> None:
    # A closed pipe or a lost terminal must not end the clean-up.
    with contextlib.suppress(OSError):
        click.echo(text, err=err)
