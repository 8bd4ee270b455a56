"""Each printed recipe, applied to a cluster that has never heard of us, serves every tool of its level."""

import pytest

from pve_steward.cli.onboarding import recipes
from pve_steward.config.settings import ACCESS_ORDER
from pve_steward.simulator import presets
from pve_steward.simulator.privileges import Rights
from tests.cli.pveum import apply_pveum

TOKEN = "new@pve!mcp"
NAS = "TrueNas_NVMe"
LOGIN = {"user": "admin", "password": "long-enough", "ip": "dhcp"}

CALLS = {
    "read": [
        ("describe_cluster", {}),
        ("check_health", {"include": ["guests", "security"]}),
        ("get_node", {"include": ["certificates", "disks", "network", "services", "time", "updates"]}),
        ("get_metrics", {"guest": "web"}),
        ("get_metrics", {"node": "pve1"}),
        ("get_metrics", {"storage": NAS}),
        *(("read_logs", {"source": source, "node": "pve1"}) for source in ("cluster", "firewall", "journal", "tasks")),
        ("read_logs", {"source": "firewall", "guest": "web"}),
        ("list_guests", {"guests": ["web", "dns"], "addresses": True}),
        ("get_guest", {"guest": "web", "include": "addresses agent backups disks firewall ha pending tasks".split()}),
        ("list_snapshots", {}),
        ("list_backups", {}),
        ("analyze_backups", {}),
        ("list_storage", {"growth": True}),
        ("list_volumes", {}),
        ("list_jobs", {}),
        ("search_api", {"query": "list users"}),
        ("read_api", {"path": "/access/users"}),
        ("run_script", {"code": "(await list_guests())['total']"}),
    ],
    "operate": [
        ("power_guests", {"guests": ["db", "dns"], "action": "shutdown"}),
        ("power_guests", {"guests": ["db", "dns"], "action": "start"}),
        ("power_guests", {"guests": ["analytics"], "action": "hibernate"}),
        ("create_snapshot", {"guests": ["web"], "name": "before", "include_ram": True}),
        ("create_guest", {"name": "new-ct", "image": "debian-13-standard", "pool": "production", "start": True}),
        ("create_guest", {"name": "new-vm", "image": "genericcloud", "vlan": 20, "tags": ["lab"], **LOGIN}),
        ("create_guest", {"name": "from-iso", "image": "netinst"}),
        ("clone_guest", {"guest": "debian-cloud", "name": "copy", "full": True, "disk_size": "40G", **LOGIN}),
        ("configure_guest", {"guest": "build", "cores": 3, "memory": "3G", "vlan": 7, "iso": "netinst", "notes": "x"}),
        ("configure_disk", {"guest": "build", "size": "+1G", "limits": {"mbps": 50}}),
        ("configure_disk", {"guest": "build", "storage": "tank"}),
        ("create_backup", {"guests": ["web", "dns"], "notes": "by hand"}),
        ("create_backup", {"guests": ["build"], "storage": NAS, "protected": True}),
        ("schedule_backup", {"job": "nightly", "guests": ["scratch"]}),
        ("restore_backup", {"guest": "web", "new_id": 700}),
        ("restore_backup", {"guest": "dns", "new_id": 701}),
        ("download_image", {"source": "debian-12", "node": "pve1"}),
        ("migrate_guests", {"guests": ["build", "dns"], "node": "pve3"}),
        ("write_api", {"method": "POST", "path": "/cluster/ha/resources", "params": {"sid": "ct:201"}}),
        ("write_api", {"method": "POST", "path": "/pools", "params": {"poolid": "fresh"}}),
    ],
    "full": [
        ("run_command", {"guest": "web", "command": ["hostname"]}),
        ("rollback_snapshot", {"guest": "gitlab", "name": "pre-migration"}),
        ("delete_snapshots", {"guests": ["gitlab"], "max_age_days": 60}),
        ("restore_backup", {"guest": "build", "overwrite": True}),
        ("prune_backups", {"storage": NAS, "max_age_days": 30}),
        ("schedule_backup", {"job": "nightly", "keep_daily": 7}),
        ("schedule_backup", {"job": "weekly", "schedule": "sun 01:00", "storage": NAS, "guests": ["scratch"]}),
        ("download_image", {"source": "https://mirror.example/rescue.iso", "node": "pve1"}),
        ("delete_volumes", {"volumes": ["local-lvm:vm-150-disk-0"], "node": "pve1"}),
        ("delete_guests", {"guests": ["new-ct", "db"], "stop": True}),
        ("write_api", {"method": "POST", "path": "/access/groups", "params": {"groupid": "fresh"}}),
        ("power_node", {"node": "pve2", "action": "reboot"}),
    ],
}
# The only refusals that a recipe may meet, each by the words in which it owns up to them.
OWNED_UP = {
    "/nodes/{node}/apt/update": "pending updates",
    "/nodes/{node}/qemu/{vmid}/firewall/log": "guests' firewall logs",
    "/nodes/{node}/qemu/{vmid}/agent/ping": "VM addresses",
    "/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces": "VM addresses",
}


@pytest.fixture(params=[8, 9])
def sim(request):
    sim = presets.build("demo", request.param)
    # At its limit, a storage takes another backup without pruning only from those who may set retention.
    sim.storages[NAS].options["prune-backups"] = "keep-last=1"
    return sim


@pytest.fixture
def follow(steward, sim):
    async def follow(access):
        words = ["--print", "recipe", "--access", access, "--pve-version", str(sim.version), "--token-id", TOKEN]
        printed = (await steward("init", *words)).stdout
        return printed, await apply_pveum(sim, printed)

    return follow


@pytest.mark.parametrize("access", ACCESS_ORDER)
async def test_a_recipe_is_enough_for_its_level(follow, connect, sim, access):
    printed, secret = await follow(access)
    commands = [{"guests": ["web"], "allow": [["hostname"]]}]
    target = {"token_id": TOKEN, "token_secret": secret, "commands": commands}
    assistant = await connect(sim, target=target, access=access)
    calls = [call for level in ACCESS_ORDER[: ACCESS_ORDER.index(access) + 1] for call in CALLS[level]]
    assert set(assistant.tools) - {tool for tool, _ in calls} <= {"apply_plan", "get_job", "control_job"}
    for tool, arguments in calls:
        if (tool, arguments.get("guest"), arguments.get("source")) == ("read_logs", "web", "firewall"):
            await assistant.raw(tool, **arguments)
        elif assistant.toolbox.catalogue[tool].is_change:
            await assistant.change(tool, **arguments)
        else:
            await assistant.call(tool, **arguments)
    refused = {request.template for request in sim.requests if request.status == 403}
    assert not [path for path in refused if OWNED_UP.get(path, path) not in printed]


async def test_the_read_recipe_grants_nothing_that_can_write_and_names_what_it_hides(follow, sim):
    printed, _ = await follow("read")
    held = {name for acl in sim.access.acls if acl.ugid.startswith("new@") for name in sim.access.roles[acl.role]}
    assert held - sim.access.roles["PVEAuditor"] == {"Sys.Syslog"}
    assert "backup sizes" in printed and "pending updates" in printed


@pytest.mark.parametrize("access", ["operate", "full"])
async def test_no_recipe_lets_the_token_edit_roles_or_users(follow, sim, access):
    await follow(access)
    held = Rights(sim.access, TOKEN).on("/access").keys()
    assert "Sys.Audit" in held and not held & {"Sys.Modify", "Permissions.Modify", "User.Modify", "Realm.AllocateUser"}


@pytest.mark.parametrize("access", ACCESS_ORDER)
async def test_doctor_agrees_with_each_recipe(follow, steward, node, sim, access):
    _, secret = await follow(access)
    login = {"PROXMOX_TOKEN_ID": TOKEN, "PROXMOX_TOKEN_SECRET": secret, "PVE_STEWARD_ACCESS": access}
    output = (await steward("doctor", **node.environment | login)).output
    assert f"enough for access {access}" in output
    assert ", ".join(recipes.withheld_by_recipe(access, sim.version)) in output
