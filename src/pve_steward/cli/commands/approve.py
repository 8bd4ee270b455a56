"""`pve-steward approve [PLAN_ID]...`."""

import sys
from typing import TYPE_CHECKING

import click

from pve_steward.cli.startup import is_demo, open_store
from pve_steward.cli.streams import is_terminal

if TYPE_CHECKING:
    from pve_steward.gate.records import PlanRecord
    from pve_steward.toolkit.toolbox import Toolbox


@click.command("approve")
@click.argument("plan_ids", metavar="[PLAN_ID]...", nargs=-1)
def command(plan_ids: tuple[str, ...]) -> None:
    """List the plans that wait for approval, or show each of these and ask. Needs a terminal."""
    from pve_steward.errors import StewardError
    from pve_steward.units import one_line

    toolbox = open_store(demo=is_demo())
    if not plan_ids:
        _list(toolbox.gate.waiting_plans())
    distinct, has_failed = dict.fromkeys(plan_id.strip() for plan_id in plan_ids), False
    for plan_id in distinct:
        try:
            _decide(toolbox, plan_id)
        except StewardError as error:
            if len(distinct) == 1 or error.code == "needs_terminal":
                raise
            click.secho(one_line(f"{plan_id}: {error.message} {error.next}"), fg="red", err=True)
            has_failed = True
    if has_failed:
        sys.exit(1)


def _decide(toolbox: "Toolbox", plan_id: str) -> None:
    from pve_steward.errors import StewardError, not_found
    from pve_steward.gate.callers import local_caller

    record = toolbox.records.plan(plan_id)
    if record is None and (demo := open_store(demo=True)).store.exists():
        # A demo plan's hint names this command too.
        record = demo.records.plan(plan_id)
        toolbox = demo if record else toolbox
    if record is None:
        next = "Use the server's own PVE_STEWARD_STATE_DIR and OS user."
        raise not_found(f"plan in {toolbox.store.path} with the ID", plan_id, [], next)
    toolbox.gate.check_can_run(record)
    if not is_terminal(sys.stdin):
        raise StewardError(
            "needs_terminal", "Only a person at a terminal can approve a plan.", "Run this yourself.", "no"
        )
    _show(record)
    approve = click.confirm("Approve it? No declines it for good")
    toolbox.gate.decide(record.id, local_caller(), "terminal", approve=approve, at_terminal=True)
    click.echo("Approved. It runs when its caller calls apply_plan." if approve else "Declined.")


def _list(plans: "list[PlanRecord]") -> None:
    from pve_steward.cli.terminal import table_lines
    from pve_steward.gate.showing import phrase_of
    from pve_steward.units import utc

    rows = [[p.id, p.target, p.caller, p.reviewed.risk, utc(p.expires), phrase_of(p.reviewed)] for p in plans]
    columns = ["plan", "target", "caller", "risk", "expires", "summary"]
    click.echo("\n".join(table_lines(columns, rows)) if rows else "No plan is waiting.")


def _show(record: "PlanRecord") -> None:
    """Every step with its exact request: a summary is the tool's word, the request is what will be sent."""
    from pve_steward.cli.terminal import cell
    from pve_steward.gate.showing import UNGROUPED_STEPS, step_lines, step_texts

    plan = record.reviewed.plan
    click.echo(cell(f"{record.caller} asks through {record.client}, on {record.target} ({record.address}):"))
    for step, text in zip(plan.steps, step_texts(record.reviewed), strict=True):
        click.echo(f"- {cell(text)}")
        click.secho(f"    {step.method} {cell(step.path)} {cell(step.params)}", dim=True)
    if len(plan.steps) > UNGROUPED_STEPS:
        # The first steps have scrolled out of sight.
        click.secho("In short, the worst first:", bold=True)
        for line in step_lines(record.reviewed):
            click.echo(f"- {cell(line)}")
    for warning in plan.warnings:
        click.secho(f"Note: {cell(warning)}", fg="yellow")
    click.secho(f"{record.reviewed.risk}: {cell(plan.summary)}", bold=True)
