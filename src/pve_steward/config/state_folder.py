"""Where the store lies when no setting says so. A host's server and the user's terminal must find the same one."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import platformdirs

NAME = "pve-steward"
SIGNS_OF_A_STORE = ("steward.db", "lost-heads")


def default_state_folder() -> Path:
    return next(iter(folders_with_a_store()), folder_for_a_new_store())


def folder_for_a_new_store() -> Path:
    if sys.platform == "win32":
        # Not in AppData, since Windows gives each packaged app a private copy of what it writes there.
        return _windows_profile() / f".{NAME}"
    return platformdirs.user_state_path(NAME)


def folders_with_a_store() -> list[Path]:
    """The one to use comes first."""
    folders = dict.fromkeys([folder_for_a_new_store(), *_other_places()])
    found = [folder for folder in folders if _has_a_store(folder)]
    # A command that only looked in the wrong place has left an empty store there.
    return sorted(found, key=_is_empty) if len(found) > 1 else found


def _other_places() -> list[Path]:
    if sys.platform == "win32":
        # Earlier versions wrote to AppData. A packaged host's copy holds its jobs, so that comes first.
        packages = platformdirs.user_data_path() / "Packages"
        return [*sorted(packages.glob(f"*/LocalCache/Local/{NAME}/{NAME}")), platformdirs.user_state_path(NAME)]
    # Hosts do not pass XDG_STATE_HOME on, so their servers write here whatever the terminal's says.
    base = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    try:
        return [Path(base).expanduser() / NAME]
    except RuntimeError:
        return []  # A container may run under a number that has no home.


def _has_a_store(folder: Path) -> bool:
    try:
        return any((folder / name).exists() for name in SIGNS_OF_A_STORE)
    except OSError:
        return False


def _is_empty(folder: Path) -> bool:
    """One that is damaged or lost is not, so that it is reported and not passed over."""
    try:
        with closing(sqlite3.connect(f"{(folder / 'steward.db').absolute().as_uri()}?mode=rw", uri=True)) as db:
            return not (folder / "lost-heads").exists() and not db.execute("SELECT 1 FROM audit LIMIT 1").fetchone()
    except sqlite3.Error:
        return False


def _windows_profile() -> Path:
    try:
        return Path.home()
    except RuntimeError:
        # The host has not passed USERPROFILE on, but Windows itself still names AppData\Local.
        return platformdirs.user_data_path().parents[1]
