"""A tool as a command: an option for each argument, and its subject by position."""

from collections.abc import Callable
from typing import Any

import click

from pve_steward.config.coercion import TRUTH
from pve_steward.toolkit.registry import Tool
from pve_steward.toolkit.schemas import input_schema

# A command shows every row, and stays until its job has ended.
SERVER_ONLY = ("cursor", "wait_seconds")
SUBJECTS = ("guest", "guests", "node", "storage")


class ToolCommand(click.Command):
    def __init__(self, tool: Tool, targets: tuple[str, ...], run: Callable[..., None]) -> None:
        schema = input_schema(tool, targets)
        hidden = SERVER_ONLY if tool.is_change else SERVER_ONLY[:1]
        self._arguments = {name: each for name, each in schema["properties"].items() if name not in hidden}
        self._required = [name for name in schema.get("required", ()) if name != "target"]
        self._by_position = self._required or [name for name in list(self._arguments)[:1] if name in SUBJECTS]
        params: list[click.Parameter] = [_option(name, each) for name, each in self._arguments.items()]
        if "target" not in self._arguments:
            # Also with broken settings, whose error is worth more than "no such option".
            params.append(click.Option(["--target"], hidden=True))
        params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, with rows as objects."))
        if tool.is_change:
            params.append(click.Option(["--yes", "-y"], is_flag=True, help="Apply the change without asking."))
        else:
            params.append(click.Option(["--csv", "as_csv"], is_flag=True, help="Print CSV, for a spreadsheet."))
        if self._by_position:
            params.append(click.Argument(["words"], nargs=-1, metavar=" ".join(map(self._usage, self._by_position))))
        super().__init__(tool.name, params=params, help=tool.description, callback=run)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, self._with_flags_closed(args))
        if not ctx.resilient_parsing:
            self._place(ctx, list(ctx.params.pop("words", ())))
        return rest

    def _with_flags_closed(self, args: list[str]) -> list[str]:
        """A flag may have a value, but in `--dry-run web` the next word is none."""
        flags = {
            word for name, each in self._arguments.items() if each["type"] == "boolean" for word in _spellings(name)
        }
        end = args.index("--") if "--" in args else len(args)
        closed = list(args)
        for at in range(end - 1):
            if args[at] in flags and args[at + 1].lower() not in TRUTH:
                closed[at] += "=true"
        return closed

    def _place(self, ctx: click.Context, words: list[str]) -> None:
        """The words fill what no option gave, in order. A list takes those that the others leave."""
        open_names = [name for name in self._by_position if ctx.params[name] in (None, ())]
        for filled, name in enumerate(open_names, 1):
            if not words and name in self._required:
                ctx.fail(f"Missing {name.upper()}. Give it by position or as {_spellings(name)[0]}.")
            taken = max(len(words) - (len(open_names) - filled), 1) if self._is_list(name) else 1
            ctx.params[name], words = tuple(words[:taken]), words[taken:]
        if words:
            ctx.fail("Too many arguments. Quote a value that has spaces, and join a list with commas.")

    def _is_list(self, name: str) -> bool:
        return bool(self._arguments[name]["type"] == "array")

    def _usage(self, name: str) -> str:
        word = name.upper() if name in self._required else f"[{name.upper()}]"
        return f"{word}..." if self._is_list(name) else word


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))


def _option(name: str, schema: dict[str, Any]) -> click.Option:
    """Values stay text; the toolbox converts and checks them as it does for every caller."""
    choices = schema.get("enum") or schema.get("items", {}).get("enum")
    description = "Most rows to show; default all" if name == "limit" else schema["description"]
    text = description + (f": {', '.join(choices)}" if choices else "")
    declared = [*_spellings(name), name]
    if schema["type"] == "boolean":
        return click.Option(declared, is_flag=False, flag_value="true", metavar="[BOOL]", help=text)
    return click.Option(declared, multiple=schema["type"] == "array", metavar=schema["type"].upper(), help=text)
