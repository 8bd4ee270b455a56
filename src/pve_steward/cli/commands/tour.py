"""`pve-steward tour`."""

import click


@click.command("tour")
def command() -> None:
    """Show a real MCP conversation with the demo cluster. It never touches a real one."""
    from pve_steward.cli.startup import quick_imports

    with quick_imports():
        import asyncio

        from pve_steward.cli.tour import run_tour

    asyncio.run(run_tour())
