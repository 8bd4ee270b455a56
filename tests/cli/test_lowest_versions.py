"""The oldest version that pyproject.toml allows of each dependency really works."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

PROJECT = Path(__file__).parents[2]
TEST_TOOLS = ["pytest", "pytest-timeout", "psutil", "openapi-spec-validator"]
# Between them, these use every dependency.
TESTS = [
    "tests/cli/test_init.py::test_from_nothing_to_a_working_config_at_a_terminal",
    "tests/cli/test_processes.py",
    "tests/config",
    "tests/jobs/test_worker_process.py::test_if_the_worker_dies_too_the_next_answer_names_the_job",
    "tests/pve/backups/test_retention.py",
    "tests/scripting",
    "tests/server/http/test_callers.py",
    "tests/server/http/test_oauth.py",
    "tests/server/http/test_process.py::test_a_new_key_works_over_tls",
    "tests/server/http/test_rest.py",
    "tests/store",
    "tests/wire/test_tunnel.py",
]


def floors():
    """Of what this system installs. A dependency without one has None."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    required = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["ssh"]])
    return {
        canonicalize_name(each.name): next((Version(s.version) for s in each.specifier if s.operator == ">="), None)
        for each in required
        if not each.marker or each.marker.evaluate()
    }


@pytest.mark.external
@pytest.mark.timeout(600)
def test_the_lowest_versions_install_and_pass(tmp_path):
    uv, venv = find_uv_bin(), tmp_path / "venv"
    environment = os.environ | {"VIRTUAL_ENV": str(venv), "PYTHONPATH": ""}

    def run(*command):
        done = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(uv, "venv", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--resolution", "lowest-direct", ".[ssh]")
    run(uv, "pip", "install", "--constraints", "requirements-dev.txt", *TEST_TOOLS)
    listed = json.loads(run(uv, "pip", "list", "--format", "json"))
    installed = {canonicalize_name(each["name"]): Version(each["version"]) for each in listed}
    assert {name: installed[name] for name in floors()} == floors()
    options = ["-q", "-k", "not schemathesis", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"]
    run(venv / "bin" / "pytest", *options, *TESTS)
