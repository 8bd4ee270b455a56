"""create_guest and clone_guest."""

import asyncio
from urllib.parse import unquote

import pytest

from pve_steward.simulator import Fault, presets
from tests.harness import writes

GIB = 1 << 30
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5+a/b= me@host:22"
CT, CLOUD, ISO = "debian-13-standard", "genericcloud", "ubuntu"


@pytest.fixture(params=[8, 9])
def sim(request):
    return presets.build("demo", version=request.param)


async def made(assistant, sim, tool, **arguments):
    """Creation is safe, so it is done without a confirmation."""
    answer = await assistant.call(tool, **arguments)
    assert (answer["status"], answer["risk"]) == ("done", "safe"), answer
    return sim.guests[answer["result"]["vmid"]], answer


async def test_a_container_is_placed_started_and_reports_its_address(assistant, sim):
    guest, answer = await made(
        assistant, sim, "create_guest", name="box", image="debian-13", type="container", ssh_keys=KEY, start=True
    )
    picked = answer["result"]
    assert (guest.kind, guest.status, guest.config["unprivileged"], guest.node) == ("lxc", "running", 1, picked["node"])
    assert guest.config["rootfs"].startswith(f"{picked['storage']}:")
    assert f"bridge={picked['bridge']}" in guest.config["net0"]
    assert picked["addresses"] == (await assistant.call("get_guest", guest=guest.vmid, include="addresses"))[
        "addresses"
    ].get("eth0")


async def test_a_cloud_image_becomes_a_vm_with_cloud_init(assistant, sim):
    login = {"user": "ops", "password": "correct horse", "ssh_keys": KEY, "ip": "10.20.9.9/16", "gateway": "10.20.0.1"}
    guest, answer = await made(
        assistant, sim, "create_guest", name="app", image=CLOUD, disk_size="1.5G", memory="4 GB", start=True, **login
    )
    assert "size=1536M" in guest.config["scsi0"]
    assert (guest.memory, guest.config["ciuser"], unquote(guest.config["sshkeys"])) == (4 * GIB, "ops", KEY)
    assert guest.config["ipconfig0"] == "ip=10.20.9.9/16,gw=10.20.0.1"
    assert answer["result"]["addresses"] == ["10.20.9.9"]
    assert "1.5 GiB disk" in answer["steps"][0]
    assert "correct horse" not in assistant.text


async def test_a_vm_from_an_iso_goes_where_it_is_told_and_says_why_it_has_no_address(assistant, sim):
    sim.nodes["pve2"].bridges.append("vmbr1")
    where = {"node": "PVE2", "storage": "local-lvm", "bridge": "vmbr1", "vlan": 20, "vmid": 777, "pool": "Lab"}
    where |= {"tags": ["new"]}
    options = {"net0": "firewall=1"}
    guest, answer = await made(
        assistant, sim, "create_guest", name="u", image=ISO, start=True, options=options, **where
    )
    assert (guest.vmid, guest.node, sim.pool_of(777), guest.config["tags"]) == (777, "pve2", "lab", "new")
    assert guest.config["net0"].endswith("bridge=vmbr1,firewall=1,tag=20")
    assert "ubuntu-24.04" in guest.config["ide2"]
    assert "installer" in answer["result"]["no_address"]


async def test_a_silent_agent_is_the_reason_for_no_address(assistant, sim):
    sim.faults.append(Fault(path="*/network-get-interfaces", status=500, message="QEMU guest agent is not running"))
    _, answer = await made(assistant, sim, "create_guest", name="app", image=CLOUD, start=True)
    assert "qemu-guest-agent" in answer["result"]["no_address"]
    assert "Nobody can log in" in answer["warnings"][0]


async def test_the_node_has_the_image_and_the_most_free_memory(assistant, sim):
    sim.nodes["pve1"].memory, sim.nodes["pve3"].memory = 1024 * GIB, 512 * GIB
    for node in ("pve2", "pve3"):
        sim.add_volume("local:vztmpl/alpine-3.22.tar.xz", 1 << 20, node=node)
    guest, _ = await made(assistant, sim, "create_guest", name="a", image="alpine")
    assert guest.node == "pve3"


async def test_a_new_guest_stays_within_the_scope(connect, sim):
    allow = {"guests": ["5000-5010"], "nodes": ["pve2"], "storages": ["local", "local-lvm"]}
    guest, _ = await made(await connect(sim, target={"allow": allow}), sim, "create_guest", name="a", image=CT)
    assert (guest.vmid, guest.node, guest.disks[0].storage) == (5000, "pve2", "local-lvm")


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        ({"image": "debian-13"}, "ambiguous", "genericcloud"),
        ({"image": "fedora"}, "not_found", "download_image"),
        ({"name": "my box"}, "invalid_argument", "my-box"),
        ({"name": "web"}, "already_exists", "web (100)"),
        ({"vmid": 100}, "id_taken", "100"),
        ({"memory": "2048"}, "invalid_argument", "unit"),
        ({"memory": "4T"}, "no_room", "overcommit"),
        ({"disk_size": "90T"}, "no_room", "90 TiB"),
        ({"storage": "TrueNas_NVMe"}, "invalid_argument", "local-lvm"),
        ({"bridge": "vmbr9"}, "not_found", "vmbr0"),
        ({"pool": "labs"}, "not_found", "lab"),
        ({"ip": "10.0.0.5"}, "invalid_argument", "prefix"),
        ({"gateway": "10.0.0.1"}, "invalid_argument", "static"),
        ({"ssh_keys": "-----BEGIN OPENSSH PRIVATE KEY-----"}, "invalid_argument", "public keys"),
        ({"user": "ops"}, "unsupported", "root's"),
        ({"image": ISO, "password": "hunter22"}, "invalid_argument", "installer"),
        ({"options": {"force": 1}}, "invalid_argument", "force"),
    ],
)
async def test_what_cannot_be_created_is_refused_in_the_plan(assistant, sim, arguments, code, says):
    error = await assistant.error("create_guest", **{"name": "box", "image": CT} | arguments)
    assert error["code"] == code
    assert says in assistant.text
    assert not writes(sim)


async def test_a_privileged_container_needs_approval(assistant):
    answer = await assistant.call("create_guest", name="box", image=CT, options={"unprivileged": 0})
    assert (answer["status"], answer["risk"]) == ("needs_confirmation", "destructive")
    assert answer["steps"][0].endswith("; unprivileged: 0")


async def test_parallel_creations_never_collide(connect):
    sim = presets.build("demo", task_seconds=0.01, latency=0.002)
    assistants = [await connect(sim), await connect(sim)]
    calls = [
        assistants[n % 2].call(tool, name=f"n{n}", start=True, **arguments)
        for n, (tool, arguments) in enumerate([("create_guest", {"image": CT}), ("clone_guest", {"guest": 9000})] * 2)
    ]
    answers = await asyncio.gather(*calls)
    assert [sim.guests[answer["result"]["vmid"]].name for answer in answers] == ["n0", "n1", "n2", "n3"]


async def test_the_guest_that_won_the_id_is_never_touched(connect, sim):
    assistant = await connect(sim, confirm="safe")
    plan = await assistant.call("clone_guest", guest=9000, name="mine", cores=7, disk_size="+4G", start=True)
    winner = sim.add_guest(plan["expected"]["vmid"], "theirs", status="stopped")
    before = dict(winner.config)
    answer = await assistant.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    mine = sim.guests[answer["result"]["vmid"]]
    assert (mine.name, mine.cpus, mine.status) == ("mine", 7, "running")
    assert (winner.config, winner.status) == (before, "stopped")


@pytest.mark.parametrize(("tool", "source"), [("create_guest", {"image": CLOUD}), ("clone_guest", {"guest": 9000})])
async def test_a_lost_answer_makes_no_second_guest(assistant, sim, tool, source):
    before = len(sim.guests)
    sim.faults.append(Fault(method="POST", drop="after", times=1))
    guest, _ = await made(assistant, sim, tool, name="once", start=True, **source)
    assert (len(sim.guests), guest.status) == (before + 1, "running")


async def test_a_failure_halfway_says_what_is_left_behind(assistant, sim):
    sim.faults.append(Fault(path="*/resize", task_error="out of space", times=1))
    answer = await assistant.attempt("clone_guest", guest=9000, name="half", disk_size="20G", start=True)
    vmid = answer["result"]["vmid"]
    assert (answer["status"], sim.guests[vmid].status) == ("partial", "stopped")
    assert f"half ({vmid}) exists, unfinished" in assistant.text
    await assistant.change("control_job", job_id=answer["job_id"], action="retry")
    assert (sim.guests[vmid].status, sim.guests[vmid].config["scsi0"][-8:]) == ("running", "size=20G")


async def test_a_template_is_linked_on_another_node_with_cloud_init_growth_and_start(assistant, sim):
    arguments = {"node": "pve3", "disk_size": "+16G", "memory": "+2G", "ssh_keys": KEY, "password": "hunter22"}
    guest, answer = await made(assistant, sim, "clone_guest", guest="debian-cloud", name="c", start=True, **arguments)
    assert (guest.node, guest.status, guest.memory) == ("pve3", "running", 4 * GIB)
    assert guest.config["scsi0"] == f"ceph-vm:base-9000-disk-0/vm-{guest.vmid}-disk-0,size=20G"
    assert unquote(guest.config["sshkeys"]) == KEY
    assert answer["result"]["addresses"]


@pytest.mark.parametrize(("source", "storage"), [("build", None), ("debian-cloud", "tank")])
async def test_a_copy_on_local_storage_reaches_another_node(assistant, sim, source, storage):
    guest, _ = await made(
        assistant, sim, "clone_guest", guest=source, name="c", node="pve2", storage=storage, start=True
    )
    assert (guest.node, guest.status) == ("pve2", "running")
    assert guest.config["scsi0"].startswith(f"{storage or 'local-lvm'}:vm-{guest.vmid}-")


async def test_a_running_container_is_cloned_from_a_snapshot_with_its_own_mac_and_address(assistant, sim):
    sim.add_snapshot(201, "clean")
    guest, _ = await made(assistant, sim, "clone_guest", guest="wiki", name="w2", snapshot="clean", ip="10.20.7.7/16")
    original, copied = (dict(p.split("=") for p in each.config["net0"].split(",")) for each in (sim.guests[201], guest))
    assert {key for key in original if original[key] != copied[key]} == {"hwaddr", "ip"}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"guest": "wiki"}, "only from a snapshot"),
        ({"guest": "wiki", "snapshot": "nope"}, "No snapshot"),
        ({"guest": "build", "full": False}, "not a template"),
        ({"guest": 9000, "full": False, "storage": "tank"}, "stays on"),
        ({"guest": 9000, "disk_size": "1G"}, "cannot shrink"),
        ({"guest": "build", "user": "ops"}, "no cloud-init drive"),
        ({"guest": "mail"}, "locked"),
    ],
)
async def test_what_cannot_be_cloned_is_refused_in_the_plan(assistant, sim, arguments, says):
    sim.add_snapshot(201, "clean")
    assert says in (await assistant.error("clone_guest", name="copy", **arguments))["message"]
    assert not writes(sim)


async def test_an_image_is_not_called_missing_without_naming_the_storage_that_was_not_read(assistant, sim):
    sim.storages["local"].offline_on = {"pve1"}
    error = await assistant.error("create_guest", name="fresh", image="netinst", node="pve1")
    assert "It may be on local on pve1" in error["next"]


async def test_a_user_that_proxmox_would_garble_is_refused(assistant):
    error = await assistant.error("clone_guest", guest="9000", name="copy", user="jürgen")
    assert "outside ASCII" in error["message"]
