"""Paths as people type them, and why one cannot be reached."""

import os
import re
from pathlib import Path

from pve_steward.config.typed import bad_config


def parse_path(typed: str) -> Path:
    """Docker's env files and Windows' `set` keep the quotes around a value, and Explorer copies a path with them."""
    text = re.sub(r"""^(["'])(.+)\1$""", r"\2", typed.strip())
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise bad_config(f"The home folder in the path {text} is not known.", "Write the whole path.") from None


def why_closed(path: Path) -> str:
    """Names the first folder on the way to `path` that this user may not enter. Empty if there is none."""
    for folder in reversed(path.absolute().parents):
        if os.access(folder, os.F_OK) and not os.access(folder, os.X_OK):
            return f"this user may not enter the folder {folder}"
    return ""
