"""The `state_dir` that `init` writes."""

import os
import sys
from pathlib import Path

import click

from pve_steward.config.loading import chosen_state_dir, environment_overrides
from pve_steward.config.state_folder import default_state_folder, folder_for_a_new_store, folders_with_a_store
from pve_steward.errors import StewardError


def choose_state_folder() -> Path:
    """An absolute path that leads to the store in use, if there is one."""
    try:
        chosen = chosen_state_dir()
    except StewardError:
        # The config file is still to be written, or is broken and about to be replaced.
        chosen = environment_overrides(os.environ).get("state_dir", "")
    if chosen:
        return Path(chosen).absolute()
    found = default_state_folder()
    for other in folders_with_a_store()[1:]:
        click.echo(f"\nAnother store lies in {other}. To use it in place of {found}, change `state_dir`.")
    return _moved_out_of_app_data(found) if sys.platform == "win32" else found


def _moved_out_of_app_data(found: Path) -> Path:
    wanted = folder_for_a_new_store()
    if found == wanted:
        return found
    try:
        # Windows refuses this while a server has the store open.
        found.rename(wanted)
    except OSError as error:
        click.echo(f"\nThe store stays in {found}, since it cannot be moved to {wanted}: {error.strerror}.")
        click.echo("Quit your MCP hosts, move it there, and change `state_dir`.")
        return found
    click.echo(f"\nMoved the store from {found} to {wanted}, where every app sees the same files.")
    return wanted
