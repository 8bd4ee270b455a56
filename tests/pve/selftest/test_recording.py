"""`pve-steward selftest --record`."""

import json
import re
import stat

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.simulator import Simulator
from pve_steward.simulator.state.nodes import PhysicalDisk

SECRET = "9d3f41aa-7731-4c55-8123-90817263a5b4"
LOGIN = {"token_id": "quokka@corpdir!wombat", "token_secret": SECRET, "url": ["https://gate.numbat.example:8006"]}
LOG = [
    "INFO: VM Name: old-server",
    "ssh to backup7 failed",
    "INFO: starting new backup job: vzdump 100 --notes-template 'the key is in the second container' --mode stop",
    "connect to 203.0.113.77:8007 and [2a01:4f8:77::9c]:22 via fe80::be24:11ff:fe77:1234%vmbr0 failed",
    "net0 BC:24:11:77:66:55 on ip-172-31-44-91.koala.example for ingrid.dugong@platypus.example",
    "hook: the doorcode is 48151623, password=Tr0ub4dor-99118427",
    f"token {SECRET} moved payroll-01 from Kookaburra to pve7 at 03:00:15",
]
PLANTED = (
    "quokka corpdir wombat numbat kookaburra pve7 backup7 payroll echidna bilby "
    "wallaby cassowary possum koala dugong ingrid "
    "platypus galah bandicoot lyrebird doorcode 48151623 tr0ub4dor 99118427 203.0.113 2a01 4f8 be24 77:66:55 172-31 "
    "198.51.100 s6gdnx0r 7305519284 aaaac3nza 9d3f41aa 90817263 old-server"
).split()
PLANTED += ["second container", "backup of the world", "8812345"]


@pytest.fixture
def sim():
    sim = Simulator()
    sim.name = "bandicoot"
    sim.add_node("Kookaburra", ip="198.51.100.23", disks=[PhysicalDisk("/dev/sda")])
    sim.add_node("pve7", ip="198.51.100.24")
    sim.add_storage("echidna", "nfs", ["images", "backup"], options={"server": "nas.galah.example"})
    sim.add_storage("smb", "cifs", ["iso"], options={"share": "backup-8812345"})
    sim.add_token(LOGIN["token_id"], SECRET)
    settings = {
        "tags": "wallaby;cassowary",
        "description": "backup of the world\npossum",
        "sshkeys": "ssh-ed25519%20AAAAC3NzaC1lZDI1NTE5%20ingrid%40platypus",
        "searchdomain": "lyrebird.example",
        "ipconfig0": "ip=203.0.113.5/24,ip6=2a01:4f8:77::5/64",
        "scsi1": "/dev/disk/by-id/ata-Disk_S6GDNX0R,serial=7305519284",
        "net0": "virtio=BC:24:11:77:66:55,bridge=vmbr0",
    }
    sim.add_guest(100, storage="echidna", config={"name": "VM 100"})
    sim.add_guest(101, "backup", storage="echidna", ha="started")
    sim.add_guest(102, "payroll-01", storage="echidna", pool="bilby", config=settings)
    sim.add_snapshot(102, "before-possum", description="backup of the world")
    sim.add_backup(102, "echidna", notes="payroll-01")
    for node in sim.nodes:
        sim.add_task("vzdump", 102, node=node, user="ingrid@corpdir", log=LOG, error="storage 'echidna' is not online")
    return sim


@pytest.mark.posix
def test_the_file_is_private_and_holds_nothing_that_was_planted(selftest, sim, tmp_path):
    file = tmp_path / "record.jsonl"
    file.write_text("an older file, which all may read")
    file.chmod(0o644)
    run = selftest(sim, "--changes", "--yes", "--record", str(file), target=LOGIN, tools=["-run_script"])
    assert run.status == 0, run.output
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert len([row for row in rows if "method" in row]) == len(sim.requests)
    text = "\n".join(re.findall(r'"(?:[^"\\]|\\.)*"', file.read_text())).lower()
    text = re.sub(r"(:[0-9a-f]{8,9}){3}:", ":", text)  # A task's process and time may spell a piece of an address.
    assert all(f'"{field}"' in text for field in ("sshkeys", "scsi1", "ipconfig0", "tags", "notes"))
    assert [word for word in PLANTED if word in text] == []
    assert not re.search(r'"name": "backup"', file.read_text())


def test_the_file_still_shows_the_fault(selftest, sim, tmp_path):
    message = "storage 'echidna' is not online on node Kookaburra (198.51.100.23)"
    sim.faults.append(Fault(path="*/102/snapshot", status=500, message=message))
    selftest(sim, "--record", str(tmp_path / "record"), target=LOGIN)
    rows = [json.loads(line) for line in (tmp_path / "record").read_text().splitlines()]

    def data(ending):
        return next(row["answer"]["data"] for row in rows if row.get("path", "").endswith(ending))

    guest = next(row for row in data("/cluster/resources") if row.get("vmid") == 102)
    node, storage = guest["node"], data("/102/config")["scsi0"].partition(":")[0]
    address = next(row["ip"] for row in data("/cluster/status") if row["name"] == node)
    [failed] = [row for row in rows if row.get("status") == 500 and row["path"].endswith("/snapshot")]
    assert failed["path"] == f"/nodes/{node}/qemu/102/snapshot"
    assert failed["answer"]["message"].strip() == f"storage '{storage}' is not online on node {node} ({address})"
    assert [row["check"] for row in rows if row.get("verdict") == "FAIL"] == ["list_snapshots"]
    assert (guest["type"], guest["status"], guest["maxmem"]) == ("qemu", "running", 2 << 30)
    text = json.dumps(rows)
    assert re.search(rf"/nodes/{node}/tasks/UPID:{node}:\w+:\w+:\w+:vzdump:102:\w+@\w+:/log", text)
    assert "/vm-102-disk-0" in data("/102/config")["scsi0"]
    assert f"{storage}:backup/vzdump-qemu-102-" in text
    assert f"moved {guest['name']} from {node} to " in text and " at 03:00:15" in text


def test_a_file_that_cannot_be_written_is_told_at_once(selftest, tmp_path):
    sim = presets.build("healthy")
    run = selftest(sim, "--record", str(tmp_path / "no-such-folder" / "record"))
    assert run.status == 1 and "Cannot write" in run.output and not sim.requests
