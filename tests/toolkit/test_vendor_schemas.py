"""What OpenAI's strict mode and Gemini need of a tool. `tests/clients/test_converters.py` runs their converters."""

import json

import jsonschema
import pytest

from tests.harness import writes

COMMANDS = {"commands": [{"guests": ["*"], "allow": [["true"]]}]}
PASSWORD = "correct-horse-battery"


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
async def test_every_schema_keeps_to_what_both_vendors_convert(connect, sim, names):
    tools = (await connect(dict.fromkeys(names, sim), target={"a": COMMANDS})).tools
    assert "run_command" in tools
    for name, tool in tools.items():
        assert set(tool.input_schema) <= {"type", "properties", "required"}, name
        assert tool.input_schema["properties"], f"strict mode takes {name} for an object with free keys"
        for argument in tool.input_schema["properties"].values():
            assert set(argument) <= {"type", "description", "enum", "pattern", "items"}, name
            value = argument.get("items", argument)
            assert value["type"] in ("string", "integer", "number", "boolean"), name
            assert all(isinstance(choice, str) and choice for choice in value.get("enum", [])), name


async def as_a_strict_host_sends(assistant, tool, **arguments):
    jsonschema.validate(arguments, assistant.tools[tool].input_schema)
    return await assistant.attempt(tool, **arguments)


async def test_free_form_objects_work_as_the_text_that_the_schema_asks_for(assistant, sim):
    await as_a_strict_host_sends(assistant, "configure_guest", guest="102", options='{"tablet": 0}')
    await as_a_strict_host_sends(assistant, "configure_disk", guest="102", disk="scsi0", limits='{"iops": 500}')
    path = f"/nodes/{sim.guests[102].node}/qemu/102/config"
    await as_a_strict_host_sends(assistant, "write_api", method="PUT", path=path, params='{"description": "hi"}')
    config = sim.guests[102].config
    assert (str(config["tablet"]), config["description"].strip()) == ("0", "hi") and "iops=500" in config["scsi0"]
    nodes = await as_a_strict_host_sends(assistant, "read_api", path="/cluster/resources", params='{"type": "node"}')
    assert nodes["total"] == len(sim.nodes)


@pytest.mark.parametrize("options", ['{"description": "", "tags": " "}', "null", "{ }", ""])
async def test_a_blank_inside_such_text_unsets_nothing(assistant, sim, options):
    sim.guests[102].config |= {"description": "keep", "tags": "keep"}
    await assistant.change("configure_guest", guest="102", cores=3, options=options)
    assert [str(sim.guests[102].config[key]) for key in ("description", "tags", "cores")] == ["keep", "keep", "3"]


async def test_a_password_in_such_text_is_neither_shown_nor_stored(assistant, sim, tmp_path):
    done = await assistant.change("configure_guest", guest="102", options=json.dumps({"cipassword": PASSWORD}))
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert sim.guests[102].config["cipassword"] and b"cipassword" in stored
    assert PASSWORD not in json.dumps(done) and PASSWORD.encode() not in stored


@pytest.mark.parametrize("options", ["tablet=0", '{"tablet": 0', "[1]"])
async def test_text_that_is_no_object_is_refused_by_name(assistant, sim, options):
    assert "options" in (await assistant.error("configure_guest", guest="102", options=options))["message"]
    assert not writes(sim)


async def test_the_argument_that_gemini_cli_adds_is_ignored_and_others_are_still_refused(assistant, sim):
    assert (await assistant.call("list_guests", wait_for_previous=True))["total"] == len(sim.guests)
    assert "wait_for_next" in (await assistant.error("list_guests", wait_for_next=True))["message"]
