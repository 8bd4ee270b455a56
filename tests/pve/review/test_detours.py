"""What Proxmox makes of a request beyond its plain meaning is judged too."""

import pytest

from pve_steward.simulator import Fault
from pve_steward.simulator.state.backup_jobs import BackupJob
from tests.harness import writes

NAS = "TrueNas_NVMe"
WEB_IS_PROTECTED = {"protect": {"guests": ["web"]}}
BUILD = "/nodes/pve1/qemu/102"
TEMPLATE = "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"


def raw(method, path, **params):
    return {"method": method, "path": path, "params": params}


@pytest.mark.parametrize(
    ("action", "request_", "lacking"),
    [
        ("configure", raw("PUT", f"{BUILD}/config", delete="unused0"), "delete"),
        ("configure", raw("PUT", f"{BUILD}/config", delete="scsi0", force=1), "delete"),
        ("configure", raw("PUT", f"{BUILD}/unlink", idlist="scsi0", force=1), "delete"),
        ("delete", raw("PUT", f"{BUILD}/config", delete="unused0", cores=9), "configure"),
        ("backup", raw("POST", "/nodes/pve1/vzdump", vmid=102, storage=NAS), "delete"),
        ("create", raw("POST", "/nodes/pve1/qemu", vmid=500, start=1), "start"),
        ("configure", raw("POST", "/cluster/ha/resources", sid="vm:102"), "start"),
        ("configure", raw("PUT", "/cluster/ha/resources/vm:101", delete="state"), "start"),
    ],
)
async def test_each_action_inside_a_request_must_be_allowed(connect, sim, action, request_, lacking):
    assistant = await connect(sim, target={"allow": {"actions": [action]}})
    assert f"'{lacking}' is not allowed" in (await assistant.error("write_api", **request_))["message"]
    assert not writes(sim)


async def test_deleting_a_detached_disk_needs_only_the_action_delete(connect, sim):
    disk = sim.guests[102].config["unused0"] = sim.storages["tank"].allocate("pve1", 102, 2**30, "images", 0)
    assistant = await connect(sim, target={"allow": {"actions": ["delete"]}})
    await assistant.change("delete_volumes", volumes=[disk])
    assert "unused0" not in sim.guests[102].config


@pytest.mark.parametrize(
    "request_",
    [
        raw("POST", "/nodes/pve1/vzdump", pool="production", exclude=100, mode="stop", remove=0, storage=NAS),
        raw("POST", "/nodes/pve1/vzdump", vmid=100, remove=0, storage=NAS),
        raw("PUT", "/cluster/backup/lab", exclude=102),
        raw("PUT", "/cluster/backup/lab", pool="production", exclude=100),
    ],
    ids=["a pool ignores exclude", "the node picks the mode", "exclude means all", "a job's pool ignores exclude"],
)
async def test_a_backup_reaches_whom_proxmox_selects(connect, sim, request_):
    options = {"schedule": "01:00", "storage": NAS, "vmid": "102", "mode": "stop", "prune-backups": "keep-last=1"}
    sim.backup_jobs["lab"] = BackupJob("lab", options)
    assistant = await connect(sim, target=WEB_IS_PROTECTED)
    assert (await assistant.error("write_api", **request_))["code"] == "protected"


async def test_a_backup_without_a_storage_goes_where_the_node_sends_it(connect, sim):
    sim.faults.append(Fault(path="*/vzdump/defaults", body=b'{"data":{"storage":"Backups"}}'))
    assistant = await connect(sim, target={"allow": {"storages": ["local"]}})
    error = await assistant.error("write_api", **raw("POST", "/nodes/pve1/vzdump", vmid=102, remove=0))
    assert "storage Backups is not allowed" in error["message"]


async def test_ending_a_jobs_last_exclusion_concerns_only_that_guest(connect, sim):
    assistant = await connect(sim, target=WEB_IS_PROTECTED)
    await assistant.change("schedule_backup", job="nightly", guests=["scratch"])
    assert "exclude" not in sim.backup_jobs["nightly"].options


async def test_a_privileged_container_is_a_way_out_of_any_scope(connect, sim):
    assistant = await connect(sim, target=WEB_IS_PROTECTED)
    request = raw("POST", "/nodes/pve1/lxc", vmid=500, ostemplate=TEMPLATE, storage="local-lvm")
    assert (await assistant.error("write_api", **request))["code"] == "out_of_scope"


async def test_a_tag_that_opens_a_guest_to_commands_is_destructive(connect, sim):
    assistant = await connect(sim, target={"commands": [{"guests": ["tag:lab"], "allow": [["reboot"]]}]})
    for guest, tag, risk in [("web", "lab", "destructive"), ("web", "x", "disruptive"), ("build", "x", "disruptive")]:
        assert (await assistant.call("configure_guest", guest=guest, tags=[tag]))["risk"] == risk
