"""`pve-steward call TOOL --argument value`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from pve_steward.cli.startup import is_demo, program_name
from pve_steward.cli.streams import is_terminal

if TYPE_CHECKING:
    from pve_steward.toolkit.toolbox import Toolbox

NOT_APPLIED = 3
# A command shows every row, and stays until its job has ended.
SERVER_ONLY = ("cursor", "wait_seconds")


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
        from pve_steward.errors import not_found
        from pve_steward.toolkit.schemas import input_schema

        toolbox = _toolbox(ctx)
        tool = toolbox.catalogue.get(name.replace("-", "_"))
        if tool is None:
            raise not_found("tool", name, toolbox.catalogue, "`pve-steward call --help` lists them.")
        schema = input_schema(tool, tuple(toolbox.settings.targets))
        hidden = SERVER_ONLY if tool.is_change else SERVER_ONLY[:1]
        options: list[click.Parameter] = [
            _option(argument, each, argument in schema.get("required", ()))
            for argument, each in schema["properties"].items()
            if argument not in hidden
        ]
        if "target" not in schema["properties"]:
            # Also with broken settings, whose error is worth more than "no such option".
            options.append(click.Option(["--target"], hidden=True))
        options.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, with rows as objects."))
        if tool.is_change:
            options.append(click.Option(["--yes", "-y"], is_flag=True, help="Apply the change without asking."))
        return click.Command(
            tool.name, params=options, help=tool.description, callback=lambda **given: _run(toolbox, tool.name, **given)
        )


def _option(name: str, schema: dict[str, Any], required: bool) -> click.Option:
    """Values stay text; the toolbox converts and checks them as it does for every caller."""
    spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
    choices = schema.get("enum") or schema.get("items", {}).get("enum")
    description = "Most rows to show; default all" if name == "limit" else schema["description"]
    text = description + (f": {', '.join(choices)}" if choices else "")
    if schema["type"] == "boolean":
        return click.Option([*spellings, name], is_flag=False, flag_value="true", metavar="[BOOL]", help=text)
    is_list = schema["type"] == "array"
    return click.Option(
        [*spellings, name], multiple=is_list, required=required, metavar=schema["type"].upper(), help=text
    )


def _run(toolbox: "Toolbox", name: str, /, as_json: bool, yes: bool = False, **given: Any) -> None:
    from pve_steward.cli.calling import call_tool
    from pve_steward.cli.terminal import print_result
    from pve_steward.toolkit.results import with_row_objects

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
        click.echo(toolbox.render(with_row_objects(result)))
    else:
        print_result(result)
    if "error" in result:
        sys.exit(1)
    sys.exit(NOT_APPLIED if is_unapplied else 0)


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
