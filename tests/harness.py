"""Drives the server as an assistant does: through an MCP client, against a simulated cluster."""

import json
import sys
from functools import cache

import jsonschema
from mcp_types import ElicitResult

from pve_steward.config.coercion import coerce
from pve_steward.config.settings import Settings
from pve_steward.simulator import presets
from pve_steward.toolkit.results import MAX_CHARACTERS, with_row_objects
from tests.clock import skip

COMMAND = [sys.executable, "-m", "pve_steward"]


def settings_for(state_dir, targets, **settings):
    """`targets` maps names to their settings, as the config file has them. Address and token are filled in."""
    login = {"token_id": presets.TOKEN_ID, "token_secret": presets.TOKEN_SECRET}
    written = {name: {"url": [f"https://{name}.invalid:8006"], **login, **own} for name, own in targets.items()}
    defaults = {"access": "full", "approval": "phrase", "state_dir": str(state_dir)}
    return coerce(defaults | settings | {"targets": written}, Settings, "bad_config", "")


def writes(sim):
    """Every request that reached the simulator and was not a read."""
    return [f"{r.method} {r.path}" for r in sim.requests if r.method != "GET" and not r.path.endswith("/agent/ping")]


class Person:
    """Answers the client's prompts: True, False, or None to dismiss them."""

    def __init__(self, approve):
        self.approve = approve
        self.prompts = []

    async def __call__(self, context, params):
        self.prompts.append(params.message)
        if self.approve is None:
            return ElicitResult(action="cancel")
        return ElicitResult(action="accept", content={"approve": "Yes" if self.approve else "No"})


@cache
def _validator(schema):
    return jsonschema.Draft7Validator(json.loads(schema))


class Assistant:
    """Checks every result against the design's rules and the tool's output schema.

    Tests change the cluster behind the server's back, so the clock moves past the server's cache between two calls,
    unless they overlap. Set `seconds_between_calls` to 0 to see the cache.
    """

    def __init__(self, client, tools, toolbox=None):
        self.client = client
        self.tools = {tool.name: tool for tool in tools}
        self.toolbox = toolbox
        self.text = ""
        self.seconds_between_calls = toolbox.settings.cache_seconds if toolbox else 0
        self._open_calls = 0

    async def _call_tool(self, tool, arguments):
        self._open_calls += 1
        try:
            if self._open_calls == 1 and self.seconds_between_calls:
                await skip(self.seconds_between_calls)
            return await self.client.call_tool(tool, arguments)
        finally:
            self._open_calls -= 1

    async def raw(self, tool, /, **arguments):
        result = await self._call_tool(tool, arguments)
        [block] = result.content
        self.text, answer = block.text, json.loads(block.text)
        assert len(self.text) <= MAX_CHARACTERS
        assert presets.TOKEN_SECRET not in self.text
        assert bool(result.is_error) == ("error" in answer)
        if result.is_error:
            assert result.structured_content is None
            assert set(answer["error"]) == {"code", "message", "retry", "next"}
            assert answer["error"]["code"] != "internal_error", answer
        else:
            assert result.structured_content == answer
        if tool in self.tools and set(answer) != {"error"}:
            schema = self.tools[tool].output_schema
            _validator(json.dumps(schema)).validate(answer)
            assert set(answer) <= set(schema["properties"])
        return answer

    async def call(self, tool, /, **arguments):
        """The answer of a call that must succeed."""
        answer = await self.raw(tool, **arguments)
        assert "error" not in answer, answer
        return answer

    async def read(self, tool, /, **arguments):
        """The same, with the rows of each table as objects."""
        return with_row_objects(await self.call(tool, **arguments))

    async def rows(self, tool, /, **arguments):
        return (await self.read(tool, **arguments))["rows"]

    async def error(self, tool, /, **arguments):
        """The error of a call that must fail."""
        answer = await self.raw(tool, **arguments)
        assert "error" in answer, answer
        return answer["error"]

    async def attempt(self, tool, /, **arguments):
        """Calls a change tool and confirms its plan. The outcome may be a failure."""
        answer = await self.raw(tool, **arguments)
        if answer.get("status") == "needs_confirmation":
            answer = await self.raw("apply_plan", plan_id=answer["plan_id"], confirm=answer["confirm"])
        return answer

    async def apply_to_its_end(self, plan):
        """For a job that takes longer than one call may wait. Returns the job as get_job shows it."""
        job = await self.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"])
        while job["status"] == "running":
            job = await self.call("get_job", job_id=job["job_id"], wait_seconds=45)
        return job

    async def change(self, tool, /, **arguments):
        """The same, for a change that must end `done`."""
        answer = await self.attempt(tool, **arguments)
        assert answer.get("status") == "done", answer
        return answer
