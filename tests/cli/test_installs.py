"""What a user installs runs the tour, away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


@pytest.mark.external
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_tour(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "venv")
    requirement = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        run("venv/bin/pip", "wheel", "-q", "--no-deps", PROJECT)
        [requirement] = tmp_path.glob("*.whl")
    run("venv/bin/pip", "install", "-q", requirement)
    assert "delete 36 backups" in run("venv/bin/pve-steward", "--demo", "tour")
