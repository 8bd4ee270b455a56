"""Proxmox VE's errors, classified once. Most are a 500 whose text is all there is to go by."""

import re

import httpx2
import msgspec

from pve_steward.errors import ErrorCode, Retry, abridge
from pve_steward.wire.failures import LostRace, ProxmoxError, not_proxmox, unanswered
from pve_steward.wire.paths import node_of

# Without quorum the cluster's file system is read-only, and most writes say no more than that.
READ_ONLY_CONFIG = re.compile(r"/etc/pve/(?!priv/).*Permission denied")
LONG_COMMAND = re.compile(r"(command '\S+) .{200,}(' failed: )")
# The first is a VM's wording, the second a container's.
FAILED_HOTPLUG = re.compile(r"hotplug problem|unable to hotplug")
VM_STATES = re.compile(r"/nodes/[^/]+/qemu(/(?P<vmid>\d+)/status/current)?")
VM_WITHOUT_CONFIG = re.compile(r"(?:unable to find configuration file for VM |Configuration file '\S*/)(?P<vmid>\d+)")

TEXTS: list[tuple[str, ErrorCode, Retry, str]] = [
    (
        r"only root|only allowed for root@pam|user != root@pam|not available with API token",
        "root_only",
        "no",
        "No role or token mends this. Leave that option out, or log in with PROXMOX_USER=root@pam and its password.",
    ),
    (r"no quorum", "no_quorum", "later", "Bring enough nodes back; describe_cluster shows which are down."),
    (
        r"can't lock file",
        "busy",
        "later",
        "Try again in 30 s: a rollback or restart can hold it that long. If it lasts, list_jobs shows what runs.",
    ),
    (r"cfs-lock", "busy", "later", "Another change holds it for a moment. Try again."),
    (
        r"is locked \(",
        "locked",
        "later",
        "Wait for its task (list_jobs). If none runs, it is stale: `qm unlock ID` or `pct unlock ID` on its node.",
    ),
    (r"checksum mismatch \(file|detected modified configuration", "plan_stale", "after_fix", "Plan it again."),
    (r"(VM|CT) \d+ already exists|config file already exists", "id_taken", "after_fix", "Choose another ID."),
    (r"already (used|exists|defined)", "already_exists", "after_fix", "Choose another name."),
    (
        r"protection mode enabled|cannot remove protected",
        "protected",
        "no",
        "Its owner protected it in Proxmox. Lifting that is a change of its own.",
    ),
    (
        r"Configuration file .* does not exist|unable to find configuration file",
        "guest_not_on_node",
        "after_fix",
        "The guest was moved or deleted; list_guests tells which.",
    ),
    (
        r"guest agent (configured|is not running)",
        "agent_unavailable",
        "after_fix",
        "Enable the agent in the VM's options, and run qemu-guest-agent inside it.",
    ),
    (
        r"not running|already running|is running|is paused|it's a template",
        "wrong_state",
        "after_fix",
        "get_guest shows its state.",
    ),
    (
        r"storage '.*' is (disabled|not online|not available)|unable to activate storage",
        "storage_unavailable",
        "later",
        "Check the storage on that node with `pvesm status`.",
    ),
    (r"Failed to execute child process", "not_found", "after_fix", "Name a program that the guest has, or its path."),
    (r"hostname lookup|no such cluster node", "not_found", "after_fix", "describe_cluster lists the nodes."),
    (r"does not exist|no such|no format$", "not_found", "after_fix", "List what exists, and check the name."),
    (
        r"not support|feature is not available|binary not installed|migrated to rules|not initialized",
        "unsupported",
        "no",
        "This guest, storage or cluster cannot do that.",
    ),
    (
        r"powerdown failed|container did not stop",
        "still_running",
        "after_fix",
        'The guest is still running. Shut it down from inside, or cut its power with action="stop".',
    ),
    (
        r"used in (HA resources|replication jobs)",
        "in_use",
        "after_fix",
        "Take the guest out of HA and replication first, or delete it with purge.",
    ),
    (
        r"unable to parse|not allowed for|reserved name|value too large|no options specified|options configured for"
        r"|only backups support",
        "invalid_argument",
        "after_fix",
        "Mend the value that the message names.",
    ),
    (r"is limited to \d+", "limit_reached", "after_fix", "Free one of them, or raise that limit in Proxmox."),
    (r"got timeout", "timeout", "later", "Look at the present state before you try again."),
]


class NoSuchTask(ProxmoxError):
    """The node does not know this task ID, which may be another cluster's."""


def without_arguments(text: str) -> str:
    """Proxmox quotes a failed command whole, and a VM's has thousands of characters. The cause comes after it."""
    return LONG_COMMAND.sub(r"\1 …\2", text)


def from_text(text: str, fallback: ErrorCode = "proxmox_error") -> ProxmoxError:
    """Classifies a handler's message or a task's verdict."""
    if READ_ONLY_CONFIG.search(text):
        text = f"The node has no quorum, so nothing in /etc/pve can be changed: {text}"
    if FAILED_HOTPLUG.search(text):
        next = (
            'The change stays pending, and applies at the next start: get_guest(include=["pending"]) shows it. '
            'control_job(action="undo") takes it back.'
        )
        return ProxmoxError("invalid_argument", text, next)
    for pattern, code, retry, next in TEXTS:
        if re.search(pattern, text, re.IGNORECASE):
            return ProxmoxError(code, text, next, retry)
    return ProxmoxError(fallback, text, "Mend the cause that the message names; read_logs may say more.")


def from_response(response: httpx2.Response, path: str, principal: str) -> ProxmoxError:
    status, text = response.status_code, _message(response)
    node = f"Node {node_of(path)}" if node_of(path) else "The node"
    if status == 401:
        return ProxmoxError(
            "auth_failed",
            f"Proxmox refused the credentials of {principal}: {text}",
            "Check the ID, the secret and their expiry; `pve-steward doctor` tests them.",
        )
    if status == 595:
        return ProxmoxError("node_unreachable", f"{node} is unreachable: {text}", "Check that it is up.", "later")
    if status == 596 and "Broken pipe" in text and path.endswith("/agent/exec"):
        # The node's daemon dies over the quotation marks in the agent's complaint, so the complaint never arrives.
        message = f"{node} broke off ({status} {text}), as it does when the guest has no such program."
        return unanswered("timeout", message, "Name a program that the guest has, or its path.")
    if status > 595:
        return unanswered("timeout", f"{node} gave no answer ({status} {text}).", "Check its load and its storage.")
    if "html" in response.headers.get("content-type", "") or status < 400 or status in (404, 502, 503, 504):
        if status == 404 and "json" in response.headers.get("content-type", ""):
            return ProxmoxError("not_found", text, "List what exists, and check the name.")
        return not_proxmox(f"{status} {response.reason_phrase}")
    # For the state of one VM, Proxmox looks at all on its node, and dies if another is deleted or migrates meanwhile.
    asked, gone = VM_STATES.fullmatch(path), VM_WITHOUT_CONFIG.match(text)
    if asked and gone and asked["vmid"] != gone["vmid"]:
        return LostRace("busy", f"{node} could not tell the state while a VM was leaving it.", "Ask again.", "later")
    error = from_text(text)
    if error.code in ("root_only", "id_taken") or FAILED_HOTPLUG.search(text):
        return error
    if status == 403:
        return ProxmoxError("permission_denied", text, _grant_for(text, principal))
    if status == 400 and "no such task" in text:
        return NoSuchTask("not_found", text, "list_jobs shows the tasks that the cluster knows.")
    if status == 501 and "data too large" in text:
        return ProxmoxError("too_large", text, "Send less: Proxmox takes 512 KiB, and 64 KiB before version 8.4.")
    if status in (400, 506):
        return ProxmoxError("invalid_argument", text, "Mend the parameter that the message names.")
    if status == 501:
        return ProxmoxError("unsupported", text, "Check the path and method; search_api lists what this version has.")
    return error


def grant_of(privilege: str, path: str, principal: str) -> str:
    """The way to a privilege on one path.

    A new ACL entry replaces the roles that its holder inherits, so the lines cannot be written without reading those.
    """
    return f'describe_cluster(grant="{privilege} {path}") gives the pveum lines for {principal}.'


def grant_lines(principal: str, path: str, role: str) -> str:
    """The way to a role or a privilege on a path and on everything below it."""
    return grant_of(role, f"{path.rstrip('/')}/*", principal)


def _grant_for(text: str, principal: str) -> str:
    missing = re.search(r"\((/[\w./@-]*), ([\w.|]+)", text)
    if not missing:
        return "describe_cluster shows what this token may do."
    # Where any of several will do, one that only reads is the least to give.
    privileges = missing[2].split("|")
    least = next((name for name in privileges if name.endswith(".Audit")), privileges[0])
    return grant_of(least, missing[1], principal)


class _ErrorBody(msgspec.Struct):
    message: str | None = None
    errors: dict[str, str] | None = None


def _message(response: httpx2.Response) -> str:
    try:
        body = msgspec.json.decode(response.content, type=_ErrorBody)
    except (ValueError, msgspec.DecodeError):
        body = _ErrorBody()
    # Older nodes put the text in the reason phrase alone, from which `reason_phrase` drops non-ASCII bytes.
    text = (body.message or response.extensions.get("reason_phrase", b"").decode(errors="replace")).strip()
    details = [f"{name}: {problem.strip()}" for name, problem in (body.errors or {}).items()]
    return abridge(without_arguments(" ".join([text, "; ".join(details)]).strip()), 1000)
