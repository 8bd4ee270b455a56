"""The person who says yes, by each route, and the lines that the route showed them."""

import io
from unittest.mock import patch

from click.testing import CliRunner

from pve_steward.cli.commands import approve as approve_command
from tests.harness import Person


class Keyboard(io.BytesIO):
    def isatty(self):
        return True


def lines_of(answer):
    """What the phrase route shows."""
    return [answer["summary"], *answer.get("steps", []), *answer.get("warnings", [])]


class Approver(Person):
    def __init__(self):
        super().__init__(True)
        self.lines = []
        self.meanwhile = None
        """Happens once, after the text is shown and before the plan can run."""

    async def __call__(self, context, params):
        self._read(params.message.splitlines())
        return await super().__call__(context, params)

    def at_the_terminal(self, toolbox, plan_id):
        with patch.multiple(approve_command, open_store=lambda demo: toolbox, is_demo=lambda: False):
            result = CliRunner().invoke(approve_command.command, [plan_id], input=Keyboard(b"y\n"))
        if result.exit_code == 0:
            self._read(result.output.splitlines())
        return result.exit_code == 0

    async def over_http(self, http, plan_id):
        listed = (await http.get("/approvals")).json().get("plans", [])
        plan = next((plan for plan in listed if plan["plan_id"] == plan_id), None)
        if plan is None:
            return False
        steps = [line for step in plan["steps"] for line in (step["summary"], _request(step))]
        self._read([plan["summary"], *steps, *plan["warnings"]])
        return (await http.post(f"/approvals/{plan_id}/approve", json={})).is_success

    def _read(self, lines):
        self.lines += lines
        event, self.meanwhile = self.meanwhile, None
        if event:
            event()


def _request(step):
    return " ".join([step["method"], step["path"], *(f"{key}={value}" for key, value in step["params"].items())])
