"""The `pve-steward` command. Without a subcommand it serves MCP over stdio."""

import importlib
import pkgutil
from typing import Any

import click

from pve_steward import __version__
from pve_steward.cli import commands
from pve_steward.cli.streams import make_all_text_printable
from pve_steward.errors import StewardError, did_you_mean


class Commands(click.Group):
    """Each module of `commands` has a `command` of its own name."""

    def main(self, *args: Any, **options: Any) -> Any:
        make_all_text_printable()
        # On Windows, click would replace a selector such as `web*` by the names of files.
        options["windows_expand_args"] = False
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            hint = " Tools are run with `pve-steward call TOOL`." if "_" in args[0] else did_you_mean(args[0], names)
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # `--demo` goes with any command, before it or after.
        rest = [word for word in args if word != "--demo"]
        return super().parse_args(ctx, ["--demo", *rest] if rest != args else args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StewardError as error:
            from pve_steward.cli.terminal import print_error

            print_error(error.as_dict())
            ctx.exit(1)


@click.group(cls=Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--demo", is_flag=True, help="Use a simulated cluster with full access. No credentials are read.")
@click.version_option(__version__, prog_name="pve-steward")
@click.pass_context
def main(context: click.Context, demo: bool) -> None:
    """Lets an assistant run Proxmox VE. Without a command, serves MCP over stdio."""
    if context.invoked_subcommand is None:
        from pve_steward.cli.startup import run_stdio

        run_stdio(demo)
