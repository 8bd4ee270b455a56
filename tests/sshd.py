"""A real OpenSSH server on loopback, with its own keys and config. Tests that use it are marked `external`."""

import getpass
import os
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

SSHD = Path("/usr/sbin/sshd")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def make_key(path):
    """Returns the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


@pytest.fixture
def sshd(tmp_path):
    """`settings` is a target's `ssh` table for `host`. Programs put in `bin` come first on each session's PATH."""
    if not SSHD.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("OpenSSH's server is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Its service would make this, and root's sshd insists on it.
    folder, port = tmp_path / "sshd", free_port()
    (folder / "bin").mkdir(parents=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {make_key(folder / 'host_key')}")
    (folder / "authorized_keys").write_text(make_key(folder / "user_key"))
    (folder / "config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/authorized_keys
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no
        SetEnv PATH={folder}/bin:/usr/bin:/bin HOME={folder}
    """)
    log = folder / "log"
    log.touch()
    settings = {
        "user": getpass.getuser(),
        "port": port,
        "key_file": str(folder / "user_key"),
        "known_hosts": str(folder / "known_hosts"),
    }
    with psutil.Popen([SSHD, "-D", "-f", folder / "config", "-E", log]) as process:
        try:
            while "Server listening" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.01)
            yield SimpleNamespace(
                host="127.0.0.1", settings=settings, bin=folder / "bin", folder=folder, log=log, process=process
            )
        finally:
            process.terminate()
