"""What `doctor` found, and how it is printed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import click

from pve_steward.errors import StewardError
from pve_steward.units import one_line

COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "FAIL"]
    layer: str
    text: str
    cure: Sequence[str] = ()


def failure(layer: str, error: StewardError) -> Finding:
    return Finding("FAIL", layer, error.message, [error.next])


def has_failed(findings: Iterable[Finding]) -> bool:
    return any(finding.level == "FAIL" for finding in findings)


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        level = click.style(finding.level.ljust(4), fg=COLOURS[finding.level])
        click.echo(f"{level}  {finding.layer:<11}  {one_line(finding.text)}")
        for line in finding.cure:
            click.echo(f"{'':19}{one_line(line)}")
