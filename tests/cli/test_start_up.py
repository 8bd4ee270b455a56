"""The server starts whatever is wrong, and each tool says what to mend."""

import pytest
from mcp import Client, StdioServerParameters

from tests.harness import COMMAND, Assistant
from tests.sshd import free_port


@pytest.fixture
def start(tmp_path):
    def start(environment):
        folders = {"XDG_CONFIG_HOME": str(tmp_path / "config"), "XDG_STATE_HOME": str(tmp_path / "state")}
        return Client(StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=folders | environment))

    return start


@pytest.mark.parametrize(
    ("environment", "code", "cure"),
    [
        ({}, "not_configured", "pve-steward init"),
        ({"PROXMOX_URL": "pve1:port"}, "bad_config", "https://HOST:8006"),
        ({"PROXMOX_URL": "127.0.0.1:{port}", "PROXMOX_TOKEN_ID": "a@pve!mcp=c0ffee"}, "unreachable", "doctor"),
    ],
)
async def test_it_starts_and_each_tool_names_the_cure(start, environment, code, cure):
    async with start({name: value.format(port=free_port()) for name, value in environment.items()}) as client:
        assistant = Assistant(client, (await client.list_tools()).tools)
        for tool, arguments in (("describe_cluster", {}), ("list_guests", {}), ("get_guest", {"guest": "web"})):
            error = await assistant.error(tool, **arguments)
            assert error["code"] == code and cure in error["next"]


async def test_starting_makes_no_request(start, node, sim):
    async with start(node.environment) as client:
        assert (await client.list_tools()).tools and not sim.requests
        assert not (await client.call_tool("list_guests", {})).is_error
