"""What shows that a node has rebooted or is off."""

from pve_steward.gate.plan import Fact
from pve_steward.wire.paths import api_path

NODE_SECONDS = 1200  # Its guests shut down first, and a server's firmware takes minutes.


def rebooted_fact(name: str) -> Fact:
    return Fact(f"{name} is back with a fresh uptime", api_path("nodes", name, "status"), restarted=True)


def online_fact(name: str, online: bool) -> Fact:
    says = f"{name} is {'online' if online else 'offline'}"
    return Fact(says, "/cluster/status", {"online": online}, row={"type": "node", "name": name})
