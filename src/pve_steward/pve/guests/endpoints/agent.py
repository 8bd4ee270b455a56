"""Calls to the agent inside a VM."""

from functools import partial

from pve_steward.pve.client import inner_failures
from pve_steward.pve.guests.losses import power
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Params, Shows
from pve_steward.pve.review.loss import MAY_STOP_GUESTS
from pve_steward.pve.review.reach import only_what_it_names
from pve_steward.pve.review.risk import effect_of


def _by_its_command(params: Params) -> Effect:
    named = effect_of("POST", f"/nodes/n/qemu/0/agent/{params.get('command')}", {})
    return Effect("destructive", named.action)


INPUT = ("command", "input-data", "content")
UNSEEN_INPUT = Caveat(
    "What goes into the guest is masked here, as it may hold a secret. It can be a whole script: read it in the call.",
    lambda params: bool(params.get("input-data") or params.get("content")),
)
MAY_INTERRUPT = [LossCheck(power.guest_power, MAY_STOP_GUESTS)]

COMMANDS = Endpoint(["GET /nodes/{node}/qemu/{vmid}/agent"], shows=Shows.ONLY_WHAT_IS_ASKED, wraps_result=True)
ANY_COMMAND = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/agent"],
    effect=_by_its_command,
    reach=only_what_it_names,
    losses=MAY_INTERRUPT,
    failure_in=inner_failures.of_agent,
    wraps_result=True,
)

_agent_call = partial(
    Endpoint,
    byte_params=["content", "input-data", "password"],
    reach=only_what_it_names,
    failure_in=inner_failures.of_agent,
    secret_params=INPUT,
    has_raw_bytes=True,
    wraps_result=True,
)
PROBES = _agent_call(
    ["POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-status", "POST /nodes/{node}/qemu/{vmid}/agent/ping"],
    only_reads=True,
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
FACTS = _agent_call(
    [
        "GET /nodes/{node}/qemu/{vmid}/agent/get-fsinfo",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-host-name",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-memory-block-info",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-memory-blocks",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-osinfo",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-time",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-timezone",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-users",
        "GET /nodes/{node}/qemu/{vmid}/agent/get-vcpus",
        "GET /nodes/{node}/qemu/{vmid}/agent/info",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
ADDRESSES = _agent_call(
    ["GET /nodes/{node}/qemu/{vmid}/agent/network-get-interfaces"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    tool="get_guest",
)
SHUTDOWN = _agent_call(
    ["POST /nodes/{node}/qemu/{vmid}/agent/shutdown"],
    effect=Effect("disruptive", "shutdown"),
    losses=MAY_INTERRUPT,
)
HIBERNATE = _agent_call(
    ["POST /nodes/{node}/qemu/{vmid}/agent/suspend-disk", "POST /nodes/{node}/qemu/{vmid}/agent/suspend-hybrid"],
    effect=Effect("disruptive", "hibernate"),
    losses=MAY_INTERRUPT,
)
PAUSE = _agent_call(
    ["POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-freeze", "POST /nodes/{node}/qemu/{vmid}/agent/suspend-ram"],
    effect=Effect("disruptive", "pause"),
    losses=MAY_INTERRUPT,
)
FILESYSTEM_CARE = _agent_call(
    ["POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-thaw", "POST /nodes/{node}/qemu/{vmid}/agent/fstrim"],
    effect=Effect("disruptive", "other"),
)
SET_PASSWORD = _agent_call(
    ["POST /nodes/{node}/qemu/{vmid}/agent/set-user-password"],
    later_additions=["POST /nodes/{node}/qemu/{vmid}/agent/"],
)

_command = partial(_agent_call, effect=Effect("destructive", "command"))
EXEC = _command(["POST /nodes/{node}/qemu/{vmid}/agent/exec"], tool="run_command", caveats=[UNSEEN_INPUT])
EXEC_STATUS = _command(
    ["GET /nodes/{node}/qemu/{vmid}/agent/exec-status"],
    only_reads=False,
    command_line=lambda params: None,
)
FILE_READ = _command(
    ["GET /nodes/{node}/qemu/{vmid}/agent/file-read"],
    only_reads=False,
    command_line=lambda params: ["cat", str(params.get("file"))],
)
FILE_WRITE = _command(
    ["POST /nodes/{node}/qemu/{vmid}/agent/file-write"],
    command_line=lambda params: ["tee", str(params.get("file"))],
    caveats=[UNSEEN_INPUT],
)
