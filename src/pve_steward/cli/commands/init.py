"""`pve-steward init`."""

from pathlib import Path
from typing import Any

import click

from pve_steward.cli.onboarding.hosts import HOSTS
from pve_steward.cli.startup import is_demo


@click.command("init")
@click.option("--url", "urls", multiple=True, help="A node's address. Repeat it for nodes that can take over.")
@click.option("--fingerprint", "fingerprints", multiple=True, help="SHA-256 fingerprint of a node's certificate.")
@click.option(
    "--ca-file",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="A copy of /etc/pve/pve-root-ca.pem, in place of fingerprints.",
)
@click.option(
    "--access",
    type=click.Choice(["read", "operate", "full"], case_sensitive=False),
    help="What the assistant may do.  [default: read]",
)
@click.option("--token-id", help="As user@realm!name.  [default: steward@pve!mcp]")
@click.option(
    "--token-secret-file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="Holds the secret; - is standard input. Else PROXMOX_TOKEN_SECRET is read, or you are asked.",
)
@click.option("--name", default="pve", show_default=True, help="What to call this cluster.")
@click.option("--host", type=click.Choice(list(HOSTS), case_sensitive=False), help="Whose snippet to print.")
@click.option("--server-url", help="Where `serve --http` runs, for a snippet that connects to it.")
@click.option("--pve-version", type=click.Choice([8, 9]), help="Of Proxmox VE.  [default: the node's]")
@click.option("--add", is_flag=True, help="Add this cluster to those that you have, and keep all else in the file.")
@click.option("--force", is_flag=True, help="Replace an existing config file.")
@click.option("--print", "only", type=click.Choice(["recipe", "snippet"]), help="Only print this, and write nothing.")
def command(only: str | None, **given: Any) -> None:
    """Set up a cluster: certificate, token, config file and your MCP host.

    At a terminal it asks for what the options leave out.
    """
    from pve_steward.cli.onboarding.interview import Interview

    if given["add"] and given["force"]:
        raise click.UsageError("--add keeps the file and --force replaces it, so pass only one.")
    if given["server_url"] and not (only == "snippet" or is_demo()):
        raise click.UsageError("--server-url needs --print snippet.")
    interview = Interview(**given)
    if only == "recipe":
        interview.print_recipe(interview.choose_access(), interview.choose_version())
    elif only == "snippet" or is_demo():
        interview.print_snippet(demo=is_demo())
    else:
        interview.run()
