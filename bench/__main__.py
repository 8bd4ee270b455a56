"""`python -m bench`: progress goes to standard error, and Markdown to standard output."""

import asyncio
import os
import platform
import time
from pathlib import Path

import click

from . import servers
from .cluster import LATENCY, SIZES
from .install import PEERS_FILE, NotInstalled
from .jobs import JOBS
from .options import Options
from .players import PEERS
from .report import Report
from .sections import SECTIONS


@click.command()
@click.option("--section", "sections", multiple=True, type=click.Choice(list(SECTIONS)), help="Default: all.")
@click.option("--peer", "peers", multiple=True, type=click.Choice([*PEERS, "none"]), help="Default: all.")
@click.option("--size", "sizes", multiple=True, type=click.Choice(list(SIZES)), help="Default: both.")
@click.option("--job", "jobs", multiple=True, type=click.Choice([job.name for job in JOBS]), help="Default: all.")
@click.option(
    "--transcripts", type=click.Path(file_okay=False, path_type=Path), help="Write every job's calls to this folder."
)
def main(
    sections: tuple[str, ...],
    peers: tuple[str, ...],
    sizes: tuple[str, ...],
    jobs: tuple[str, ...],
    transcripts: Path | None,
) -> None:
    """Measure pve-steward and its peers against the simulator. Each option but the last may be repeated."""
    report, installed = Report(), []
    for name in [name for name in peers or PEERS if name != "none"]:
        if not PEERS_FILE.exists():
            raise click.ClickException(f"{PEERS_FILE} is missing. Without it, use --peer none.")
        try:
            installed.append(servers.peer(name))
        except NotInstalled as reason:
            report.parts.append(f"{name} is not installed: {reason}")
    options = Options(installed, list(sizes or SIZES), [job for job in JOBS if job.name in jobs] or JOBS, transcripts)
    began = time.monotonic()
    for name in sections or SECTIONS:
        click.echo(f"[{time.monotonic() - began:3.0f} s] {name}", err=True)
        asyncio.run(SECTIONS[name](report, options))
    click.echo(
        f"Python {platform.python_version()} on {os.cpu_count()} cores ({platform.machine()}), "
        f"{LATENCY * 1000:.0f} ms a request, {time.monotonic() - began:.0f} s in all.\n\n{report}"
    )


if __name__ == "__main__":
    main()
