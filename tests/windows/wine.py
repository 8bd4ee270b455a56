"""A Windows Python under Wine, with this project in a virtual environment."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.programs import ROOT, TOOLS, from_conda_forge, need

FOLDER = TOOLS / "wine"
PYTHON = FOLDER / "venv" / "Scripts" / "python.exe"
VARIABLES = {"WINEPREFIX": str(FOLDER / "prefix"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
VERSION = "3.11"
"""Later ones ask WMI about the system, through a function that Wine 8 lacks."""


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def start():
    """Installs it first, unless that was done for these requirements."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        pytest.skip("these tests run on Windows, or under Wine on x86-64 Linux")
    need("wine", "wine and wine64")
    need("ld", "binutils")
    stamp, wanted = FOLDER / "installed", f"{VERSION} {ROOT}\n{(ROOT / 'requirements-dev.txt').read_text()}"
    if stamp.exists() and stamp.read_text() == wanted:
        _boot()
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    from_conda_forge(FOLDER / "python", "--platform", "win-64", f"python={VERSION}")
    _boot()
    # On Windows this python.exe is a launcher, which holds the real one in a job object.
    _run("wine", FOLDER / "python" / "python.exe", "-m", "venv", "--without-pip", windows_path(FOLDER / "venv"))
    _add_random_numbers_library()
    _install_packages()
    stamp.write_text(wanted)


def _boot():
    """Wine's own services would otherwise inherit the pipes of the first command, and keep them open."""
    (FOLDER / "prefix").mkdir(exist_ok=True)
    subprocess.run(["wineserver", "--persistent=120"], env=os.environ | VARIABLES)
    subprocess.run(["wine", "cmd", "/c", "exit"], env=os.environ | VARIABLES, check=True)


def stop():
    """Ends the processes of our prefix, and no others."""
    subprocess.run(["wineserver", "--kill"], env=os.environ | VARIABLES)


def _add_random_numbers_library():
    """Wheels written in Rust need it, and Wine 8 lacks it. This one only points at an older function of that kind."""
    library = FOLDER / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        exports = FOLDER / "exports.def"
        exports.write_text("LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        _run("ld", "-m", "i386pep", "--shared", "--entry", "0", "-o", library, exports)


def _install_packages():
    packages = FOLDER / "venv" / "Lib" / "site-packages"
    for_windows = ["--python-platform", "windows", "--python-version", VERSION, "--only-binary", ":all:"]
    wanted = ["-r", ROOT / "pyproject.toml", "--extra", "ssh", "-c", ROOT / "requirements-dev.txt"]
    _run(find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", packages, *for_windows, *wanted)
    shutil.copy(packages / "bin" / "monty.exe", PYTHON.parent)
    (packages / "pve_steward.pth").write_text(windows_path(ROOT / "src"))


def _run(*command):
    """Through pipes, since Python under Wine cannot use the files in which pytest captures output."""
    done = subprocess.run(command, env=os.environ | VARIABLES, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
