"""The GitHub workflow."""

import shutil
import subprocess

import pytest

from tests.programs import ROOT, TOOLS, from_conda_forge


@pytest.mark.external
def test_actionlint_accepts_every_workflow():
    folder = TOOLS / "actionlint"
    program = shutil.which("actionlint") or folder / "bin" / "actionlint"
    if not shutil.which(program):
        from_conda_forge(folder, "actionlint")
    workflows = list((ROOT / ".github" / "workflows").glob("*.yml"))
    linted = subprocess.run([program, *workflows], capture_output=True, text=True)
    assert workflows and linted.returncode == 0, linted.stdout + linted.stderr
