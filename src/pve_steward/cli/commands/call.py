"""`pve-steward call TOOL SUBJECT --argument value`."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from pve_steward.cli.startup import is_demo, program_name
from pve_steward.cli.streams import is_terminal

if TYPE_CHECKING:
    from pve_steward.toolkit.toolbox import Toolbox

NOT_APPLIED = 3


def _toolbox(context: click.Context) -> "Toolbox":
    from pve_steward.server.assembly import open_toolbox

    if "toolbox" not in context.meta:
        context.meta["toolbox"] = open_toolbox(demo=is_demo())
    toolbox: Toolbox = context.meta["toolbox"]
    return toolbox


class Tools(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_toolbox(ctx).catalogue)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        from pve_steward.cli.tool_command import ToolCommand
        from pve_steward.errors import not_found

        toolbox = _toolbox(ctx)
        tool = toolbox.catalogue.get(name.replace("-", "_"))
        if tool is None:
            raise not_found("tool", name, toolbox.catalogue, f"`{program_name()} call --help` lists them.")
        return ToolCommand(tool, tuple(toolbox.settings.targets), partial(_run, toolbox, tool.name))


def _run(
    toolbox: "Toolbox", name: str, /, as_json: bool, as_csv: bool = False, yes: bool = False, **given: Any
) -> None:
    from pve_steward.cli.calling import call_tool
    from pve_steward.cli.exporting import json_text
    from pve_steward.cli.hints import Hints
    from pve_steward.cli.terminal import print_result
    from pve_steward.toolkit.results import with_row_objects

    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    arguments = {key: _unpacked(value) for key, value in given.items() if value not in (None, ())}
    if given.get("fields"):
        arguments["fields"] = ",".join(given["fields"]).replace(" ", "").split(",")
    result = call_tool(toolbox, name, arguments, yes=yes)
    is_unapplied = toolbox.catalogue[name].is_change and result.get("status") in ("needs_confirmation", "declined")
    if is_unapplied and not as_json:
        # A plan whose prompt went unanswered in a host is the operator's too.
        is_operators = toolbox.settings.approval == "operator" or yes or is_terminal(sys.stdin)
        result["next"] = _next_for_a_person(result, is_operators)
    if as_json:
        click.echo(json_text(with_row_objects(result)))
    else:
        show = _print_csv if as_csv else print_result
        show(Hints(toolbox, arguments).in_result(result))
    if "error" in result:
        sys.exit(1)
    sys.exit(NOT_APPLIED if is_unapplied else 0)


def _print_csv(result: dict[str, Any]) -> None:
    from pve_steward.cli.exporting import as_table, csv_text
    from pve_steward.cli.terminal import print_problems

    if "error" not in result:
        click.echo(csv_text(*as_table({name: part for name, part in result.items() if name != "warnings"})), nl=False)
    print_problems(result)


def _unpacked(value: Any) -> Any:
    """A list option given once may hold the whole list as JSON."""
    if not isinstance(value, tuple):
        return value
    return value[0] if len(value) == 1 else list(value)


def _next_for_a_person(result: dict[str, Any], is_operators: bool) -> str:
    """The gate's own words are for an assistant."""
    if result["status"] == "declined":
        return "Nothing was sent."
    if not is_operators:
        return "Nothing was sent. Run this at a terminal, or add --yes."
    program, plan_id = program_name(), result["plan_id"]
    return f"Nothing was sent. Run `{program} approve {plan_id}`, then `{program} call apply_plan --plan-id {plan_id}`."


@click.group("call", cls=Tools)
def command() -> None:
    """Call any tool. At a terminal it asks before a change, unless --yes.

    Exits with 0 on success, 1 on an error, 2 on a wrong option, and 3 if a change was not approved.
    """
