"""Paths in quotes, and folders that the user may not enter."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main

NOBODY = 65534
TARGET = {"PROXMOX_URL": "127.0.0.1:1", "PROXMOX_TOKEN_ID": "a@pve!b", "PROXMOX_TOKEN_SECRET": "made-up-secret"}


@contextmanager
def not_as_root():
    """Root enters every folder."""
    before = os.getresuid()
    os.setresuid(*((NOBODY, NOBODY, 0) if os.getuid() == 0 else before))
    try:
        yield
    finally:
        os.setresuid(*before)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("variable", "words"),
    [
        ("XDG_CONFIG_HOME", "call list_guests"),
        ("XDG_CONFIG_HOME", "doctor"),
        ("PVE_STEWARD_CONFIG", "audit"),
        ("PVE_STEWARD_CONFIG", "init --url 127.0.0.1:1"),
        ("PVE_STEWARD_STATE_DIR", "audit"),
        ("PVE_STEWARD_STATE_DIR", "approve"),
        ("PVE_STEWARD_STATE_DIR", "--demo call list_jobs"),
        ("PROXMOX_TOKEN_SECRET_FILE", "call list_guests"),
        ("PROXMOX_CA_FILE", "call list_guests"),
    ],
)
def test_a_closed_folder_is_named(variable, words):
    with tempfile.TemporaryDirectory() as name:
        closed = Path(name, "closed")
        closed.mkdir()
        closed.parent.chmod(0o777)
        environment = TARGET | {"XDG_CONFIG_HOME": name, "XDG_STATE_HOME": name, variable: str(closed / "inside")}
        # The other user may be unable to read Python's own files, so a first run imports them.
        CliRunner().invoke(main, words.split(), env=environment)
        closed.chmod(0)
        with not_as_root():
            result = CliRunner().invoke(main, words.split(), env=environment, catch_exceptions=False)
    assert f"may not enter the folder {closed}." in result.output, result.output


@pytest.mark.parametrize("quote", ['"', "'"])
async def test_quotes_around_a_path_are_dropped(steward, node, tmp_path, quote):
    (tmp_path / "my config.toml").write_text('access = "full"')
    (tmp_path / "my secret").write_text(node.environment["PROXMOX_TOKEN_SECRET"])
    paths = {
        "PVE_STEWARD_CONFIG": tmp_path / "my config.toml",
        "PVE_STEWARD_STATE_DIR": tmp_path / "my state",
        "PROXMOX_TOKEN_SECRET_FILE": tmp_path / "my secret",
        "PROXMOX_CA_FILE": node.ca_file,
    }
    given = node.environment | {"PROXMOX_TOKEN_SECRET": None, "PROXMOX_FINGERPRINT": None}
    given |= {name: f"{quote}{path}{quote}" for name, path in paths.items()}
    result = await steward("call", "create_snapshot", "web", "s1", "--yes", **given)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "my state" / "steward.db").exists()
