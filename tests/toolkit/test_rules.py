"""The design's rules, over every tool."""

import json
import re

import jsonschema
import pytest

TOOLS = {
    "describe_cluster check_health get_node get_metrics read_logs list_guests get_guest list_snapshots list_backups "
    "analyze_backups list_storage list_volumes search_api read_api run_script list_jobs get_job": True,
    "power_node power_guests create_guest clone_guest configure_guest configure_disk migrate_guests delete_guests "
    "create_snapshot rollback_snapshot delete_snapshots create_backup restore_backup prune_backups schedule_backup "
    "download_image delete_volumes write_api apply_plan control_job run_command": False,
}
READ_ONLY = {name: read_only for names, read_only in TOOLS.items() for name in names.split()}
COMMANDS = {"commands": [{"guests": ["*"], "allow": [["true"]]}]}


@pytest.fixture(params=["one cluster", "two clusters"])
async def tools(connect, sim, request):
    if request.param == "one cluster":
        return (await connect(sim, target=COMMANDS)).tools
    return (await connect({"a": sim, "b": sim}, target={"a": COMMANDS})).tools


async def test_the_tools_are_those_of_the_design_with_true_annotations(tools):
    assert {name: tool.annotations.read_only_hint for name, tool in tools.items()} == READ_ONLY
    harmless = {name for name, tool in tools.items() if not tool.annotations.destructive_hint and not READ_ONLY[name]}
    assert harmless <= {"create_snapshot", "clone_guest"}
    assert all(tool.title and 20 < len(tool.description) < 1000 for tool in tools.values())


async def test_input_schemas_are_flat_and_every_argument_is_described(tools):
    for name, tool in tools.items():
        schema, text = tool.input_schema, json.dumps(tool.input_schema)
        jsonschema.Draft7Validator.check_schema(schema)
        assert schema["type"] == "object"
        assert len(text) < 4096
        assert not re.search(r'"(\$ref|anyOf|oneOf|allOf|not|if)":|"type": (\[|"null")', text), name
        for argument, each in schema["properties"].items():
            assert each.get("description"), (name, argument)
            assert each["type"] != "array" or "type" in each["items"], (name, argument)


async def test_output_schemas_name_real_fields(tools):
    for name, tool in tools.items():
        jsonschema.Draft7Validator.check_schema(tool.output_schema)
        assert set(tool.output_schema["properties"]) - {"warnings"}, name
        assert "$ref" not in json.dumps(tool.output_schema)


async def test_every_change_tool_takes_dry_run_and_wait_seconds(tools):
    for name, tool in tools.items():
        if not READ_ONLY[name] and name != "apply_plan":
            assert {"dry_run", "wait_seconds"} <= set(tool.input_schema["properties"]), name


async def test_run_command_is_off_unless_configured_and_target_appears_only_with_several_clusters(assistant):
    assert set(assistant.tools) == set(READ_ONLY) - {"run_command"}
    assert not any("target" in tool.input_schema["properties"] for tool in assistant.tools.values())
    assert len(assistant.client.instructions) < 2000


@pytest.mark.parametrize(
    ("choice", "listed"),
    [
        (["snapshots", "-rollback_snapshot", "-always"], {"list_snapshots", "create_snapshot", "delete_snapshots"}),
        (["get_guest"], {"get_guest", "list_jobs", "get_job", "apply_plan", "control_job"}),
        (["-api"], set(READ_ONLY) - {"search_api", "read_api", "run_script", "write_api", "run_command"}),
    ],
)
async def test_tools_are_picked_by_toolset_name_and_exclusion(connect, sim, choice, listed):
    assistant = await connect(sim, tools=choice)
    assert set(assistant.tools) == listed
    assert (await assistant.error("read_api", path="/version"))["code"] == "access_denied"


async def test_read_access_wins_over_a_tool_enabled_by_name(connect, sim):
    assert "power_guests" not in (await connect(sim, access="read", tools=["power_guests"])).tools


async def test_types_are_forgiven_but_never_names(assistant):
    assert (await assistant.call("list_guests", guests=100, limit="1", addresses="no", sort=None))["total"] == 1
    error = await assistant.error("list_guests", guest="web")
    assert (error["code"], error["message"]) == ("invalid_argument", "Unknown name `guest`. Did you mean guests?")
