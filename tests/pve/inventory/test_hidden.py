"""Proxmox silently leaves out of its lists what the token may not see."""

import pytest


@pytest.fixture
def with_rights(connect, sim):
    async def with_rights(*paths):
        sim.add_token("narrow@pve!t", "s3cret", dict.fromkeys(paths, "PVEAuditor"))
        return await connect(sim, target={"token_id": "narrow@pve!t", "token_secret": "s3cret"})

    return with_rights


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("list_guests", {}),
        ("list_guests", {"guests": ["db*"]}),
        ("list_snapshots", {}),
        ("get_metrics", {"when": "1h"}),
        ("describe_cluster", {}),
    ],
)
async def test_a_list_that_may_lack_guests_says_so(with_rights, tool, arguments):
    assistant = await with_rights("/nodes", "/storage", "/vms/100")
    assert "VM.Audit" in " ".join((await assistant.call(tool, **arguments))["warnings"])


@pytest.mark.parametrize("tool", ["list_storage", "list_volumes", "list_backups", "describe_cluster"])
@pytest.mark.parametrize("some", [[], ["/storage/local"]])
async def test_a_list_that_may_lack_storages_says_so(with_rights, tool, some):
    assistant = await with_rights("/nodes", "/vms", *some)
    assert "Datastore.Audit" in " ".join((await assistant.call(tool))["warnings"])


@pytest.mark.parametrize(
    ("tool", "arguments", "privilege"),
    [
        ("get_node", {"include": ["network"]}, "SDN.Audit"),
        ("read_api", {"path": "/storage"}, "Datastore.Audit"),
        ("read_api", {"path": "/nodes/pve1/lxc"}, "VM.Audit"),
        ("read_api", {"path": "/pools"}, "Pool.Audit"),
        ("read_api", {"path": "/access/users"}, "Sys.Audit"),
    ],
)
async def test_other_filtered_lists_name_the_privilege(with_rights, tool, arguments, privilege):
    assistant = await with_rights("/nodes")
    assert f"lacks {privilege}" in " ".join((await assistant.call(tool, **arguments))["warnings"])


@pytest.mark.parametrize("tool", ["list_guests", "list_storage", "describe_cluster"])
async def test_an_auditor_of_everything_gets_no_such_warning(with_rights, tool):
    assistant = await with_rights("/")
    assert "hide" not in " ".join((await assistant.call(tool)).get("warnings", ()))
