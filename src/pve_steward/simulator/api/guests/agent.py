"""The QEMU guest agent."""

import base64
import ipaddress
from collections.abc import Callable
from typing import Any

from ...call import Call
from ...endpoints import Handler, route
from ...errors import ApiError
from ...guests import power, volumes
from ...guests.network import interfaces
from ...params import Params, array, boolean, integer, string
from ...privileges import needs
from ...state.guests import Guest, Process, properties

_MAX_READ = 16 * 2**20
_PING_SECONDS = 3
_STALL_SECONDS = 5
_DEBIAN = {
    "id": "debian",
    "name": "Debian GNU/Linux",
    "pretty-name": "Debian GNU/Linux 13 (trixie)",
    "version": "13 (trixie)",
    "version-id": "13",
    "kernel-release": "6.12.48+deb13-amd64",
    "kernel-version": "#1 SMP PREEMPT_DYNAMIC",
}
_WINDOWS = {
    "id": "mswindows",
    "name": "Microsoft Windows",
    "pretty-name": "Windows Server 2022",
    "version": "Microsoft Windows Server 2022",
    "version-id": "2022",
    "kernel-release": "20348",
    "kernel-version": "10.0",
}
_COUNTERS = {f"{way}-{what}": 0 for way in ("rx", "tx") for what in ("bytes", "packets", "errs", "dropped")}
_CONTROLLER = {"domain": 0, "bus": 1, "slot": 1, "function": 0}
_FILE = string("Path inside the VM.", required=True)


def has_agent(guest: Guest) -> bool:
    return properties(guest.config.get("agent", 0), "enabled").get("enabled", "").lower() in ("1", "on", "yes", "true")


def _agent_route(
    method: str, command: str, about: str, privilege: str | None, params: Params | None = None
) -> Callable[[Handler], Handler]:
    """Version 8 guards everything with VM.Monitor. The handler runs only if the agent answers."""

    def declare(handler: Handler) -> Handler:
        def checked(call: Call) -> Any:
            guest = call.guest
            if not has_agent(guest):
                raise ApiError("No QEMU guest agent configured")
            if not guest.running:
                raise ApiError(f"VM {guest.vmid} is not running")
            if guest.agent_silent or guest.paused:
                call.held_seconds = _PING_SECONDS
                raise ApiError("QEMU guest agent is not running")
            return handler(call)

        path = f"/nodes/{{node}}/qemu/{{vmid}}/agent/{command}"
        for version, privileges in ((8, ["VM.Monitor"]), (9, [privilege, "VM.GuestAgent.Unrestricted"])):
            permission = needs("/vms/{vmid}", *filter(None, privileges), any_of=True)
            route(method, path, about, permission, params, versions=(version,), returns="object")(checked)
        return handler

    return declare


def _check_sendable(call: Call, command: str, text: str) -> None:
    """A real node got one two-byte letter through, and no more than that."""
    if len(text.encode()) > len(text) + 1:
        call.held_seconds = _STALL_SECONDS
        raise ApiError(f"VM {call['vmid']} qga command '{command}' failed - got timeout")


def _as_sent(data: bytes) -> str:
    return data.decode("latin-1")


@_agent_route("POST", "ping", "Check that a VM's agent answers.", "VM.GuestAgent.Audit")
def ping(call: Call) -> dict[str, Any]:
    return {"result": {}}


@_agent_route("GET", "get-host-name", "Ask a VM for its host name.", "VM.GuestAgent.Audit")
def host_name(call: Call) -> dict[str, Any]:
    return {"result": {"host-name": call.guest.name}}


@_agent_route("GET", "get-osinfo", "Ask a VM for its operating system.", "VM.GuestAgent.Audit")
def os_info(call: Call) -> dict[str, Any]:
    is_windows = str(call.guest.config.get("ostype")).startswith("w")
    return {"result": (_WINDOWS if is_windows else _DEBIAN) | {"machine": "x86_64"}}


@_agent_route("GET", "network-get-interfaces", "Ask a VM for its addresses.", "VM.GuestAgent.Audit")
def network_interfaces(call: Call) -> dict[str, Any]:
    rows = []
    for interface in interfaces(call.guest):
        row: dict[str, Any] = {"name": interface.name, "hardware-address": interface.mac}
        if interface.addresses:  # A card whose link is down has neither key.
            row["statistics"] = _COUNTERS
            row["ip-addresses"] = [
                {"ip-address": str(each.ip), "ip-address-type": f"ipv{each.version}", "prefix": each.network.prefixlen}
                for each in map(ipaddress.ip_interface, interface.addresses)
            ]
        rows.append(row)
    return {"result": rows}


@_agent_route("GET", "get-fsinfo", "Ask a VM for its file systems and how full they are.", "VM.GuestAgent.Audit")
def file_systems(call: Call) -> dict[str, Any]:
    disks = [disk for disk in volumes.data_disks(call.guest.config) if disk.key not in ("efidisk0", "tpmstate0")]
    place = {"bus-type": "scsi", "bus": 0, "target": 0, "pci-controller": _CONTROLLER}
    rows = [
        {
            "name": f"sd{letter}1",
            "mountpoint": "/" if letter == "a" else f"/mnt/sd{letter}",
            "type": "ext4",
            "total-bytes": disk.size,
            "total-bytes-privileged": disk.size,
            "used-bytes": int(disk.size * call.guest.disk_load),
            "disk": [{"dev": f"/dev/sd{letter}1", "unit": unit, **place}],
        }
        for unit, (letter, disk) in enumerate(zip("abcdefghijklmnopqrstuvwxyz", disks, strict=False))
    ]
    return {"result": rows}


@_agent_route("POST", "shutdown", "Shut a VM down through its agent.", "VM.PowerMgmt")
def shutdown(call: Call) -> dict[str, Any]:
    power.halt(call.sim, call.guest)
    return {"result": {}}


@_agent_route(
    "POST",
    "exec",
    "Run a program in a VM, without a shell.",
    None,
    {
        "command": array(string(), "The program and its arguments.", required=True),
        "input-data": string("Standard input.", max_length=65536),
    },
)
def run(call: Call) -> dict[str, int]:
    guest, command, stdin = call.guest, call["command"], call.get("input-data", "")
    _check_sendable(call, "guest-exec", "".join(command))
    built_in = {
        "echo": Process(" ".join(command[1:]) + "\n"),
        "hostname": Process(guest.name + "\n"),
        "true": Process(),
        "false": Process(exitcode=1),
    }
    program = guest.programs.get(command[0]) or built_in.get(command[0])
    if not program:
        # The agent's complaint has curly quotation marks, and the daemon dies as it tries to send them on.
        call.held_seconds = _STALL_SECONDS
        raise ApiError("Broken pipe", 596)
    process = program if isinstance(program, Process) else program(command, stdin)
    guest.executed.append(command)
    pid = 1000 + len(guest.executed)
    guest.processes[pid] = (call.sim.clock.now() + max(process.seconds, call.sim.task_seconds), process)
    return {"pid": pid}


@_agent_route(
    "GET",
    "exec-status",
    "See how a program in a VM ended. Its result can be read once.",
    None,
    {"pid": integer("As returned when it was started.", required=True)},
)
def run_status(call: Call) -> dict[str, Any]:
    processes, pid = call.guest.processes, call["pid"]
    if pid not in processes:
        raise ApiError(f"Agent error: PID {pid} does not exist")
    if call.sim.clock.now() < processes[pid][0]:
        return {"exited": 0}
    _, process = processes.pop(pid)
    answer: dict[str, Any] = {"exited": 1, "exitcode": process.exitcode}
    for stream, text in (("out", process.out), ("err", process.err)):
        if text:
            answer |= {f"{stream}-data": _as_sent(text.encode()), f"{stream}-truncated": 0}
    return answer


@_agent_route("GET", "file-read", "Read a file in a VM.", "VM.GuestAgent.FileRead", {"file": _FILE})
def read_file(call: Call) -> dict[str, Any]:
    if call["file"] not in call.guest.files:
        raise ApiError(f"Agent error: failed to open file '{call['file']}' (mode: 'r'): No such file or directory")
    data = call.guest.files[call["file"]]
    answer = {"content": _as_sent(data[:_MAX_READ]), "bytes-read": min(len(data), _MAX_READ)}
    return answer | ({"truncated": 1} if len(data) > _MAX_READ else {})


@_agent_route(
    "POST",
    "file-write",
    "Overwrite a file in a VM.",
    "VM.GuestAgent.FileWrite",
    {
        "file": _FILE,
        "content": string("What to write.", required=True, max_length=61440),
        "encode": boolean("0 if the content is already in base64."),
    },
)
def write_file(call: Call) -> None:
    try:
        data = call["content"].encode("latin-1") if call.get("encode", 1) else base64.b64decode(call["content"])
    except UnicodeEncodeError:
        raise ApiError("Wide character in subroutine entry") from None
    except ValueError:
        raise ApiError("Agent error: Base64 data contains invalid characters") from None
    call.guest.files[call["file"]] = data
