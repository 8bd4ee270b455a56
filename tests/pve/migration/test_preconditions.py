"""A dry run says what Proxmox would say. Each refusal is held against the same request, sent raw."""

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.state.extras import ResourceMapping
from pve_steward.simulator.state.replication import ReplicationJob
from tests.harness import writes

ISO = "local:iso/debian-13.1.0-amd64-netinst.iso"


@pytest.fixture
def sim():
    sim = presets.build("healthy")
    sim.add_storage("files", "dir")
    sim.add_storage("btr", "btrfs")
    sim.add_storage("chained", "dir", options={"snapshot-as-volume-chain": 1})
    return sim


async def refusal(assistant, sim, guest, node="pve2", storage=None):
    """What the dry run says of a migration that Proxmox does refuse."""
    where = {"node": node} | ({"storage": storage} if storage else {})
    error = await assistant.error("migrate_guests", guests=[guest.vmid], dry_run=True, **where)
    assert not writes(sim)
    is_vm = guest.kind == "qemu"
    params = {"target": node} | ({"online": 1, "with-local-disks": 1} if is_vm else {"restart": 1})
    if storage:
        params["targetstorage" if is_vm else "target-storage"] = storage
    path = f"/nodes/{guest.node}/{guest.kind}/{guest.vmid}/migrate"
    await assistant.attempt("write_api", method="POST", path=path, params=params)
    assert (writes(sim), guest.node) == ([f"POST {path}"], "pve1")
    return f"{error['message']} {error['next']}"


async def moves(assistant, guest, node="pve2", **arguments):
    answer = await assistant.change("migrate_guests", guests=[guest.vmid], node=node, **arguments)
    assert guest.node == node
    return answer


def add_drive(sim, guest, key, storage, format="raw", suffix="", options=""):
    volid = sim.storages[storage].allocate(guest.node, guest.vmid, 4 << 20, "images", 0, format, suffix)
    guest.config[key] = f"{volid}{options},size=4M"


async def test_a_replicated_vm_moves_live_only_to_its_replica(assistant, sim):
    guest = sim.add_guest(300, storage="tank")
    sim.replication["300-0"] = ReplicationJob("300-0", "pve3")
    assert "only to its replica, on pve3" in await refusal(assistant, sim, guest)
    guest.status = "stopped"
    await moves(assistant, guest)


async def test_a_replica_that_is_being_removed_is_no_destination(assistant, sim):
    guest = sim.add_guest(300, storage="tank")
    sim.replication["300-0"] = ReplicationJob("300-0", "pve2", {"remove_job": "full"})
    assert "being removed" in await refusal(assistant, sim, guest)


@pytest.mark.parametrize(
    ("kind", "source", "target", "says"),
    [
        ("lxc", "tank", "local-lvm", "rootfs (subvol) from tank (zfspool) to local-lvm (lvmthin)"),
        ("lxc", "local-lvm", "tank", "rootfs (raw) from local-lvm (lvmthin) to tank (zfspool)"),
        ("qemu", "tank", "files", "Start the VM and move it live"),
        ("qemu", "files", "local-lvm", "scsi0 (qcow2)"),
    ],
)
async def test_a_disk_at_rest_needs_a_stream_that_both_storages_know(assistant, sim, kind, source, target, says):
    guest = sim.add_guest(300, kind=kind, storage=source, status="stopped")
    assert says in await refusal(assistant, sim, guest, storage=target)
    if kind == "qemu":
        guest.status = "running"
        await moves(assistant, guest, storage=target)


@pytest.mark.parametrize(
    ("key", "format", "suffix", "options", "target"),
    [
        ("ide2", "qcow2", "cloudinit", ",media=cdrom", "btr"),
        ("tpmstate0", "raw", "", "", "tank"),
    ],
)
async def test_a_running_vm_has_drives_that_are_not_mirrored(assistant, sim, key, format, suffix, options, target):
    guest = sim.add_guest(300, storage="files")
    add_drive(sim, guest, key, "files", format, suffix, options)
    assert f"cannot send {key} ({format})" in await refusal(assistant, sim, guest, storage=target)
    await moves(assistant, guest)


@pytest.mark.parametrize("device", [{"hostpci0": "mapping=gpu"}, {"usb0": "mapping=gpu"}, {"virtiofs0": "gpu"}])
async def test_a_mapping_that_a_node_lacks_keeps_the_vm_from_it(assistant, sim, device):
    sim.mappings["gpu"] = ResourceMapping(["pve1", "pve2"])
    sim.nodes["pve3"].memory *= 8
    guest = sim.add_guest(300, status="stopped", config=device)
    assert f"lacks the mapped devices of {min(device)}" in await refusal(assistant, sim, guest, "pve3")
    await assistant.change("migrate_guests", guests=[300])
    assert guest.node == "pve2"


async def test_a_mapped_device_moves_live_only_if_its_mapping_says_so(assistant, sim):
    sim.mappings["gpu"] = ResourceMapping(["pve1", "pve2"])
    guest = sim.add_guest(300, hostpci0="mapping=gpu")
    assert "cannot move live (hostpci0). Shut it down" in await refusal(assistant, sim, guest)
    sim.mappings["gpu"].migrates_live = True
    await moves(assistant, guest)


async def test_snapshots_move_inside_qcow2_but_not_as_a_volume_chain(assistant, sim):
    chained, plain = (sim.add_guest(storage=name, status="stopped") for name in ("chained", "files"))
    for guest in (chained, plain):
        sim.add_snapshot(guest.vmid, "old")
    assert "which are volume chains" in await refusal(assistant, sim, chained)
    await moves(assistant, plain)


@pytest.mark.parametrize(("kind", "key", "options"), [("qemu", "scsi1", ""), ("lxc", "mp0", ",mp=/data")])
async def test_a_local_disk_that_is_in_no_snapshot_moves(assistant, sim, kind, key, options):
    guest = sim.add_guest(300, kind=kind, storage="ceph-vm")
    sim.add_snapshot(300, "old")
    add_drive(sim, guest, key, "local-lvm", options=options)
    await moves(assistant, guest)


async def test_an_iso_that_only_a_snapshot_holds_is_named(assistant, sim):
    guest = sim.add_guest(300, storage="ceph-vm", ide2=f"{ISO},media=cdrom")
    sim.add_snapshot(300, "installed")
    guest.config["ide2"] = "none,media=cdrom"
    assert f"a snapshot holds the local ISO {ISO}" in await refusal(assistant, sim, guest)


async def test_a_template_stays_with_its_linked_clones(assistant, sim):
    guest = sim.add_guest(300, storage="tank", status="stopped")
    await assistant.change("configure_guest", guest="300", template=True)
    await assistant.change("clone_guest", guest="300", name="child")
    sim.requests.clear()
    assert "linked clones rest on" in await refusal(assistant, sim, guest)


async def test_a_container_with_a_device_goes_only_where_it_is_sent(assistant, sim):
    guest = sim.add_guest(300, kind="lxc", dev0="/dev/dri/renderD128")
    assert "Name a `node`" in (await assistant.error("migrate_guests", guests=[300]))["next"]
    assert "only if that has the devices of dev0" in (await moves(assistant, guest))["warnings"][0]


async def test_a_clone_is_not_made_if_it_could_not_move_to_its_node(assistant, sim):
    sim.mappings["gpu"] = ResourceMapping(["pve1", "pve2"])
    sim.add_guest(300, hostpci0="mapping=gpu")
    error = await assistant.error("clone_guest", guest="300", name="copy", node="pve3")
    assert ("lacks the mapped devices" in error["message"], writes(sim)) == (True, [])
    await assistant.change("clone_guest", guest="300", name="copy", node="pve2", vmid=301)
    assert sim.guests[301].node == "pve2"


async def test_every_disk_of_a_clone_counts_in_its_move(assistant, sim):
    add_drive(sim, sim.add_guest(300, disk_gib=0.25), "scsi1", "local-lvm")
    answer = await assistant.change("clone_guest", guest="300", name="copy", node="pve2")
    assert answer["steps"][-1].endswith("copies 260 MiB")


async def test_a_nodes_reboot_names_the_ha_guests_that_cannot_leave(assistant, sim):
    sim.add_guest(300, "free", storage="ceph-vm", ha="started")
    sim.add_guest(301, "tied", storage="ceph-vm", ha="started", hostpci0="0000:01:00.0")
    plan = await assistant.call("power_node", node="pve1", action="reboot", dry_run=True)
    assert [text.rpartition(": ")[2] for text in plan["warnings"] if "cannot migrate" in text] == ["tied (301)."]


async def test_a_stopped_guest_goes_to_a_named_node_that_lacks_its_bridge(assistant, sim):
    sim.nodes["pve1"].bridges.append("vmbr5")
    guest = sim.add_guest(300, status="stopped", net1="virtio=BC:24:11:00:00:09,bridge=vmbr5")
    assert "lacks the bridge vmbr5" in (await assistant.error("migrate_guests", guests=[300]))["message"]
    assert "vmbr5" in " ".join((await moves(assistant, guest))["warnings"])


async def test_a_bridge_that_is_hidden_from_the_token_is_not_called_missing(connect, sim):
    for node in sim.nodes.values():
        node.bridges.append("vmbr5")
    guest = sim.add_guest(300, storage="ceph-vm", net1="virtio=BC:24:11:00:00:09,bridge=vmbr5")
    rights = {"/vms": "PVEVMAdmin", "/storage": "PVEDatastoreUser", "/sdn/zones/localnetwork/vmbr0": "PVESDNUser"}
    sim.add_token("vm@pve!t", "secret", rights)
    await moves(await connect(sim, target={"token_id": "vm@pve!t", "token_secret": "secret"}), guest)


async def test_a_thin_storage_is_overcommitted_only_if_it_is_named(assistant, sim):
    sim.add_storage("thick", "lvm")
    guest = sim.add_guest(300, storage="tank")
    guest.config["scsi0"] = guest.config["scsi0"].partition(",")[0] + ",size=9T"
    assert "`storage`" in (await assistant.error("migrate_guests", guests=[300], node="pve2"))["next"]
    error = await assistant.error("migrate_guests", guests=[300], node="pve2", storage="thick")
    assert "no room" in error["message"]
    plan = await assistant.call("migrate_guests", guests=[300], node="pve2", storage="tank", dry_run=True)
    assert "Overcommitted" in " ".join(plan["warnings"])
