"""Builds the extension for Claude Desktop: `python scripts/bundle.py FOLDER`.

It holds our wheel and no Python. The host's own uv fetches one, and the dependencies that fit the user's machine.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import tomlkit

from pve_steward import __version__
from pve_steward.cli.onboarding import recipes
from pve_steward.config.settings import ACCESS_ORDER

PROJECT = Path(__file__).parents[1]
SOURCE = PROJECT / "deploy" / "bundle"
# With an upper limit, since uv would fetch the newest Python, for which the pinned packages may have no wheels.
PYTHONS = ">=3.11,<3.15"
INTEL_MAC = "sys_platform == 'darwin' and platform_machine == 'x86_64'"
NOT_AN_INTEL_MAC = "sys_platform != 'darwin' or platform_machine != 'x86_64'"


def build(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"pve-steward-{__version__}.mcpb"
    with tempfile.TemporaryDirectory() as wheels:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", wheels, PROJECT], check=True)
        [wheel] = Path(wheels).glob("*.whl")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
            for file in (wheel, SOURCE / "main.py", PROJECT / "LICENSE"):
                bundle.write(file, file.name)
            bundle.writestr("manifest.json", json.dumps(manifest(), indent=2))
            bundle.writestr("pyproject.toml", tomlkit.dumps(project(wheel.name)))
    return path


def manifest() -> dict:
    """It names no Python under `compatibility.runtimes`, or the host would look for one of the user's."""
    written = json.loads((SOURCE / "manifest.json").read_text())
    return written | {"version": __version__, "long_description": token_recipes()}


def token_recipes() -> str:
    """A user of the bundle has no `pve-steward init` to print them."""
    parts = ["To make a token, run one of these as root on a node. The second line shows the secret, once."]
    for version in (9, 8):
        for access in ACCESS_ORDER:
            lines = "\n".join(recipes.recipe(access, version, recipes.TOKEN_ID))
            parts.append(f"Access `{access}` on Proxmox VE {version}:\n\n```sh\n{lines}\n```")
    return "\n\n".join(parts)


def project(wheel: str) -> dict:
    """The wheel is installed, not put on the path, so that the worker process finds it too.

    There is no uv.lock, which would name the builder's package index. The tested versions are constraints instead.
    """
    # New releases of cryptography have no wheel for an Intel Mac, which so gets the last one that has.
    pins = [
        f"{pin} ; {NOT_AN_INTEL_MAC}" if pin.startswith("cryptography==") else pin
        for pin in (PROJECT / "requirements-dev.txt").read_text().splitlines()
    ]
    return {
        "project": {
            "name": "pve-steward-bundle",
            "version": __version__,
            "requires-python": PYTHONS,
            "dependencies": ["pve-steward[ssh]"],
        },
        "tool": {
            "uv": {
                "no-build": True,
                "required-environments": [INTEL_MAC],
                "constraint-dependencies": pins,
                "sources": {"pve-steward": {"path": wheel}},
            }
        },
    }


if __name__ == "__main__":
    print(build(Path(sys.argv[1])))
