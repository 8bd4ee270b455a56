import pytest

from pve_steward.simulator import Fault, presets


@pytest.mark.parametrize("version", [8, 9])
async def test_the_cluster_is_described_with_shared_storage_once(connect, version):
    sim = presets.build("demo", version=version)
    answer = await (await connect(sim, target={"protect": {"guests": ["tag:prod"]}})).read("describe_cluster")
    assert answer["version"].startswith(str(version))
    assert answer["quorum"] == "ok, 3 of 3 nodes online"
    assert [row["node"] for row in answer["storage"] if row["storage"] == "TrueNas_NVMe"] == ["shared"]
    assert [row["node"] for row in answer["storage"] if row["storage"] == "local"] == ["pve1", "pve2", "pve3"]
    assert answer["guests"]["vm"] + answer["guests"]["container"] == len(sim.guests)
    assert answer["next_id"] == sim.next_vmid()
    assert "protects tag:prod" in answer["server_may"]
    assert "warnings" not in answer


@pytest.mark.parametrize(
    ("version", "path", "params"),
    [
        (8, "/cluster/ha/groups", {"group": "near", "nodes": "pve2:2,pve3"}),
        (
            9,
            "/cluster/ha/rules",
            {"rule": "near", "type": "node-affinity", "resources": "vm:101", "nodes": "pve2:2,pve3"},
        ),
    ],
)
async def test_ha_groups_or_rules_are_read_whichever_the_cluster_has(connect, version, path, params):
    assistant = await connect(presets.build("demo", version=version))
    await assistant.change("write_api", method="POST", path=path, params=params)
    [rule] = (await assistant.read("describe_cluster"))["ha_rules"]
    assert (rule["rule"], rule["nodes"]) == ("near", "pve2:2,pve3")


async def test_a_standalone_node_has_no_quorum_to_lose(assistant, sim):
    sim.name = None
    assert (await assistant.call("describe_cluster"))["quorum"] == "standalone"


async def test_a_token_without_rights_is_told_so_with_the_cure(connect, sim):
    sim.add_token("new@pve!mcp", presets.TOKEN_SECRET, {})
    answer = await (await connect(sim, target={"token_id": "new@pve!mcp"})).call("list_guests")
    assert answer["rows"] == []
    assert 'grant="PVEAuditor /*"' in answer["warnings"][0]


async def test_an_auditor_token_is_told_what_it_may_not_do(connect, sim):
    assistant = await connect(
        sim, target={"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}
    )
    assert (await assistant.call("describe_cluster"))["token_may"].startswith("read; not: power (VM.PowerMgmt)")
    error = await assistant.error("power_guests", guests=["build"], action="start")
    assert error["code"] == "permission_denied"
    assert error["next"].startswith("describe_cluster(grant=")


async def test_a_dead_nodes_guests_are_unknown_although_proxmox_says_running(assistant, sim):
    sim.nodes["pve2"].online = False
    answer = await assistant.read("list_guests", guests=["db", "web"])
    assert [(row["status"], row["cpu_pct"] is None) for row in answer["rows"]] == [
        ("running", False),
        ("unknown", True),
    ]
    assert "pve2" in answer["warnings"][0]
    assert (await assistant.call("get_guest", guest="db"))["status"] == "unknown"
    assert [row["node"] for row in (await assistant.read("get_node"))["status"]] == ["pve1", "pve3"]


async def test_a_node_that_hangs_costs_a_warning_that_names_it(connect, sim):
    sim.faults.append(Fault(path="/nodes/pve3/*", hang=True))
    answer = await (await connect(sim, target={"timeout": 0.5})).read("list_snapshots", guests=["107", "105"])
    assert answer["total"] == 2
    assert "win11 (105)" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("selectors", "ids"),
    [
        (["WEB", 200], [100, 200]),
        ("web, dns", [100, 200]),
        ('["web","dns"]', [100, 200]),
        (["100-102", "-db"], [100, 102]),
        (["100 - 102"], [100, 101, 102]),
        (["w?b", "wi*"], [100, 105, 201]),
        (["tag: web", "-node:PVE2", "-node:pve3", "-101-9000"], [100]),
        ([], []),
        ([""], []),
    ],
)
async def test_selectors_as_people_type_them(assistant, selectors, ids):
    assert [row["id"] for row in await assistant.rows("list_guests", guests=selectors)] == ids


@pytest.mark.parametrize(
    ("selectors", "says"),
    [
        (["wbe"], "Did you mean web"),
        (["*", "-wbe"], "Did you mean web"),
        (["*", "-tag:prd"], "Did you mean prod"),
        (["pool:producton"], "Did you mean production"),
        (["node:pve9"], "Did you mean pve"),
        (["-web"], "only excludes"),
        (["colour:red"], "is not a selector"),
        (["110-100"], "is not a selector"),
    ],
)
async def test_a_selector_that_names_nothing_is_an_error(assistant, selectors, says):
    assert says in (await assistant.error("power_guests", guests=selectors, action="stop"))["message"]


async def test_an_ambiguous_name_lists_the_candidates(assistant, sim):
    sim.add_guest(300, "web", node="pve3")
    error = await assistant.error("power_guests", guests=["web"], action="stop")
    assert error["code"] == "ambiguous"
    assert "100 on pve1, 300 on pve3" in error["message"]


async def test_guests_are_filtered_and_sorted(assistant, sim):
    rows = await assistant.rows(
        "list_guests", type="VM", status="stopped", sort="-max_mem_gib", fields=["id", "max_mem_gib"]
    )
    expected = [g for g in sim.guests.values() if g.kind == "qemu" and g.status == "stopped" and not g.template]
    assert {row["id"] for row in rows} == {guest.vmid for guest in expected}
    assert [row["max_mem_gib"] for row in rows] == sorted(
        (int(g.config["memory"]) / 1024 for g in expected), reverse=True
    )


@pytest.mark.parametrize("vmid", [100, 200])
async def test_a_guest_is_found_by_its_ip_and_by_its_mac(assistant, sim, vmid):
    [addresses] = (await assistant.call("get_guest", guest=vmid, include=["addresses"]))["addresses"].values()
    assert [row["id"] for row in await assistant.rows("list_guests", address=addresses[0])] == [vmid]
    mac = next(part[-17:] for part in sim.guests[vmid].config["net0"].split(",") if part.count(":") == 5)
    assert [row["id"] for row in await assistant.rows("list_guests", address=mac.lower().replace(":", "-"))] == [vmid]


async def test_a_silent_agent_is_a_warning_not_an_empty_address(assistant, sim):
    sim.guests[100].agent_silent = True
    answer = await assistant.read("list_guests", guests=["web"], addresses=True)
    assert answer["rows"][0]["addresses"] is None
    assert "agent is not running" in answer["warnings"][0]
    assert "not running" in (await assistant.call("get_guest", guest="web", include=["agent"]))["agent"]


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("guest", ["db", "dns", "build"])
async def test_every_section_of_a_guest_is_read(connect, version, guest):
    assistant = await connect(presets.build("demo", version=version))
    sections = assistant.tools["get_guest"].input_schema["properties"]["include"]["items"]["enum"]
    answer = await assistant.read("get_guest", guest=guest, include=sections)
    assert set(sections) <= set(answer)
    assert answer["ha"]["managed"] == (guest == "db")
    assert answer["disks"][0]["size_gib"] > 0


async def test_a_guests_config_is_what_is_in_force_without_its_secrets(assistant, sim):
    sim.guests[100].pending["cores"] = 8
    sim.guests[100].config |= {
        "description": "password: hunter22",
        "scsi1": "local-lvm:vm-100-disk-1,mbps_rd=50,size=1G",
    }
    answer = await assistant.read("get_guest", guest="web", include=["config", "pending", "disks"])
    assert (answer["config"]["cores"], answer["pending"]) == (2, [{"key": "cores", "now": 2, "after_restart": 8}])
    assert answer["disks"][1]["limits"] == {"mbps_rd": "50"}
    assert "hunter22" not in assistant.text


@pytest.mark.parametrize("version", [8, 9])
async def test_every_section_of_a_node_is_read_whatever_its_case(connect, version):
    assistant = await connect(presets.build("demo", version=version))
    sections = assistant.tools["get_node"].input_schema["properties"]["include"]["items"]["enum"]
    answer = await assistant.read("get_node", node="PVE2", include=sections)
    assert set(answer) == set(sections)
    assert answer["updates"][0]["count"] == 3
    assert "vmbr0" in [row["name"] for row in answer["network"]]


async def test_snapshots_are_listed_by_age(assistant):
    rows = await assistant.rows("list_snapshots", min_age_days=50)
    assert [(row["id"], round(row["age_days"] / 30)) for row in rows] == [(107, 3), (207, 2)]


async def test_a_snapshot_is_taken_and_a_bad_name_gets_a_good_one(assistant, sim):
    await assistant.change("create_snapshot", guests=["web", "dns"], name="pre-upgrade", description="Grüße; a=b")
    assert sim.guests[100].snapshots["pre-upgrade"].description.strip() == "Grüße; a=b"
    assert "pre-upgrade" in sim.guests[200].snapshots
    assert (await assistant.error("create_snapshot", guests=["web"], name="pre-upgrade"))["code"] == "already_exists"
    assert (await assistant.error("create_snapshot", guests=["web"], name="v1.2"))["next"] == "Try snap-v1-2."


async def test_a_stale_lock_is_reported_with_the_unlock_command_and_left_alone(assistant, sim):
    error = await assistant.error("create_snapshot", guests=["mail"], name="s1")
    assert (error["code"], sim.guests[104].config["lock"]) == ("locked", "snapshot-delete")
    assert "qm unlock" in error["next"]
