"""Programs from conda-forge that tests need. They are installed once, in `.tools`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"


def need(program, package):
    """A developer may lack it, but `.ci/run` has installed it."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is missing; install {package}")


def from_conda_forge(folder, *arguments):
    if not shutil.which("micromamba"):
        pytest.skip(f"micromamba is missing, which installs {folder.name} from conda-forge")
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge"]
    subprocess.run([*create, *arguments], check=True)
