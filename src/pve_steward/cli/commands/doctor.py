"""`pve-steward doctor`."""

import sys

import click

from pve_steward.cli.startup import is_demo


@click.command("doctor")
def command() -> None:
    """Test address, certificate, token, privileges and settings, and name the cure for each fault.

    Only reads. Exits with 1 if something failed, and with 0 if there are at most warnings.
    """
    import asyncio

    from pve_steward.cli.onboarding.diagnosis import diagnose
    from pve_steward.config.loading import config_path
    from pve_steward.server.assembly import open_toolbox

    demo = is_demo()
    config_file = config_path() if not demo and config_path().exists() else None
    sys.exit(0 if asyncio.run(diagnose(open_toolbox(demo=demo), config_file, over_network=not demo)) else 1)
