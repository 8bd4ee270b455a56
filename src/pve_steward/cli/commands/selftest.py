"""`pve-steward selftest`."""

import sys
from pathlib import Path

import click

from pve_steward.cli.startup import is_demo


@click.command("selftest")
@click.option("--changes", is_flag=True, help="Also make throwaway guests, change them, and remove them.")
@click.option("--yes", "-y", is_flag=True, help="Make the changes without asking.")
@click.option("--target", help="One cluster; default all.")
@click.option("--node", help="The node for the throwaway guests.")
@click.option("--storage", help="The storage for their disks.")
@click.option(
    "--record",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the exchanges, with secrets, names and addresses replaced.",
)
def command(
    changes: bool, yes: bool, target: str | None, node: str | None, storage: str | None, record: Path | None
) -> None:
    """Call the tools on your cluster, and check their answers against raw requests. Only reads, unless --changes.

    Exits with 0 if nothing failed, 1 if something did, 2 on a wrong option, 3 if the changes were not approved, and
    130 or 143 after Ctrl-C or SIGTERM.
    """
    import asyncio

    from pve_steward.cli.selftesting import Request, run_selftest
    from pve_steward.selftest.run import Choices
    from pve_steward.server.assembly import open_toolbox

    if not changes and (node or storage):
        raise click.UsageError("--node and --storage say where the throwaway guests go, so they need --changes.")
    request = Request(target, changes, yes, Choices(node, storage), record)
    sys.exit(asyncio.run(run_selftest(open_toolbox(demo=is_demo()), request)))
