"""The records themselves: that they name real operations, and how a request finds its own."""

import pytest

from pve_steward.pve.review.endpoint import UNKNOWN, Endpoint, all_endpoints, endpoint_at, path_values
from pve_steward.pve.review.risk import effect_of, is_read, refusal
from pve_steward.server.assembly import TOOL_PACKAGES
from pve_steward.toolkit.registry import load_tools
from tests.api_schema import operations

OURS = {"SSH /nodes/{node}/command", "SSH /nodes/{node}/lxc/{vmid}/command"}
UNLISTED = {"GET /"}  # Proxmox answers it, but its schema begins one level below.
TEXT_BUT_NO_TASK = {
    "POST /cluster/sdn/lock",
    "POST /nodes/{node}/qemu/{vmid}/monitor",
    "POST /nodes/{node}/replication/{id}/schedule_now",
    "POST /nodes/{node}/storage/{storage}/content",
    "POST /nodes/{node}/wakeonlan",
}
# The schema says null, but the source returns the ID of the worker that it forks.
TASK_BUT_NO_TEXT = {"POST /nodes/{node}/lxc/{vmid}/template"}


def schema():
    return {f"{method} {path}": info for version in (8, 9) for (method, path), info in operations(version).items()}


def test_every_template_is_in_a_schema():
    assert all_endpoints().keys() - schema().keys() == OURS | UNLISTED


def test_the_writes_that_return_text_start_a_task():
    returns_text = {
        operation
        for operation, info in schema().items()
        if not operation.startswith("GET")
        and info.get("returns", {}).get("type") == "string"
        and not refusal(*operation.split())
    }
    starts_task = {operation for operation, endpoint in all_endpoints().items() if endpoint.starts_task}
    assert starts_task == returns_text - TEXT_BUT_NO_TASK | TASK_BUT_NO_TEXT


def test_every_covering_tool_exists():
    named = {endpoint.tool for endpoint in all_endpoints().values()}
    assert named - load_tools(*TOOL_PACKAGES).keys() == {""}


@pytest.mark.parametrize("placeholder", ["{node}", "{name}"])
def test_a_second_record_for_an_operation_is_an_error(placeholder):
    first = endpoint_at("POST", "/nodes/pve1/vzdump")
    with pytest.raises(ValueError, match="vzdump is declared twice"):
        Endpoint([f"POST /nodes/{placeholder}/vzdump"])
    assert endpoint_at("POST", "/nodes/pve1/vzdump") is first


def test_a_volume_id_takes_the_rest_of_the_path():
    values = path_values("DELETE", "/nodes/pve1/storage/nas/content/nas:backup/vm/100/x")
    assert values == {"node": "pve1", "storage": "nas", "volume": "nas:backup/vm/100/x"}


def test_a_name_that_looks_like_a_call_does_not_borrow_its_record():
    assert effect_of("DELETE", "/nodes/pve1/qemu/100/snapshot/config", {}) == ("destructive", "delete", ())
    assert endpoint_at("POST", "/nodes/pve1/qemu/100/invented/status/start") is UNKNOWN


@pytest.mark.parametrize("path", ["scan/invented", "query-invented", "storage/nas/file-restore/invented"])
def test_a_later_sibling_of_an_unsafe_get_is_no_read(path):
    assert not is_read("GET", f"/nodes/pve1/{path}")
