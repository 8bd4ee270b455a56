"""The few actions that Proxmox allows on a guest whose config has a `lock`."""

from pve_steward.config.settings import Action

ALLOWED: dict[tuple[str, str], tuple[Action, ...]] = {
    ("qemu", "suspended"): ("start", "resume"),
    # A stopped VM's backup runs in a paused QEMU, which a start lets go on.
    ("qemu", "backup"): ("start", "pause", "resume"),
    ("lxc", "mounted"): ("start", "stop"),
}


def passes_lock(kind: str, lock: str, action: Action) -> bool:
    return action in ALLOWED.get((kind, lock), ())
