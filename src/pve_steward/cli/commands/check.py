"""`pve-steward check`: health, with the exit status of a monitoring plugin."""

import sys
from collections import Counter
from typing import Any

import click

from pve_steward.cli.startup import is_demo

Json = dict[str, Any]

EXIT_STATUS = {"critical": 2, "warning": 1, "unknown": 3, "ok": 0}
"""The worst first."""
COLOURS = {"critical": "red", "warning": "yellow", "unknown": "magenta", "ok": "green", "info": "cyan"}


class Plugin(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # Click's own 2 would read as critical.
            error.show()
            ctx.exit(EXIT_STATUS["unknown"])


@click.command("check", cls=Plugin)
@click.option("--target", help="One cluster; default all.")
@click.option("--guest", help="Diagnose this guest, by ID or name.")
@click.option("--include", multiple=True, metavar="[guests|security]", help="Add a slower pass.")
@click.option("--code", help="List each case of this finding.")
@click.option("--quiet", "-q", is_flag=True, help="Print nothing when all is well, for cron.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with rows as objects.")
def command(quiet: bool, as_json: bool, **given: Any) -> None:
    """Check health. Exits with 0 (ok), 1 (warning), 2 (critical) or 3 (unknown)."""
    from pve_steward.cli.calling import call_tool
    from pve_steward.cli.exporting import json_text
    from pve_steward.cli.hints import Hints
    from pve_steward.server.assembly import open_toolbox
    from pve_steward.toolkit.results import with_row_objects

    toolbox = open_toolbox(demo=is_demo())
    targets = list(toolbox.settings.targets)
    given["include"] = " ".join(given["include"]).replace(",", " ").split()
    arguments = {name: value for name, value in given.items() if value}
    answer = call_tool(toolbox, "check_health", arguments)
    result = with_row_objects(answer if as_json else Hints(toolbox, arguments).in_result(answer))
    reports = result.get("clusters", {} if "error" in result else {"": result})
    if "clusters" in result and "guest" not in arguments:
        reports = {name: reports.get(name, {"verdict": "unknown"}) for name in targets}
    verdicts = [report["verdict"] for report in reports.values()] or ["unknown"]
    verdict = next(each for each in EXIT_STATUS if each in verdicts)
    if not (quiet and verdict == "ok"):
        click.echo(json_text(result | {"verdict": verdict}) if as_json else _text(verdict, result, reports))
    sys.exit(EXIT_STATUS[verdict])


def _text(verdict: str, result: Json, reports: dict[str, Json]) -> str:
    """Monitoring systems show the first line alone, and read standard output alone."""
    from pve_steward.units import one_line

    if error := result.get("error"):
        return f"{_coloured(verdict)}: {one_line(error['message'])}\n{one_line(error['next'])}"
    lines = []
    if "" not in reports:
        each = ", ".join(f"{name} {report['verdict']}" for name, report in reports.items())
        lines.append(f"{_coloured(verdict)}: {each}")
    for name, report in reports.items():
        lines += ["", f"[{name}] {_headline(report)}"] if name else [_headline(report)]
        for row in report.get("findings", []):
            lines.append(f"{_coloured(row['severity'], 9)} {row['code']}: {row['evidence']}")
            lines.append(click.style(f"{'':9} next: {row['next']}", dim=True))
        lines += [f"unchecked {sentence}" for sentence in report.get("unchecked", [])]
        lines += [f"not visible {sentence}" for sentence in report.get("not_visible", [])]
    return "\n".join([*lines, *(f"note: {one_line(warning)}" for warning in result.get("warnings", []))])


def _headline(report: Json) -> str:
    counts = Counter(row["severity"] for row in report.get("findings", []))
    counts.update(unchecked=len(report.get("unchecked", [])), ignored=report.get("ignored", 0))
    parts = [report.get("state"), *(f"{number} {what}" for what, number in counts.items() if number)]
    nothing = "no findings" if report["verdict"] == "ok" else "no answer"
    return f"{_coloured(report['verdict'])}: {', '.join(filter(None, parts)) or nothing}"


def _coloured(word: str, width: int = 0) -> str:
    return click.style(word.upper().ljust(width), fg=COLOURS[word], bold=True)
