import asyncio
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pve_steward.simulator import presets
from tests.windows import wine

IS_WINDOWS = sys.platform == "win32"


class Windows:
    """Starts a Windows Python: this one on Windows, and one under Wine on Linux."""

    def __init__(self, folder):
        self.profile = folder / "profile"
        self.app_data = self.profile / "AppData" / "Local"
        self.app_data.mkdir(parents=True)
        self.python = sys.executable if IS_WINDOWS else wine.windows_path(wine.PYTHON)

    def path(self, path):
        return str(path) if IS_WINDOWS else wine.windows_path(path)

    def start(self, *words, environment=None, before=""):
        """Runs the Python statements `before`, and then `pve-steward`. Wine sets some variables itself."""
        folders = {"USERPROFILE": self.path(self.profile), "WIN_PD_OVERRIDE_LOCAL_APPDATA": self.path(self.app_data)}
        code = f"import os, sys\nos.environ.update({folders})\n{before}\nimport pve_steward.__main__"
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        variables |= wine.VARIABLES | (environment or {})
        if state_dir := variables.get("PVE_STEWARD_STATE_DIR"):
            variables["PVE_STEWARD_STATE_DIR"] = self.path(state_dir)
        command = [*([] if IS_WINDOWS else ["wine"]), self.python, "-c", code, *words]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, env=variables, cwd=self.profile, **pipes)

    async def run(self, *words, **details):
        process = self.start(*words, **details)
        text, errors = (each.decode() for each in await asyncio.to_thread(process.communicate))
        assert "Traceback" not in errors, errors
        return SimpleNamespace(status=process.returncode, text=text, errors=errors)


@pytest.fixture(scope="session")
def windows_python():
    if IS_WINDOWS:
        yield
        return
    wine.start()
    yield
    wine.stop()


@pytest.fixture
def windows(windows_python, tmp_path):
    return Windows(tmp_path)


@pytest.fixture
def sim():
    return presets.build("healthy")


@pytest.fixture
async def environment(https, sim):
    return (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "full"}
