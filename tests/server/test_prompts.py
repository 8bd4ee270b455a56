import re

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import PromptReference


async def offered(assistant):
    return [prompt.name for prompt in (await assistant.client.list_prompts()).prompts]


@pytest.mark.parametrize("era", ["auto", "legacy"])
async def test_prompts_name_only_tools_and_arguments_that_exist(connect, sim, era):
    assistant = await connect(sim, era=era)
    assert await offered(assistant) == ["health_review", "backup_cleanup", "node_maintenance"]
    for name in await offered(assistant):
        [message] = (await assistant.client.get_prompt(name, {"node": "pve2"} if "node" in name else {})).messages
        named = set(re.findall(r"[a-z]+_[a-z]+", message.content.text))
        assert named
        assert named <= {*assistant.tools, "dry_run"}
    assert message.content.text.endswith('The node is "pve2".')


async def test_a_reader_is_offered_no_prompt_that_changes(connect, sim):
    assistant = await connect(sim, access="read")
    assert await offered(assistant) == ["health_review"]
    with pytest.raises(MCPError, match="Yours: health_review"):
        await assistant.client.get_prompt("backup_cleanup")


@pytest.mark.parametrize("arguments", [{}, {"node": " "}, {"node": "pve1", "force": "yes"}])
async def test_wrong_arguments_are_refused_with_the_right_ones(assistant, arguments):
    with pytest.raises(MCPError, match="node_maintenance takes node"):
        await assistant.client.get_prompt("node_maintenance", arguments)


async def test_arguments_are_completed_within_the_scope(connect, sim):
    assistant = await connect({"a": sim, "b": sim}, target={name: {"allow": {"nodes": ["pve1"]}} for name in "ab"})
    for prompt, name, value, expected in (
        ("node_maintenance", "node", "p", ["pve1"]),
        ("backup_cleanup", "storage", "nas", ["TrueNas_NVMe"]),
        ("health_review", "target", "", ["a", "b"]),
        ("health_review", "node", "", []),
        ("nothing", "node", "", []),
    ):
        reference = PromptReference(type="ref/prompt", name=prompt)
        answer = await assistant.client.complete(reference, {"name": name, "value": value})
        assert answer.completion.values == expected
