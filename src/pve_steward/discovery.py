"""Finds the modules that declare things, so that adding one needs no entry in a list."""

import importlib
from pathlib import Path


def import_all(package: str, role: str) -> None:
    """Imports each module named `role`, and each in a folder of that name, at any depth in the package."""
    [folder] = map(Path, importlib.import_module(package).__path__)
    for file in sorted(folder.rglob("*.py")):
        names = file.relative_to(folder).with_suffix("").parts
        if role in names and names[-1] != "__init__":
            importlib.import_module(".".join([package, *names]))
