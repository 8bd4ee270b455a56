"""`pve-steward simulate`."""

import contextlib
import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from pve_steward.simulator import Simulator


@click.command("simulate")
@click.option("--size", default="demo", help="demo, healthy, small, large, or NODES,GUESTS,BACKUPS.  [default: demo]")
@click.option("--version", type=click.Choice([8, 9]), default=9, show_default=True, help="Of Proxmox VE.")
@click.option("--latency", type=click.FloatRange(0), default=0.0, help="Milliseconds added to each request.")
@click.option(
    "--task-seconds", type=click.FloatRange(0), default=0.2, show_default=True, help="Length of a plain task."
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On loopback.  [default: any free one]")
@click.option("--seed", type=int, default=1, show_default=True, help="For generated names and figures.")
@click.option(
    "--schema-file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="API schema to serve."
)
def command(
    size: str, version: int, latency: float, task_seconds: float, port: int, seed: int, schema_file: Path | None
) -> None:
    """Serve a simulated cluster over HTTPS, and print the variables that point at it."""
    import asyncio

    from pve_steward.simulator import presets

    options = {"task_seconds": task_seconds, "latency": latency / 1000}
    numbers = [int(part) for part in size.split(",") if part.strip().isdecimal()]
    if size in presets.PRESETS:
        simulator = presets.build(size, version, seed, **options)
    elif len(numbers) == 3 and numbers[0] >= 3 and numbers[1] >= 30:
        simulator = presets.sized(numbers[0], numbers[1], numbers[2], version, seed, **options)
    else:
        choices = ", ".join(presets.PRESETS)
        raise click.BadParameter(f"use {choices}, or three numbers from 3,30,0 up", param_hint="--size")
    simulator.schema_file = schema_file
    simulator.reuse_answers = True
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as directory:
        try:
            asyncio.run(_serve(simulator, port, Path(directory)))
        except OSError as error:
            raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}") from None


async def _serve(simulator: "Simulator", port: int, directory: Path) -> None:
    import asyncio

    from pve_steward.simulator import presets
    from pve_steward.simulator.https import serve

    async with serve(simulator, port=port, directory=directory) as served:
        click.echo(_assignment("PROXMOX_URL", served.url))
        click.echo(_assignment("PROXMOX_TOKEN_ID", presets.TOKEN_ID))
        click.echo(_assignment("PROXMOX_TOKEN_SECRET", presets.TOKEN_SECRET))
        click.echo(_assignment("PROXMOX_FINGERPRINT", served.fingerprint))
        click.echo(f"# or: {_assignment('PROXMOX_CA_FILE', str(served.ca_file))}")
        await asyncio.Event().wait()


def _assignment(name: str, value: str) -> str:
    """For PowerShell on Windows, and for sh elsewhere."""
    return f'$env:{name}="{value}"' if sys.platform == "win32" else f"export {name}={shlex.quote(value)}"
