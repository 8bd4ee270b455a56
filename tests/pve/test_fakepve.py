"""The tools against fakepve, a fake Proxmox by another author, so that our simulator is not the only witness."""

from contextlib import AsyncExitStack

import pytest
from fakepve import FakePve
from fakepve.certs import make_cert
from mcp import Client

from pve_steward.server.assembly import build_toolbox
from pve_steward.server.mcp_server import build_server
from pve_steward.simulator import presets
from tests.harness import Assistant, settings_for


class WithFeatures(FakePve):
    """fakepve takes snapshots, but does not model the question whether it can, and so answers no."""

    async def synthesise(self, match, method, info, user, values):
        if "feature" in values:
            return {"hasFeature": 1}
        return await super().synthesise(match, method, info, user, values)


@pytest.fixture
def pve():
    pve = WithFeatures(host="127.0.0.1", port=0)
    pve.time_scale = 0
    pve.apitokens[presets.TOKEN_ID] = presets.TOKEN_SECRET
    disk = {"scsi0": "local-lvm:vm-100-disk-0,size=8G", "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1"}
    pve.add_vm(100, "web", status="running", config=disk)
    pve.store_file("local", "debian-13.tar.zst", 1000, "vztmpl")
    pve.store_file("local", "installer.iso", 1000, "iso")
    return pve


@pytest.fixture
async def assistant(pve, tmp_path):
    certificate, key, _ = make_cert(str(tmp_path))
    await pve.start(certificate, key)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pve.stop)
        target = {"url": [pve.url], "ca_file": certificate}
        toolbox = build_toolbox(settings_for(tmp_path / "state", {"fake": target}))
        stack.push_async_callback(toolbox.close)
        client = await stack.enter_async_context(Client(build_server(toolbox), validate_tool_results=False))
        yield Assistant(client, (await client.list_tools()).tools, toolbox)


async def test_reads(assistant, pve):
    [row] = await assistant.rows("list_guests")
    assert (row["id"], row["name"], row["status"]) == (100, "web", "running")
    assert (await assistant.call("get_guest", guest="web"))["config"]["net0"] == pve.guest(100).config["net0"]
    await assistant.call("describe_cluster")
    assert row["node"] in assistant.text


async def test_power(assistant, pve):
    for action, status in [("shutdown", "stopped"), ("start", "running"), ("reboot", "running"), ("stop", "stopped")]:
        await assistant.change("power_guests", guests="web", action=action)
        assert pve.guest(100).status == status


@pytest.mark.parametrize(("image", "name_key"), [("debian-13", "hostname"), ("installer", "name")])
async def test_a_guest_is_created_configured_snapshotted_cloned_and_deleted(assistant, pve, image, name_key):
    vmid = (await assistant.change("create_guest", name="new", image=image, memory="1G"))["result"]["vmid"]
    guest = pve.guest(vmid)
    assert (guest.config[name_key], int(guest.config["memory"])) == ("new", 1024)

    nic = set(guest.config["net0"].split(","))
    await assistant.change("configure_guest", guest="new", cores=3, vlan=20, tags="lab")
    assert (int(guest.config["cores"]), set(guest.config["net0"].split(","))) == (3, nic | {"tag=20"})

    await assistant.change("create_snapshot", guests="new", name="first")
    assert "first" in guest.snapshots

    copy = (await assistant.change("clone_guest", guest="new", name="copy", cores=5))["result"]["vmid"]
    assert (pve.guest(copy).config[name_key], int(pve.guest(copy).config["cores"])) == ("copy", 5)

    await assistant.change("power_guests", guests="copy", action="start")
    await assistant.change("delete_guests", guests=["new", "copy"], stop=True)
    assert (pve.guest(vmid), pve.guest(copy)) == (None, None)


async def test_a_containers_disk_grows(assistant, pve):
    vmid = (await assistant.change("create_guest", name="new", image="debian-13"))["result"]["vmid"]
    await assistant.change("configure_disk", guest=vmid, size="+1.5G")
    assert "size=9728M" in pve.guest(vmid).config["rootfs"]


async def test_a_request_that_is_accepted_but_does_nothing_is_not_called_done(assistant, pve):
    """fakepve answers a VM's resize without carrying it out."""
    answer = await assistant.attempt("configure_disk", guest="web", size="40G")
    assert "size=8G" in pve.guest(100).config["scsi0"]
    assert (answer["status"], answer["error"]["code"]) == ("failed", "not_as_planned")
