"""Consoles, and other ways to type into a guest."""

from pve_steward.pve.client import inner_failures
from pve_steward.pve.review.endpoint import Effect, Endpoint
from pve_steward.pve.review.reach import only_what_it_names

WEBSOCKETS = Endpoint(
    [
        "GET /nodes/{node}/qemu/{vmid}/mtunnelwebsocket",
        "GET /nodes/{node}/lxc/{vmid}/mtunnelwebsocket",
        "GET /nodes/{node}/qemu/{vmid}/vncwebsocket",
        "GET /nodes/{node}/lxc/{vmid}/vncwebsocket",
    ],
    refused="it is a websocket",
)
TICKETS = Endpoint(
    [
        "POST /nodes/{node}/qemu/{vmid}/mtunnel",
        "POST /nodes/{node}/lxc/{vmid}/mtunnel",
        "POST /nodes/{node}/qemu/{vmid}/spiceproxy",
        "POST /nodes/{node}/lxc/{vmid}/spiceproxy",
        "POST /nodes/{node}/qemu/{vmid}/termproxy",
        "POST /nodes/{node}/lxc/{vmid}/termproxy",
        "POST /nodes/{node}/qemu/{vmid}/vncproxy",
        "POST /nodes/{node}/lxc/{vmid}/vncproxy",
    ],
    refused="it hands out a console ticket",
)
# The monitor can read and write the host's files, so it cannot be attributed.
MONITOR = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/monitor"],
    effect=Effect("destructive", "command"),
    command_line=lambda params: ["qm", "monitor", str(params.get("command"))],
    failure_in=inner_failures.of_monitor,
)
SEND_KEY = Endpoint(
    ["PUT /nodes/{node}/qemu/{vmid}/sendkey"],
    effect=Effect("destructive", "command"),
    reach=only_what_it_names,
    command_line=lambda params: ["qm", "sendkey", str(params.get("key"))],
)
# Ours: Proxmox's API runs no command in a container.
SSH_COMMAND = Endpoint(
    ["SSH /nodes/{node}/lxc/{vmid}/command"],
    effect=Effect("destructive", "command"),
    reach=only_what_it_names,
)
