"""Each cure for a missing privilege, judged by the effective rights before and after it."""

import re

import pytest

from pve_steward.cli.onboarding import recipes
from pve_steward.simulator.privileges import Rights
from pve_steward.simulator.state.access import Acl, Group
from tests.cli.pveum import apply_pveum

USER, TOKEN, SECRET = "ann@pve", "ann@pve!mcp", "secret-of-ann"
PATHS = """/ /access /access/groups /nodes /nodes/pve1 /nodes/pve2 /vms /vms/100 /vms/101 /vms/102 /storage
           /storage/local /storage/tank /pool/production /sdn /sdn/zones/localnetwork/vmbr0""".split()

OPERATOR = "PVEAuditor,PVEVMUser,PVESysAdmin"
# The entries of the user, of its group and of the token, as (path, roles, propagate).
SET_UPS = {
    "alike": {USER: [("/", OPERATOR, True)], TOKEN: [("/", OPERATOR, True)]},
    "the user has more": {USER: [("/", "PVEAdmin", True)], TOKEN: [("/", "PVEAuditor", True)]},
    "through a group": {"staff": [("/", "PVEAdmin", True)], TOKEN: [("/", OPERATOR, True)]},
    "deeper entries": {
        USER: [("/", OPERATOR, True), ("/nodes", "PVESysAdmin", True), ("/vms", OPERATOR, False)],
        TOKEN: [("/", OPERATOR, True), ("/nodes/pve1", "PVEAuditor", True), ("/vms", OPERATOR, False)],
    },
    "the ACL is hidden": {
        USER: [("/", "Administrator", True)],
        TOKEN: [(path, OPERATOR, True) for path in ("/vms", "/nodes", "/storage")],
    },
    "a pool": {USER: [("/", "Administrator", True)], TOKEN: [("/pool/production", "PVEVMUser", True)]},
}


@pytest.fixture
def set_up(connect, sim):
    async def set_up(entries):
        sim.add_user(USER, acl={})
        sim.add_token(TOKEN, SECRET, acl={})
        sim.access.groups["staff"] = Group("staff")
        sim.access.users[USER].groups = ["staff"]
        for holder, own in entries.items():
            sim.access.acls += [Acl(path, holder, role, flag) for path, roles, flag in own for role in roles.split(",")]
        return await connect(sim, target={"token_id": TOKEN, "token_secret": SECRET})

    return set_up


def held(sim):
    return {(who, path, name) for who in (USER, TOKEN) for path in PATHS for name in Rights(sim.access, who).on(path)}


async def follow(assistant, sim, text):
    """Does what an error or a warning says, and returns the rights gained. None may be lost."""
    before = held(sim)
    lines = (await assistant.call("describe_cluster", grant=re.search(r'grant="(.*?)"', text)[1]))["grant"]
    await apply_pveum(sim, "\n".join(lines))
    assert before <= held(sim)
    return {(path, name) for _, path, name in held(sim) - before}


@pytest.mark.parametrize("entries", SET_UPS)
@pytest.mark.parametrize(
    ("path", "params", "needed"),
    [
        ("/nodes/pve1/dns", {"search": "lab.example"}, ("/nodes/pve1", "Sys.Modify")),
        ("/cluster/options", {"keyboard": "de"}, ("/", "Sys.Modify")),
        ("/storage/tank", {"content": "images"}, ("/storage", "Datastore.Allocate")),
    ],
)
async def test_the_cure_for_a_403_adds_that_privilege_alone(set_up, sim, entries, path, params, needed):
    assistant = await set_up(SET_UPS[entries])
    gained = set()
    for _ in range(2):  # A token that may not even read it is refused twice.
        answer = await assistant.attempt("write_api", method="PUT", path=path, params=params)
        if "error" in answer:
            gained |= await follow(assistant, sim, answer["error"]["next"])
    assert {need for need in gained if not need[1].endswith(".Audit")} == {needed}
    assert Rights(sim.access, TOKEN).has(*needed)


@pytest.mark.parametrize("entries", SET_UPS)
async def test_the_cure_in_a_plans_warning_lets_it_run(set_up, sim, entries):
    assistant = await set_up(SET_UPS[entries])
    plan = await assistant.call("create_snapshot", guests=[100], name="before", dry_run=True)
    [warning] = [warning for warning in plan["warnings"] if "VM.Snapshot" in warning]
    assert await follow(assistant, sim, warning) == {("/vms/100", "VM.Snapshot")}
    await assistant.change("create_snapshot", guests=[100], name="before")


@pytest.mark.parametrize("entries", SET_UPS)
async def test_a_cure_for_a_whole_branch_stays_within_it(set_up, sim, entries):
    gained = await follow(await set_up(SET_UPS[entries]), sim, 'grant="VM.Migrate /vms/*"')
    assert gained == {(path, "VM.Migrate") for path in PATHS if path.startswith("/vms")}


async def test_a_token_that_cannot_see_its_users_roles_leaves_them_alone(set_up, sim):
    assistant = await set_up({"staff": [("/", "PVEVMAdmin", True)]})
    [warning] = (await assistant.call("list_guests"))["warnings"]
    await follow(assistant, sim, warning)
    assert await assistant.rows("list_guests")


async def test_no_access_is_named_and_left_to_the_administrator(set_up):
    assistant = await set_up(
        {USER: [("/", OPERATOR, True)], TOKEN: [("/", OPERATOR, True), ("/vms/100", "NoAccess", True)]}
    )
    [line] = (await assistant.call("describe_cluster", grant="VM.Audit /vms/100"))["grant"]
    assert line.startswith(f"# {TOKEN} has NoAccess")


@pytest.mark.parametrize("grant", ["Sys.Modify /*", "Administrator /*", "Sys.Modify /;reboot", "Sys.Modfy /", "/"])
async def test_a_grant_that_is_malformed_or_reaches_everything_is_refused(assistant, grant):
    assert (await assistant.error("describe_cluster", grant=grant))["code"] in ("invalid_argument", "not_found")


@pytest.mark.parametrize("entries", ["alike", "the user has more", "through a group", "deeper entries"])
async def test_doctors_cure_takes_nothing_away(set_up, steward, node, sim, entries):
    await set_up(SET_UPS[entries])
    before = held(sim)
    login = {"PROXMOX_TOKEN_ID": TOKEN, "PROXMOX_TOKEN_SECRET": SECRET, "PVE_STEWARD_ACCESS": "full"}
    await apply_pveum(sim, (await steward("doctor", **node.environment | login)).output)
    rights = Rights(sim.access, TOKEN)
    assert before <= held(sim) and rights.has("/vms/100", *recipes.privileges("full", sim.version))
    assert not rights.has("/access", "Sys.Modify")


NARROWED = [("/", "PVEAuditor,PVEDatastoreAdmin", True), ("/storage", "PVEAuditor", False)]
NARROWED_AND_BLIND = [("/", "PVEDatastoreAdmin", True), ("/storage", "PVEAuditor", False)]


@pytest.mark.parametrize(
    ("entries", "grant", "gained"),
    [
        (
            [("/", "PVEAuditor", True), ("/vms", "NoAccess", True), ("/vms/100", "PVEVMUser", False)],
            "VM.Snapshot /vms/100/*",
            set(),
        ),
        *(
            (entries, grant, gained)
            for entries in (NARROWED, NARROWED_AND_BLIND)
            for grant, gained in (
                ("Datastore.AllocateSpace /storage/*", {("/storage", "Datastore.AllocateSpace")}),
                ("Datastore.AllocateSpace /storage", {("/storage", "Datastore.AllocateSpace")}),
                ("VM.Backup /storage/*", set()),
            )
        ),
    ],
)
async def test_a_cure_leaves_a_narrower_entry_as_narrow(set_up, sim, entries, grant, gained):
    assistant = await set_up({USER: [("/", "Administrator", True)], TOKEN: entries})
    if gained:
        assert await follow(assistant, sim, f'grant="{grant}"') == gained
    else:
        [advice] = (await assistant.call("describe_cluster", grant=grant))["grant"]
        assert advice.startswith("# ") and ("NoAccess below" in advice or "Datastore.Allocate," in advice)


async def test_the_health_checks_cure_for_hidden_volumes_takes_nothing_away(set_up, sim):
    assistant = await set_up({USER: [("/", OPERATOR, True)], TOKEN: [("/", OPERATOR, True)]})
    await assistant.call("check_health")
    note = assistant.text.partition("Proxmox hides volumes")[2].replace('\\"', '"')
    assert {name for _, name in await follow(assistant, sim, note)} == {"Datastore.Allocate"}
