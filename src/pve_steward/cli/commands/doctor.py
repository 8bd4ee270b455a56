"""`pve-steward doctor`."""

import os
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

    sys.exit(0 if asyncio.run(diagnose(os.environ, demo=is_demo())) else 1)
