"""Every error that the real server was recorded giving, as we classify it."""

import json

import httpx2
import pytest

from pve_steward.pve.client import failures
from tests.shared import shared_lines

# By the name of the recording; the others go by their status.
CODES = {
    "agent_unavailable": "array/form-repeated",
    "already_exists": "snapshot/duplicate/task-status",
    "bad_answer": "http/plain-http",
    "busy": "busy/config-write busy/stopped/task-status",
    "guest_not_on_node": "lxc/missing qemu/is-container-config qemu/missing-config qemu/on-other-node-config "
    "qemu/missing-stop/task-status",
    "id_taken": "cluster/nextid-taken clone/id-taken create/id-taken create/id-taken-by-container",
    "in_use": "destroy/ha-managed",
    "invalid_argument": "clone/linked-with-storage delete/bad-volume-name http/json-null param/integer-form-plus "
    "param/integer-json-null prune/preview-no-policy qemu/balloon-over-memory snapshot/name-current "
    "snapshot/name-pending volume/bare-file-name volume/double-escaped volume/protect-iso http/text-plain-body",
    "limit_reached": "volume/protect-over-limit",
    "locked": "locked/config",
    "not_found": "cluster/pool-missing content/storage-nope http/no-api-prefix migrate/unknown-node node/bad-name "
    "node/unknown qemu/config-of-missing-snapshot qemu/disk-missing-volume volume/missing task/unknown-upid "
    "qemu/resize-missing-disk/task-status",
    "plan_stale": "lxc/wrong-digest qemu/wrong-digest",
    "protected": "destroy/protected delete/protected/task-status",
    # We send forms, so we cannot cause these.
    "proxmox_error": "http/json-array http/json-empty http/json-malformed",
    "root_only": "perm/skiplock-root-token auth/endpoint-refuses-tokens locked/unlock perm/host-path-disk perm/raw-pci "
    "perm/root-only-option",
    "storage_unavailable": "content/storage-elsewhere content/storage-off content/storage-unmounted",
    "too_large": "http/oversized-body",
    "unsupported": "prune/preview-not-backup-storage qemu/resize-shrink/task-status snapshot/raw-disk/task-status",
    "wrong_state": "agent/vm-not-running lxc/stop-when-stopped power/reboot-when-stopped "
    "power/start-template/task-status",
}
BY_STATUS = {
    400: "invalid_argument",
    401: "auth_failed",
    403: "permission_denied",
    501: "unsupported",
    595: "node_unreachable",
}


def classified(record, *, old_node=False):
    """None for a success. An old node leaves the message out of the body."""
    recorded = record["response"]
    status, body = recorded["status"], recorded["body"]
    if status == 200:
        verdict = json.loads(body)["data"].get("exitstatus") if record["name"].endswith("/task-status") else None
        return failures.from_text(verdict) if verdict and not verdict.startswith(("OK", "WARNINGS")) else None
    if old_node and body.startswith("{"):
        body = json.dumps({key: value for key, value in json.loads(body).items() if key != "message"})
    response = httpx2.Response(
        status,
        headers={name: value for name, value in recorded["headers"].items() if name == "Content-Type"},
        content=body.encode(),
        extensions={"reason_phrase": recorded["status_line"].split(" ", 2)[2].encode()},
    )
    return failures.from_response(response, record["request"]["path"].removeprefix("/api2/json"), "mcp@pve!t")


@pytest.fixture
def records():
    return {record["name"]: record for record in shared_lines("pve/wire.jsonl")}


@pytest.mark.parametrize("old_node", [False, True])
def test_every_recorded_error_gets_its_code(records, old_node):
    named = {name: code for code, names in CODES.items() for name in names.split()}
    by_text = {classified(records[name]).message: code for name, code in named.items()}
    errors = {name: error for name, record in records.items() if (error := classified(record, old_node=old_node))}
    expected = {
        name: by_text.get(classified(records[name]).message) or BY_STATUS.get(records[name]["response"]["status"])
        for name in errors
    }
    assert {name: error.code for name, error in errors.items()} == expected
    assert all(error.message and error.next for error in errors.values())
    assert [name for name, error in errors.items() if error.may_have_acted] == ["http/plain-http"]


def test_only_what_passes_by_itself_says_later(records):
    later = {error.code for record in records.values() if (error := classified(record)) and error.retry == "later"}
    assert later == {"bad_answer", "busy", "locked", "node_unreachable", "storage_unavailable"}


def test_a_missing_privilege_comes_with_the_way_to_grant_it(records):
    assert 'describe_cluster(grant="VM.PowerMgmt /vms/100")' in classified(records["perm/power"]).next


def test_a_bad_parameter_is_named(records):
    assert "vmid: VM 100 already exists" in classified(records["cluster/nextid-taken"]).message
