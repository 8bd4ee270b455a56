"""Reads back a command's exit code and output."""

from typing import Any

from msgspec import Struct

from pve_steward.gate.read_back import Finished, ReadBack, Report, not_as_planned
from pve_steward.gate.settling import Unknown
from pve_steward.gate.waiting import Wait
from pve_steward.pve.inventory.view import Cluster
from pve_steward.wire.reader import Json, recover_utf8
from pve_steward.wire.secrets import redact_text

OUTPUT_CHARACTERS = {"stdout": 8000, "stderr": 2000}


class CommandOutput(Struct, ReadBack, tag="command_output"):
    """An exit code other than 0 is the command's answer, not a failure of ours to run it."""

    timeout: int

    async def read(self, finished: Finished[Cluster]) -> Report:
        status = finished.answer
        if not isinstance(status, dict):
            raise Unknown("The command was sent, but its result was lost.")
        if finished.step.method != "SSH":
            status = await _await_exit(finished, status.get("pid"), self.timeout)
        if not status.get("exited"):
            raise Unknown(f"The command was not seen to end within {self.timeout} s; it may still run.")
        if status.get("exitcode") is None:
            raise not_as_planned(f"The command was killed by signal {status.get('signal')}.")
        result: dict[str, Any] = {"exit_code": status["exitcode"]}
        for name, key in (("stdout", "out-data"), ("stderr", "err-data")):
            if text := redact_text(recover_utf8(str(status.get(key) or ""))):
                limit = OUTPUT_CHARACTERS[name]
                result[name] = text if len(text) <= limit else "… (cut)\n" + text[-limit:]
        return Report(f"exit code {result['exit_code']}", result)


async def _await_exit(finished: Finished[Cluster], pid: object, timeout: int) -> Json:
    """The agent forgets a process once it has reported its end, so that answer is kept."""
    wait = Wait(timeout)
    while True:
        status = await finished.view.api.get(finished.step.path + "-status", Json, {"pid": pid})
        if status.get("exited") or wait.is_over:
            return status
        await wait.pause()
