"""configure_guest and configure_disk."""

from urllib.parse import unquote

import pytest

from pve_steward.simulator import presets
from tests.harness import writes

GIB = 1 << 30


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param)


async def undo(assistant, answer):
    return await assistant.attempt("control_job", job_id=answer["job_id"], action="undo")


async def test_the_plan_shows_before_and_after_and_the_result_what_is_pending(assistant, sim):
    answer = await assistant.change("configure_guest", guest="web", memory="+2G", tags=["Edge", "-web"], onboot=False)
    assert "memory: 4 GiB → 6 GiB" in answer["steps"][0]
    assert answer["result"] == {"applied": ["onboot", "tags"], "pending_restart": ["memory"]}
    guest = sim.guests[100]
    assert (guest.config["tags"], guest.config["onboot"], str(guest.pending["memory"])) == ("edge;prod", 0, "6144")
    assert all(request.params["digest"] for request in sim.requests if request.method == "PUT")


@pytest.mark.parametrize("vmid", [100, 201])
async def test_a_vlan_change_keeps_the_mac_and_every_other_option(assistant, sim, vmid):
    guest = sim.guests[vmid]
    guest.config["net0"] += ",firewall=1,mtu=1400"
    before = set(guest.config["net0"].split(","))
    await assistant.change("configure_guest", guest=vmid, vlan=30)
    assert set(guest.config["net0"].split(",")) == before | {"tag=30"}
    await assistant.change("configure_guest", guest=vmid, vlan=0)
    assert set(guest.config["net0"].split(",")) == before


async def test_a_container_gets_a_name_a_second_nic_and_dhcp(assistant, sim):
    await assistant.change("configure_guest", guest="wiki", name="docs", ip="DHCP", cores=3)
    await assistant.change("configure_guest", guest=201, nic="net1", bridge="vmbr0", ip="2001:db8::5/64")
    config = sim.guests[201].config
    assert (config["hostname"], config["cores"]) == ("docs", 3)
    assert "ip=dhcp" in config["net0"] and "gw=" not in config["net0"]
    assert {"name=eth1", "ip6=2001:db8::5/64"} <= set(config["net1"].split(","))


async def test_an_iso_is_inserted_booted_from_and_ejected(assistant, sim):
    await assistant.change("configure_guest", guest="build", iso="netinst", boot_order="ide2, scsi0")
    config = sim.guests[102].config
    assert config["ide2"].startswith("local:iso/debian-13.1.0-amd64-netinst.iso,media=cdrom")
    assert config["boot"] == "order=ide2;scsi0"
    await assistant.change("configure_guest", guest="build", iso="none")
    assert sim.guests[102].config["ide2"] == "none,media=cdrom"


async def test_cloud_init_takes_a_plain_key_waits_for_a_restart_and_hides_the_password(assistant, sim):
    key = "ssh-rsa AAAAB3+x/y== me@host:22"
    await assistant.change("configure_guest", guest="build", options={"ide0": "local-lvm:cloudinit"})
    await assistant.change("power_guests", guests="build", action="start")
    answer = await assistant.change("configure_guest", guest="build", ssh_keys=key, password="hunter22")
    assert "hunter22" not in assistant.text
    assert (answer["risk"], answer["result"]) == ("destructive", {"pending_restart": ["cipassword", "sshkeys"]})
    assert unquote(sim.guests[102].config["sshkeys"]) == key
    assert "error" in await undo(assistant, answer)


async def test_options_are_merged_deleted_and_taken_as_json_text(assistant, sim):
    config = sim.guests[102].config
    config |= {"cpu": "cputype=kvm64,flags=+aes", "balloon": 1024}
    options = '{"cores": 4, "cpu": "host", "agent": {"fstrim_cloned_disks": true}, "balloon": null, "scsi0": "ssd=on"}'
    await assistant.change("configure_guest", guest="build", options=options)
    assert (config["cpu"], config["agent"]) == ("host,flags=+aes", "1,fstrim_cloned_disks=1")
    assert config["scsi0"] == "local-lvm:vm-102-disk-0,size=32G,ssd=1"
    assert "balloon" not in config


async def test_only_what_differs_is_sent(assistant, sim):
    answer = await assistant.call("configure_guest", guest="web", memory="4G", tags="web", protection=False, vlan=0)
    assert answer["status"] == "unchanged"
    answer = await assistant.call("configure_guest", guest="web", cores=2, notes="line one\nline two")
    assert (answer["status"], answer["risk"]) == ("done", "safe")


async def test_a_root_only_option_says_that_no_role_mends_it(assistant):
    answer = await assistant.attempt("configure_guest", guest="dns", options={"features": "keyctl=1"})
    assert answer["error"]["code"] == "root_only"


@pytest.mark.parametrize("vmid", [100, 102, 201])
async def test_a_change_is_undone(assistant, sim, vmid):
    before = dict(sim.guests[vmid].config)
    answer = await assistant.change(
        "configure_guest", guest=vmid, name="other", memory="3G", vlan=7, tags="x", notes="hi"
    )
    assert (await undo(assistant, answer))["status"] == "done"
    assert {k: str(v) for k, v in sim.guests[vmid].config.items()} == {k: str(v) for k, v in before.items()}
    assert not sim.guests[vmid].pending


async def test_an_undo_never_overwrites_a_later_edit(assistant, sim):
    answer = await assistant.change("configure_guest", guest="web", vlan=7)
    sim.guests[100].config["net0"] += ",firewall=1"
    assert (await undo(assistant, answer))["error"]["code"] == "plan_stale"
    assert sim.guests[100].config["net0"].endswith("tag=7,firewall=1")


@pytest.mark.parametrize("vmid", [102, 202])
async def test_a_stopped_guest_becomes_a_template(assistant, sim, vmid):
    sim.guests[vmid].status = "stopped"
    answer = await assistant.change("configure_guest", guest=vmid, name="base", template=True)
    assert (sim.guests[vmid].template, sim.guests[vmid].name, answer["risk"]) == (True, "base", "destructive")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"guest": "web", "template": True}, "is running"),
        ({"guest": 9000, "template": False}, "cannot be turned back"),
        ({"guest": "mail", "cores": 1}, "locked (snapshot-delete)"),
        ({"guest": "web", "bridge": "vmbr7"}, "No bridge"),
        ({"guest": "web", "nic": "net3", "vlan": 4}, "no net3"),
        ({"guest": "web", "ip": "dhcp"}, "no cloud-init drive"),
        ({"guest": "web", "boot_order": ["sata0"]}, "cannot boot"),
        ({"guest": "web", "tags": ["a/b"]}, "cannot be a tag"),
        ({"guest": "web", "options": {"delete": "scsi0"}}, "cannot be set"),
        ({"guest": "web", "options": {"cipassword": "**********"}}, "masked"),
        ({"guest": "web", "memory": "1G", "options": {"balloon": 2048}}, "balloon"),
        ({"guest": "dns", "iso": "netinst"}, "no CD drive"),
        ({"guest": "dns", "password": "hunter22"}, "only when it is created"),
    ],
)
async def test_a_setting_that_cannot_work_is_refused_in_the_plan(assistant, sim, arguments, says):
    assert says in (await assistant.error("configure_guest", **arguments))["message"]
    assert not writes(sim)


@pytest.mark.parametrize(("vmid", "key", "size"), [(100, "scsi0", "34304M"), (200, "rootfs", "9728M")])
async def test_the_boot_disk_grows_by_an_absolute_size(assistant, sim, vmid, key, size):
    answer = await assistant.change("configure_disk", guest=vmid, size="+1.5G")
    assert sim.guests[vmid].config[key].endswith(f"size={size}")
    assert [request.params["size"] for request in sim.requests if request.method == "PUT"] == [size]
    assert ".5 GiB" in answer["summary"]
    assert (await assistant.call("configure_disk", guest=vmid, size=size))["status"] == "unchanged"


async def test_limits_are_set_swapped_cleared_and_undone_beside_the_other_options(assistant, sim):
    config, disk = sim.guests[100].config, "local-lvm:vm-100-disk-0,discard=on"
    config["scsi0"] = f"{disk},bps_max_length=30,mbps=10,mbps_max=50,size=32G"
    await assistant.change("configure_disk", guest="web", limits={"mbps_rd": 25.5, "iops": 500})
    assert config["scsi0"] == f"{disk},iops=500,mbps_rd=25.5,size=32G"
    answer = await assistant.change("configure_disk", guest="web", limits={"mbps_rd": 0, "iops": 0})
    assert config["scsi0"] == f"{disk},size=32G"
    await undo(assistant, answer)
    assert config["scsi0"] == f"{disk},iops=500,mbps_rd=25.5,size=32G"


@pytest.mark.parametrize(("vmid", "key", "path"), [(102, "scsi1", None), (202, "mp0", "/data")])
async def test_a_disk_is_added_moved_grown_detached_and_put_back(assistant, sim, vmid, key, path):
    guest = sim.guests[vmid]
    guest.status = "stopped"
    added = await assistant.change("configure_disk", guest=vmid, disk="new", size="10G", mount_path=path)
    assert (added["result"]["disk"], added["result"]["storage"]) == (key, "local-lvm")
    assert ("backup=1" in guest.config[key]) == bool(path)
    moved = await assistant.change("configure_disk", guest=vmid, disk=key, storage="tank", size="12G")
    volume, attached = moved["result"]["volume"], guest.config[key]
    assert (volume.startswith("tank:"), sim.volume(guest.node, volume).size) == (True, 12 * GIB)
    assert guest.config["unused0"].startswith("local-lvm:")
    detached = await assistant.change("configure_disk", guest=vmid, disk=key, detach=True)
    assert (key in guest.config, guest.config["unused1"]) == (False, volume)
    await undo(assistant, detached)
    assert guest.config[key] == attached


async def test_deleting_the_source_of_a_move_is_destructive(assistant, sim):
    answer = await assistant.change("configure_disk", guest="web", storage="ceph-vm", delete_source=True)
    assert answer["risk"] == "destructive"
    assert sim.volume("pve1", "local-lvm:vm-100-disk-0") is None


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"guest": "web", "size": "10G"}, "has 32 GiB, and cannot shrink"),
        ({"guest": "web", "size": "40"}, "unit"),
        ({"guest": "web", "disk": "scsi1", "size": "40G"}, "No attached disk"),
        ({"guest": "web"}, "No change"),
        ({"guest": "web", "detach": True}, "needs `disk`"),
        ({"guest": "web", "limits": {"bps": 100}}, "not a limit"),
        ({"guest": "web", "limits": {"mbps": 100, "mbps_rd": 5}}, "conflicts"),
        ({"guest": "web", "limits": {"mbps_max": 100}}, "needs mbps"),
        ({"guest": "web", "limits": {"iops": 1.5}}, "cannot be 1.5"),
        ({"guest": "gitlab", "storage": "ceph-vm", "delete_source": True}, "snapshots"),
        ({"guest": "dns", "limits": {"mbps": 5}}, "container"),
        ({"guest": "dns", "storage": "tank"}, "running container"),
        ({"guest": "dns", "disk": "new", "size": "1G"}, "mount_path"),
        ({"guest": "dns", "disk": "rootfs", "detach": True}, "rootfs"),
    ],
)
async def test_a_disk_change_that_cannot_work_is_refused_in_the_plan(assistant, sim, arguments, says):
    assert says in (await assistant.error("configure_disk", **arguments))["message"]
    assert not writes(sim)


async def test_memory_and_disk_grow_in_one_plan(assistant, sim):
    await assistant.change("configure_guest", guest="build", memory="16G", disk_size="+10G")
    assert (sim.guests[102].memory, sim.guests[102].disks[0].size) == (16 << 30, 42 << 30)
    assert "shrink" in (await assistant.error("configure_guest", guest="build", disk_size="10G"))["message"].lower()


async def test_a_fraction_of_a_size_is_kept_and_echoed(assistant, sim):
    answer = await assistant.change("configure_disk", guest="build", disk="new", size="1.5G")
    assert "1.5 GiB" in answer["summary"]
    assert sim.guests[102].config["scsi1"].endswith("size=1536M")


async def test_a_vm_gets_notes_and_a_serial_console(assistant, sim):
    await assistant.change("configure_guest", guest="build", notes="Grüße\nfrom CI", options={"serial0": "socket"})
    assert (sim.guests[102].config["description"], sim.guests[102].config["serial0"]) == ("Grüße\nfrom CI", "socket")
