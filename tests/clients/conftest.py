import json
import subprocess

import pytest
from filelock import FileLock

from tests.clients.node import FOLDER


@pytest.fixture(scope="session", autouse=True)
def node_modules(tmp_path_factory):
    """Runs before any test has its private home, so npm reads the developer's own settings."""
    with FileLock(tmp_path_factory.getbasetemp().parent / "npm.lock"):
        wanted = json.loads((FOLDER / "package.json").read_text())["dependencies"]
        if not all((FOLDER / "node_modules" / name).exists() for name in wanted):
            subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"], cwd=FOLDER, check=True)
