"""Walks both of Proxmox's schemas through the tools."""

import re
from collections import Counter

import pytest

from pve_steward.pve.review.risk import effect_of, is_read
from pve_steward.simulator import Fault
from tests.api_schema import operations
from tests.harness import writes

GUEST = "/nodes/pve1/qemu/100"
REFUSED = re.compile(r".*(websocket|proxy|shell|mtunnel|upload|file-restore/download|ticket|openid/(login|auth-url))")
SAFE = re.compile(r"POST .*/(start|resume|snapshot|clone|qemu|aplinfo)|PUT .*/(snapshot/.*/config|content/.*)")


def example(name, rule, values):
    if name in values:
        return values[name]
    if rule.get("enum"):
        return rule["enum"][0]
    if isinstance(rule.get("format"), dict):
        return f"{next(iter(rule['format']))}=1"
    return int(rule.get("minimum", 1)) if rule.get("type") in ("integer", "number", "boolean") else "x"


def request_for(sim, template, info):
    vmid = 200 if "/lxc" in template else 100
    values = {
        "node": "pve1",
        "vmid": vmid if "{vmid}" in template else 700,
        "newid": 700,
        "storage": "local",
        "target": "pve2",
        "sid": "vm:101",
        "snapname": "old",
        "commands": '[{"method":"GET","path":"version"}]',
        "volume": "rootfs" if "/lxc" in template else "local:iso/walk.iso",
        "id": "100-0" if "replication" in template else "nightly",
    }
    declared = info["parameters"].get("properties", {})
    path = re.sub(r"{(.*?)}", lambda found: str(example(found[1], declared.get(found[1], {}), values)), template)
    needed = {name: rule for name, rule in declared.items() if not int(rule.get("optional", 0))}
    return path, {name: example(name, rule, values) for name, rule in needed.items() if f"{{{name}}}" not in template}


@pytest.mark.invalid_requests
@pytest.mark.parametrize("version", [8, 9])
async def test_each_operation_is_read_planned_or_refused_with_a_reason(connect, real_schema, version):
    sim = real_schema(version)
    sim.add_volume("local:iso/walk.iso")
    commands = [{"guests": ["100"], "allow": [["*"], ["*", "*"], ["*", "*", "*"]]}]
    assistant = await connect(sim, target={"commands": commands})
    outcomes, safe = {}, []
    for (method, template), info in operations(version).items():
        path, params = request_for(sim, template, info)
        if is_read(method, path):
            # Most of these are not simulated: what counts is that the request arrives and its answer comes back.
            sim.faults[:] = [Fault(method=method, path=path, body=b'{"data":[{"node":"pve1","seen":1}]}')]
            answer = await assistant.raw("read_api", path=path, params=params)
            sim.faults.clear()
            outcome = "read" if answer.get("rows") == [["pve1", 1]] else answer
        else:
            answer = await assistant.raw("write_api", method=method, path=path, params=params, dry_run=True)
            outcome = "planned" if answer.get("status") == "planned" else answer
            if answer.get("risk") == "safe" and params:
                safe.append(f"{method} {template}")
            if answer.get("error", {}).get("code") == "unsupported" and REFUSED.fullmatch(template):
                outcome = "refused"
        outcomes[method, template] = outcome
    assert not {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, dict)}
    assert [call for call in safe if not SAFE.fullmatch(call)] == []
    assert writes(sim) == [f"POST {GUEST}/agent/fsfreeze-status"]
    counts = Counter(outcomes.values())
    print(version, len(outcomes), dict(counts))
    assert counts["refused"] / len(outcomes) < 0.04


@pytest.mark.parametrize(
    ("request_line", "params", "risk"),
    [
        (f"PUT {GUEST}/config", {"description": "x"}, "safe"),
        (f"PUT {GUEST}/config", {"delete": "scsi1", "force": 0}, "disruptive"),
        (f"PUT {GUEST}/config", {"delete": "scsi1", "force": 1}, "destructive"),
        (f"PUT {GUEST}/config", {"delete": "net1;unused0"}, "destructive"),
        (f"PUT {GUEST}/config", {"delete": "protection"}, "destructive"),
        (f"PUT {GUEST}/config", {"scsi1": "tank:base-9000-disk-0/vm-100-disk-1,ssd=1"}, "disruptive"),
        (f"PUT {GUEST}/config", {"scsi1": "tank:vm-102-disk-0"}, "destructive"),
        (f"PUT {GUEST}/config", {"cdrom": "tank:vm-102-disk-0"}, "destructive"),
        (f"PUT {GUEST}/config", {"scsi1": "file=/dev/sda"}, "destructive"),
        (f"PUT {GUEST}/config", {"sshkeys": "x"}, "destructive"),
        (f"PUT {GUEST}/unlink", {"idlist": "scsi1", "force": 0}, "disruptive"),
        (f"PUT {GUEST}/unlink", {"idlist": "unused0"}, "destructive"),
        (f"POST {GUEST}/agent", {"command": "ping"}, "destructive"),
        (f"POST {GUEST}/clone", {"newid": 700, "invented": 1}, "destructive"),
        (f"DELETE {GUEST}", {"purge": 1}, "destructive"),
        ("POST /nodes/pve1/qemu", {"vmid": 700, "archive": "/root/x.vma"}, "destructive"),
        ("POST /nodes/pve1/lxc", {"vmid": 700, "ostemplate": "local:vztmpl/x", "unprivileged": 1}, "safe"),
        ("POST /nodes/pve1/lxc", {"vmid": 700, "ostemplate": "local:vztmpl/x"}, "destructive"),
        ("POST /nodes/pve1/vzdump", {"vmid": 100}, "destructive"),
        ("POST /nodes/pve1/vzdump", {"vmid": 100, "remove": 0}, "disruptive"),
        ("POST /nodes/pve1/vzdump", {"vmid": 100, "remove": 0, "mode": "snapshot"}, "safe"),
        ("PUT /pools", {"poolid": "lab", "comment": "x"}, "disruptive"),
        ("PUT /pools", {"poolid": "lab", "vms": "100"}, "destructive"),
        ("POST /invented/later", {}, "destructive"),
    ],
)
def test_the_risk_sees_parameters(request_line, params, risk):
    assert effect_of(*request_line.split(), params).risk == risk
