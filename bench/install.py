"""Gives each peer a virtual environment of its own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
PEERS_FILE = ROOT.parent / "shared" / "peers.json"
_NEED_PYTHON_3_12 = {"proximo-proxmox"}


class NotInstalled(Exception):
    pass


def read_peers() -> dict[str, dict[str, Any]]:
    return json.loads(PEERS_FILE.read_text())


def install(name: str, peer: dict[str, Any]) -> Path:
    """Returns the peer's program. Peers run on our own Python where they can."""
    home = TOOLS / "peers" / name
    receipt, wanted = home / "requirements.txt", "\n".join(peer["requirements"])
    if not receipt.exists() or receipt.read_text() != wanted:
        python = _python_3_12() if name in _NEED_PYTHON_3_12 and sys.version_info < (3, 12) else sys.executable
        uv = Path(sys.executable).with_name("uv")
        _run(uv, "venv", "--clear", "--python", python, home)
        _run(uv, "pip", "install", "--compile-bytecode", "--python", home / "bin" / "python", *peer["requirements"])
        receipt.write_text(wanted)
    return home / "bin" / peer["program"]


def _python_3_12() -> str:
    on_path = shutil.which("python3.12")
    # A version manager's shim is on the path even when it cannot run.
    if on_path and subprocess.run([on_path, "-V"], capture_output=True).returncode == 0:
        return on_path
    python = TOOLS / "python3.12" / "bin" / "python"
    if not python.exists():
        if not shutil.which("micromamba"):
            raise NotInstalled("it needs Python 3.12, and neither python3.12 nor micromamba is on the path")
        _run("micromamba", "create", "-y", "-p", python.parent.parent, "-c", "conda-forge", "python=3.12")
    return str(python)


def _run(*command: str | Path) -> None:
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise NotInstalled(" ".join(finished.stderr.split())[-300:])
