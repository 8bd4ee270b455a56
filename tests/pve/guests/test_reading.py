"""list_guests and get_guest."""

import pytest

from pve_steward.simulator import presets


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


async def test_a_container_on_dhcp_is_asked_for_its_address(assistant, sim):
    ask = {"guest": "dns", "include": ["addresses"]}
    assert (await assistant.call("get_guest", **ask))["addresses"] == {"eth0": ["10.20.0.200"]}
    sim.guests[200].status = "stopped"
    answer = await assistant.call("get_guest", **ask)
    assert (answer["addresses"], "no address" in answer["warnings"][0]) == ({}, True)
