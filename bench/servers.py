"""How each server is started, always against a simulator on loopback."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pve_steward.simulator import presets

from .client import Launch
from .cluster import Cluster
from .install import install, read_peers
from .players import PEERS
from .players.steward import Steward
from .web import KEY

US = "pve-steward"


@dataclass
class Server:
    name: str
    player: type
    program: Path
    environment: dict[str, str]
    files: list[dict[str, Any]] = field(default_factory=list)

    @contextmanager
    def launch(self, cluster: Cluster, *arguments: str, **environment: str) -> Iterator[Launch]:
        # Our worker process may still be closing its store.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            user, _, token_name = presets.TOKEN_ID.partition("!")
            values = {
                "HOST": "127.0.0.1",
                "PORT": str(cluster.served.port),
                "TOKEN_ID": presets.TOKEN_ID,
                "TOKEN_USER": user,
                "TOKEN_NAME": token_name,
                "TOKEN_SECRET": presets.TOKEN_SECRET,
                "CERT_PATH": str(cluster.served.ca_file),
                "WORKDIR": directory,
            }

            def fill(text: str) -> str:
                for name, value in values.items():
                    text = text.replace(f"{{{name}}}", value)
                return text

            for file in self.files:
                path = Path(fill(file["path"]))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(fill(file["content"]))
                path.chmod(int(file["mode"], 8))
            filled = {name: fill(value) for name, value in (self.environment | environment).items()}
            yield Launch([str(self.program), *arguments], filled, Path(directory))


def peer(name: str) -> Server:
    """Installs it if need be."""
    player = PEERS[name]
    entry = read_peers()[player.package or name]
    return Server(name, player, install(player.package or name, entry), entry["env"] | player.settings, entry["files"])


# Like the peers, it may change anything, and the model itself confirms.
STEWARD = Server(
    US,
    Steward,
    Path(sys.executable).with_name("pve-steward"),
    {
        "PROXMOX_URL": "https://{HOST}:{PORT}",
        "PROXMOX_TOKEN_ID": "{TOKEN_ID}",
        "PROXMOX_TOKEN_SECRET": "{TOKEN_SECRET}",
        "PROXMOX_CA_FILE": "{CERT_PATH}",
        "PVE_STEWARD_ACCESS": "full",
        "PVE_STEWARD_APPROVAL": "phrase",
        "PVE_STEWARD_STATE_DIR": "{WORKDIR}/state",
        "PVE_STEWARD_CACHE_SECONDS": "0",
    },
)
# Every other figure is cold. This one has the default cache, so a question repeated at once is answered from it.
WARM_STEWARD = replace(
    STEWARD, environment={name: value for name, value in STEWARD.environment.items() if "CACHE" not in name}
)


@contextmanager
def launch_with_config(cluster: Cluster, *arguments: str, targets: int = 1) -> Iterator[Launch]:
    """For what the environment cannot say: several targets, a key for HTTP, and a command that guests may run."""
    config = f'[clients.bench]\nkey = "{KEY}"\naccess = "full"\n'
    for number in range(targets):
        config += f"""
            [targets.site{number}]
            url = "https://{{HOST}}:{{PORT}}"
            token_id = "{{TOKEN_ID}}"
            token_secret = "{{TOKEN_SECRET}}"
            ca_file = "{{CERT_PATH}}"
            commands = [{{ guests = ["100"], allow = [["uptime"]] }}]
        """
    path = "{WORKDIR}/config.toml"
    settings = {name: value for name, value in STEWARD.environment.items() if name.startswith("PVE_STEWARD_")}
    server = replace(STEWARD, environment=settings, files=[{"path": path, "mode": "600", "content": config}])
    with server.launch(cluster, *arguments, PVE_STEWARD_CONFIG=path) as launch:
        yield launch
