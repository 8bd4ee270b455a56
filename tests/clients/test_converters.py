"""The converters of openai-agents and google-genai, in an environment of their own."""

import json
import subprocess
import sys

import jsonschema
import pytest

from tests.clients.node import FOLDER

COMMANDS = {"commands": [{"guests": ["*"], "allow": [["true"]]}]}
FREE_FORM = {"options", "limits", "params"}


@pytest.mark.external
@pytest.mark.timeout(600)
async def test_every_tool_converts_for_openai_and_gemini_with_its_free_form_arguments(connect, sim, tmp_path):
    tools = []
    for names in (["a"], ["a", "b"]):
        for settings in ({}, {"access": "read"}, {"tools": ["compact"]}):
            assistant = await connect(dict.fromkeys(names, sim), target={"a": COMMANDS}, **settings)
            tools += assistant.tools.values()
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", "-r", FOLDER / "converters.txt"], check=True)

    listed = json.dumps([tool.model_dump(mode="json", by_alias=True) for tool in tools])
    printed = subprocess.check_output([python, FOLDER / "convert.py"], input=listed, text=True)

    tried = set()
    for tool, converted in zip(tools, json.loads(printed), strict=True):
        assert converted["is_strict"], tool.name
        for vendor, schema in converted["schemas"].items():
            assert set(schema["properties"]) == set(tool.input_schema["properties"]), (vendor, tool.name)
            for name in FREE_FORM & set(schema["properties"]):
                assert schema["properties"][name].get("type") != "object"
                jsonschema.validate('{"any": 1}', schema["properties"][name])
                tried.add(name)
    assert tried == FREE_FORM
