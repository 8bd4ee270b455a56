"""A node's own settings, packages, hardware and shell."""

from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, Shows, usually
from pve_steward.pve.review.reach import only_what_it_names
from pve_steward.pve.review.shared_settings import everyone, shared

NODES = Endpoint(["GET /nodes"], shows=Shows.ROWS, tool="describe_cluster")
STATUS = Endpoint(["GET /nodes/{node}/status"], shows=Shows.ONLY_WHAT_IS_ASKED, tool="get_node")
SETTINGS = Endpoint(
    [
        "GET /nodes/{node}",
        "GET /nodes/{node}/config",
        "GET /nodes/{node}/dns",
        "GET /nodes/{node}/time",
        "GET /nodes/{node}/version",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
HOSTS = Endpoint(["GET /nodes/{node}/hosts"], shows=Shows.OTHER_NODES)
HARDWARE = Endpoint(
    [
        "GET /nodes/{node}/capabilities",
        "GET /nodes/{node}/capabilities/qemu",
        "GET /nodes/{node}/capabilities/qemu/cpu",
        "GET /nodes/{node}/capabilities/qemu/cpu-flags",
        "GET /nodes/{node}/capabilities/qemu/machines",
        "GET /nodes/{node}/capabilities/qemu/migration",
        "GET /nodes/{node}/hardware",
        "GET /nodes/{node}/hardware/pci",
        "GET /nodes/{node}/hardware/pci/{pci-id-or-mapping}",
        "GET /nodes/{node}/hardware/pci/{pci-id-or-mapping}/mdev",
        "GET /nodes/{node}/hardware/usb",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
# It holds the node's config files, with their secrets.
REPORT = Endpoint(["GET /nodes/{node}/report"], only_reads=False)

CONFIGURE = Endpoint(
    ["PUT /nodes/{node}/config"],
    effect=usually("disruptive", "other", harmless=["description", "digest"]),
    notes_field="description",
)
SET_DNS = Endpoint(
    ["PUT /nodes/{node}/dns"],
    reach=shared(everyone),
    caveats=[Caveat("A server that is left out is removed.")],
    can_be_undone=False,
)
SET_HOSTS = Endpoint(["POST /nodes/{node}/hosts"], reach=shared(everyone))

PACKAGES = Endpoint(
    [
        "GET /nodes/{node}/apt",
        "GET /nodes/{node}/apt/changelog",
        "GET /nodes/{node}/apt/repositories",
        "GET /nodes/{node}/apt/update",
        "GET /nodes/{node}/apt/versions",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
UPDATE_PACKAGE_LISTS = Endpoint(
    ["POST /nodes/{node}/apt/update"],
    effect=Effect("disruptive", "other"),
    reach=only_what_it_names,
    starts_task=True,
)

SUBSCRIPTION = Endpoint(["GET /nodes/{node}/subscription"], shows=Shows.ONLY_WHAT_IS_ASKED, secrets=["key"])
CHECK_SUBSCRIPTION = Endpoint(
    ["POST /nodes/{node}/subscription"],
    effect=Effect("disruptive", "other"),
    reach=only_what_it_names,
    secrets=["key"],
)
CHANGE_SUBSCRIPTION = Endpoint(
    ["DELETE /nodes/{node}/subscription", "PUT /nodes/{node}/subscription"],
    reach=only_what_it_names,
    secrets=["key"],
)

WEBSOCKET = Endpoint(["GET /nodes/{node}/vncwebsocket"], refused="it is a websocket")
SHELLS = Endpoint(
    ["POST /nodes/{node}/spiceshell", "POST /nodes/{node}/termproxy", "POST /nodes/{node}/vncshell"],
    refused="it hands out a console ticket",
)
# Ours: Proxmox's API runs no command on a node.
SSH_COMMAND = Endpoint(["SSH /nodes/{node}/command"], effect=Effect("destructive", "command"), reach=only_what_it_names)
