"""Under `protect`, a write to what all guests share is refused only if it could reach a protected guest.

The protected guest is web (100), on pve1, with its disk on local-lvm and its backups on TrueNas_NVMe and Backups.
"""

import re

import pytest

from pve_steward.pve.review.endpoint import all_endpoints
from pve_steward.simulator import Fault, presets
from pve_steward.simulator.state.access import Acl, Group
from pve_steward.simulator.state.extras import Firewall
from pve_steward.simulator.state.ha import HaGroup, HaResource, HaRule
from tests.api_schema import operations
from tests.harness import writes

PROTECT_WEB = {"protect": {"guests": ["web"]}}
FIREWALL = "/cluster/firewall"
ADDRESS = "cidr=198.51.100.7"
DROP = "type=in action=DROP enable=1"
SUBJECTS = re.compile(r".*/firewall\b|/access|/storage|/cluster/(ha|sdn)|/nodes/{node}/(network|dns|hosts|sdn)")


def request(text):
    method, path, *pairs = text.split(" ")
    return {"method": method, "path": path, "params": dict(pair.split("=", 1) for pair in pairs)}


def rule(**fields):
    return {"type": "in", "action": "ACCEPT", "enable": 1} | fields


def group_rule(name):
    return {"type": "group", "action": name, "enable": 1}


@pytest.fixture
def sim():
    """Each object named for web leads to it, and each named for the lab only to other guests."""
    sim = presets.build("demo")
    sim.guests[100].config |= {
        "net1": "virtio=BC:24:11:00:01:01,bridge=webnet",
        "ide3": "webisos:iso/a.iso,media=cdrom",
    }
    sim.firewalls |= {
        "cluster": Firewall(
            rules=[rule(source="dc/everywhere")],
            ipsets={"webset": ["dc/inset"], "labset": []},
            groups={"webgroup": Firewall(rules=[rule(source="+dc/webset")]), "labgroup": Firewall()},
        ),
        "100": Firewall(rules=[group_rule("webgroup"), rule(dest="Dangling")], ipsets={"own": ["inownset"]}),
        "102": Firewall(rules=[group_rule("labgroup"), rule(source="+labset")]),
        "pve1": Firewall(rules=[rule(source="onnode")]),
        "webnet": Firewall(rules=[rule(type="forward", source="onvnet")]),
    }
    sim.sdn.zones |= {
        "lan": {"zone": "lan", "type": "simple"},
        "tagged": {"zone": "tagged", "type": "vlan", "bridge": "vmbr0"},
    }
    sim.sdn.vnets |= {name: {"vnet": name, "zone": "lan"} for name in ("webnet", "labnet")}
    sim.add_storage("webisos", content="iso")
    sim.add_storage("spare", content="iso")
    sim.add_user("lab@pve", acl={"/vms/102": "PVEVMUser"})
    sim.add_user("member@pve", acl={}, groups=["webteam"])
    sim.access.groups["webteam"] = Group("webteam")
    sim.access.roles |= {"WebRole": sim.access.roles["PVEAuditor"], "Unused": sim.access.roles["PVEAuditor"]}
    sim.access.acls += [Acl("/vms/100", "webteam", "WebRole"), Acl("/vms/100", "gone@pve", "PVEVMUser")]
    sim.access.acls.append(Acl("/vms", "gone", "PVEVMUser"))
    sim.ha.resources |= {sid: HaResource(sid) for sid in ("vm:100", "vm:103", "vm:107", "ct:201")}
    sim.ha.rules["migrate"] = HaRule("migrate", "resource-affinity", "vm:100,vm:107", affinity="negative")
    return sim


HARMLESS = {
    f"POST {FIREWALL}/groups group=fresh": lambda sim: "fresh" in sim.firewalls["cluster"].groups,
    f"POST {FIREWALL}/groups/labgroup {DROP}": lambda sim: sim.firewalls["cluster"].groups["labgroup"].rules,
    f"POST {FIREWALL}/aliases name=fresh {ADDRESS}": lambda sim: "fresh" in sim.firewalls["cluster"].aliases,
    f"POST {FIREWALL}/ipset name=fresh": lambda sim: "fresh" in sim.firewalls["cluster"].ipsets,
    f"POST {FIREWALL}/ipset/labset {ADDRESS}": lambda sim: sim.firewalls["cluster"].ipsets["labset"],
    "PUT /pools poolid=lab storage=spare": lambda sim: "spare" in str(sim.pools["lab"]),
    f"POST /cluster/sdn/vnets/labnet/firewall/rules {DROP}": lambda sim: sim.firewalls["labnet"].rules,
    "POST /nodes/pve1/network iface=vmbr7 type=bridge": lambda sim: "vmbr7" in sim.nodes["pve1"].staged_interfaces,
    "POST /cluster/sdn/zones zone=fresh type=simple": lambda sim: "fresh" in sim.sdn.zones,
    "POST /cluster/sdn/vnets vnet=fresh zone=lan": lambda sim: "fresh" in sim.sdn.vnets,
    "POST /access/groups groupid=fresh": lambda sim: "fresh" in sim.access.groups,
    "POST /access/users userid=fresh@pve groups=operators": lambda sim: "fresh@pve" in sim.access.users,
    "POST /access/users/lab@pve/token/ci": lambda sim: "lab@pve!ci" in sim.access.tokens,
    "DELETE /access/users/lab@pve": lambda sim: "lab@pve" not in sim.access.users,
    "POST /access/roles roleid=Fresh privs=VM.Audit": lambda sim: "Fresh" in sim.access.roles,
    "DELETE /access/roles/Unused": lambda sim: "Unused" not in sim.access.roles,
    "PUT /access/acl path=/vms/201 roles=PVEVMUser users=lab@pve": lambda sim: sim.access.acls[-1].path == "/vms/201",
    "PUT /access/acl path=/pool/lab roles=PVEVMUser users=lab@pve": lambda sim: sim.access.acls[-1].path == "/pool/lab",
    "POST /cluster/ha/rules rule=fresh type=node-affinity resources=ct:201 nodes=pve2": lambda sim: (
        "fresh" in sim.ha.rules
    ),
    "POST /storage storage=fresh type=dir path=/mnt/fresh": lambda sim: "fresh" in sim.storages,
    "POST /storage storage=fresh type=nfs server=192.0.2.50 export=/export/fresh": lambda sim: "fresh" in sim.storages,
    "POST /storage storage=fresh type=zfspool pool=tank": lambda sim: "fresh" in sim.storages,
    "PUT /storage/spare disable=1": lambda sim: not sim.storages["spare"].enabled,
    "DELETE /storage/spare": lambda sim: "spare" not in sim.storages,
}
REACH_WEB = [
    f"POST {FIREWALL}/rules {DROP}",
    f"PUT {FIREWALL}/options enable=1",
    f"POST /nodes/pve1/firewall/rules {DROP}",
    f"POST /nodes/pve1/qemu/100/firewall/rules {DROP}",
    f"POST /cluster/sdn/vnets/webnet/firewall/rules {DROP}",
    f"POST {FIREWALL}/groups/webgroup {DROP}",
    f"DELETE {FIREWALL}/groups/webgroup/0",
    f"POST {FIREWALL}/groups group=other rename=webgroup",
    f"POST {FIREWALL}/ipset/webset {ADDRESS}",
    f"POST {FIREWALL}/ipset name=Management",
    f"POST {FIREWALL}/ipset name=blacklist rename=labset",
    f"POST {FIREWALL}/ipset name=ipfilter-net0",
    *(
        f"POST {FIREWALL}/aliases name={name} {ADDRESS}"
        for name in ("local_network", "everywhere", "dangling", "inset", "inownset", "onnode", "onvnet")
    ),
    f"POST /nodes/pve3/firewall/rules {DROP}",
    "POST /nodes/pve3/network iface=vmbr7 type=bridge cidr=192.0.2.11/24",
    "PUT /nodes/pve3/network",
    "PUT /pools poolid=lab storage=spare,TrueNas_NVMe",
    "PUT /nodes/pve1/network",
    "PUT /nodes/pve1/dns search=lab.example",
    "POST /nodes/pve1/hosts data=#",
    "PUT /cluster/sdn",
    "DELETE /nodes/pve1/network/vmbr0",
    "DELETE /nodes/pve3/network/vmbr0",
    "POST /nodes/pve1/network iface=vmbr0.20 type=vlan",
    "POST /nodes/pve1/network iface=tap100i0 type=bridge",
    "POST /nodes/pve1/network iface=vmbr7 type=bridge cidr=192.0.2.9/24",
    "POST /cluster/sdn/vnets vnet=vmbr0 zone=lan",
    "POST /cluster/sdn/vnets vnet=fresh zone=tagged tag=20",
    "DELETE /cluster/sdn/vnets/webnet",
    *(
        f"PUT /access/acl path={path} roles=Administrator users=lab@pve"
        for path in ("/", "/vms", "vms//100/", "/pool/production", "/storage/local-lvm", "/storage/Backups")
    ),
    "POST /access/users userid=fresh@pve groups=webteam",
    "POST /access/users userid=gone@pve",
    "POST /access/groups groupid=gone",
    "DELETE /access/groups/webteam",
    "PUT /access/users/lab@pve groups=webteam append=1",
    "PUT /access/password userid=member@pve password=long-enough",
    "POST /access/users/member@pve/token/ci",
    f"PUT /access/users/{presets.TOKEN_ID.replace('!', '/token/')} privsep=0",
    "PUT /access/roles/WebRole privs=VM.Allocate",
    "POST /cluster/ha/rules rule=fresh type=node-affinity resources=vm:100 nodes=pve2",
    "POST /cluster/ha/rules rule=fresh type=node-affinity resources=vm:107 nodes=pve1",
    "PUT /cluster/ha/rules/migrate type=resource-affinity resources=vm:103,vm:107",
    "DELETE /cluster/ha/rules/migrate",
    "POST /cluster/ha/status/disarm-ha resource-mode=ignore",
    "DELETE /storage/local-lvm",
    "DELETE /storage/webisos",
    "PUT /storage/Backups prune-backups=keep-last=1",
    "POST /storage storage=fresh type=lvmthin vgname=pve thinpool=data",
    "POST /storage storage=fresh type=dir path=/mnt/spare/../Backups/dump",
    "POST /storage storage=fresh type=dir path=/mnt/pve",
    "POST /storage storage=fresh type=nfs server=nas.lab.example export=/export/TrueNas_NVMe/",
    "POST /storage storage=fresh type=cifs server=192.0.2.50 share=all",
]
CANNOT_BE_TOLD = [
    f"POST {FIREWALL}/aliases name=fresh {ADDRESS} comment=a\n[RULES]",
    "POST /nodes/pve1/network iface=vmbr7 type=bridge bridge_ports=tap100i0",
    "POST /cluster/sdn/vnets vnet=tap100i0 zone=lan",
    "PUT /cluster/sdn/zones/lan mtu=1300",
    "POST /cluster/sdn/vnets/labnet/subnets subnet=192.0.2.0/25 type=subnet",
    "PUT /access/acl path=/nodes/pve3 roles=Administrator users=lab@pve",
    "PUT /access/acl path=/access roles=Administrator users=lab@pve",
    "POST /access/users userid=admin@pam password=long-enough",
    "POST /access/users/root@pam/token/ci",
    "POST /access/domains realm=corp type=ad",
    "POST /storage storage=fresh type=dir path=/mnt/../etc/pve",
    "POST /storage storage=fresh type=lvm vgname=fresh base=san:0.0.1.lun",
    "POST /storage storage=fresh type=iscsi portal=192.0.2.50 target=iqn.2027-01.example:a",
    "POST /storage storage=fresh type=zfspool pool=tank/subvol-100-disk-0",
    "PUT /storage/spare content-dirs=iso=../Backups/dump",
]


@pytest.fixture
def sim_without_schema(sim):
    """Then a request that the simulator lacks gets as far as the gate, as it would on a real node."""
    sim.faults.append(Fault(path="/pve-docs/*", status=404))
    return sim


async def refusal(assistant, sim, text):
    error = await assistant.error("write_api", **request(text))
    assert not writes(sim)
    return error


@pytest.mark.parametrize("text", HARMLESS)
async def test_what_reaches_no_protected_guest_is_done(connect, sim, text):
    assistant = await connect(sim, target=PROTECT_WEB)
    await assistant.change("write_api", **request(text))
    assert HARMLESS[text](sim)


@pytest.mark.invalid_requests
async def test_what_could_reach_a_protected_guest_is_refused_in_its_name(connect, sim_without_schema):
    assistant = await connect(sim_without_schema, target=PROTECT_WEB)
    for text in REACH_WEB:
        error = await refusal(assistant, sim_without_schema, text)
        assert (error["code"], "web (100)" in error["message"]) == ("protected", True), (text, error)


@pytest.mark.invalid_requests
async def test_what_cannot_be_attributed_is_refused(connect, sim_without_schema):
    assistant = await connect(sim_without_schema, target=PROTECT_WEB)
    for text in CANNOT_BE_TOLD:
        assert "cannot be attributed" in (await refusal(assistant, sim_without_schema, text))["message"], text


@pytest.mark.parametrize("allow", [{"guests": ["tag:lab"]}, {"nodes": ["pve1", "pve3"]}, {"storages": ["spare"]}])
@pytest.mark.parametrize("protect", [{}, PROTECT_WEB])
async def test_a_caller_whom_allow_limits_may_send_none_of_them(connect, sim, allow, protect):
    assistant = await connect(sim, target={"allow": allow} | protect)
    for text in HARMLESS:
        assert (await refusal(assistant, sim, text))["code"] == "out_of_scope", text


@pytest.mark.parametrize(
    ("hidden", "text"),
    [
        ("/vms/100", f"POST {FIREWALL}/groups/webgroup {DROP}"),
        ("/sdn/zones/lan/webnet", f"POST {FIREWALL}/aliases name=onvnet {ADDRESS}"),
        ("/storage/local-lvm", "POST /storage storage=fresh type=lvmthin vgname=pve thinpool=data"),
        ("/pool/production", "PUT /access/acl path=/pool/production roles=PVEVMUser users=lab@pve"),
        ("/sdn", f"POST {FIREWALL}/aliases name=onvnet {ADDRESS}"),
        ("/access", "POST /access/users userid=gone@pve"),
    ],
)
async def test_a_list_that_the_token_sees_only_in_part_proves_nothing(connect, sim, hidden, text):
    sim.access.acls.append(Acl(hidden, presets.TOKEN_ID, "NoAccess"))
    assistant = await connect(sim, target=PROTECT_WEB)
    assert re.search("cannot be attributed|the token lacks", (await refusal(assistant, sim, text))["message"])


async def test_rules_that_cannot_be_read_count_against_the_write(connect, sim):
    sim.faults.append(Fault(path="*/qemu/100/firewall/rules", status=500, message="broken"))
    assistant = await connect(sim, target=PROTECT_WEB)
    assert "cannot be told" in (await refusal(assistant, sim, f"POST {FIREWALL}/groups/labgroup {DROP}"))["message"]


async def test_a_group_that_a_protected_guest_takes_up_before_approval_is_left_alone(connect, sim):
    assistant = await connect(sim, target=PROTECT_WEB)
    plan = await assistant.call("write_api", **request(f"POST {FIREWALL}/groups/labgroup {DROP}"))
    sim.firewalls["100"].rules.append(group_rule("labgroup"))
    await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert "web (100)" in assistant.text and not writes(sim)


async def test_the_backups_of_a_deleted_guest_keep_their_storage_protected(connect, sim):
    sim.add_volume("spare:backup/vzdump-qemu-777-2026_01_01-03_00_00.vma.zst", node="pve2", vmid=777)
    sim.storages["spare"].content.append("backup")
    assistant = await connect(sim, target={"protect": {"guests": ["777"]}})
    assert (await refusal(assistant, sim, "DELETE /storage/spare"))["code"] == "protected"


async def test_a_storage_may_not_show_the_folder_that_a_protected_container_binds(connect, sim):
    sim.guests[200].config["mp0"] = "/srv/dns/zones,mp=/zones"
    assistant = await connect(sim, target={"protect": {"guests": ["dns"]}})
    assert (await refusal(assistant, sim, "POST /storage storage=fresh type=dir path=/srv/dns"))["code"] == "protected"


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ({"args": "-drive file=/mnt/data/web.raw"}, "POST /storage storage=fresh type=dir path=/mnt/data"),
        ({"scsi5": "/dev/vgdata/vm-9-disk-0"}, "POST /storage storage=fresh type=lvm vgname=vgdata"),
        ({"vmstatestorage": "spare"}, "DELETE /storage/spare"),
    ],
)
async def test_a_storage_reaches_a_guest_that_uses_it_in_a_roundabout_way(connect, sim, setting, text):
    sim.guests[100].config |= setting
    assert (await refusal(await connect(sim, target=PROTECT_WEB), sim, text))["code"] == "protected"


async def test_the_storage_on_which_a_protected_guests_backup_fleeces_stays(connect, sim):
    sim.backup_jobs["nightly"].options["fleecing"] = "enabled=1,storage=spare"
    assistant = await connect(sim, target=PROTECT_WEB)
    assert (await refusal(assistant, sim, "DELETE /storage/spare"))["code"] == "protected"


async def test_an_ha_group_reaches_its_resources(connect):
    sim = presets.build("demo", version=8)
    sim.ha.groups |= {name: HaGroup(name, "pve1,pve2") for name in ("web", "lab")}
    sim.ha.resources |= {"vm:100": HaResource("vm:100", options={"group": "web"}), "ct:201": HaResource("ct:201")}
    assistant = await connect(sim, target=PROTECT_WEB)
    assert (await refusal(assistant, sim, "PUT /cluster/ha/groups/web nodes=pve3"))["code"] == "protected"
    await assistant.change("write_api", **request("PUT /cluster/ha/resources/ct:201 group=lab"))
    await assistant.change("write_api", **request("PUT /cluster/ha/groups/lab nodes=pve2"))
    assert (sim.ha.resources["ct:201"].options["group"], sim.ha.groups["lab"].nodes) == ("lab", "pve2")


@pytest.mark.parametrize("version", [8, 9])
def test_every_write_of_these_subjects_has_a_record(version):
    declared = [f"{method} {path}" for method, path in operations(version) if method != "GET" and SUBJECTS.match(path)]
    assert len(declared) > 100
    assert [operation for operation in declared if operation not in all_endpoints()] == []
