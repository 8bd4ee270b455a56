"""Finds the modules that declare things, so that adding one needs no entry in a list."""

import importlib
import os
from pathlib import Path


def import_all(package: str, role: str) -> None:
    """Imports each module named `role`, and each in a folder of that name, at any depth in the package."""
    [top] = importlib.import_module(package).__path__
    modules = []
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        above = Path(folder).relative_to(top).parts
        modules += [(*above, file.removesuffix(".py")) for file in files if file.endswith(".py")]
    for names in sorted(modules):
        if role in names and names[-1] != "__init__":
            importlib.import_module(".".join([package, *names]))
