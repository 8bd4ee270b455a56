"""A worker process does what its server asks through the pipe. `jobs/worker_process.py` is the other end."""

import asyncio
import contextlib
import os
import sys

import msgspec

from pve_steward.config.settings import Settings
from pve_steward.errors import StewardError
from pve_steward.gate.approval.verdicts import Approved
from pve_steward.gate.callers import Session
from pve_steward.jobs.messages import REQUESTS, Hold, Reply, Request, Run, Show, as_line
from pve_steward.server.assembly import build_toolbox
from pve_steward.server.logs import start_logging
from pve_steward.server.page.local import LocalPages
from pve_steward.toolkit.toolbox import Toolbox


async def serve_the_pipe() -> None:
    first = await _next_line()
    if first is None:
        return
    toolbox = build_toolbox(msgspec.json.decode(first, type=Settings))
    start_logging(toolbox, "warning", as_json=False)
    pages = LocalPages(toolbox)
    try:
        while line := await _next_line():
            reply = await _carry_out(REQUESTS.decode(line), toolbox, pages)
            # The server may be gone by now. That is what this process is for.
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), as_line(reply))
        await pages.until_all_are_closed()
    finally:
        await pages.close()
        await toolbox.close(drain_seconds=None)


async def _next_line() -> bytes | None:
    """None at the end of the input, and for a line that the server's death cut off."""
    line = await asyncio.to_thread(sys.stdin.buffer.readline)
    return line if line.endswith(b"\n") else None


async def _carry_out(request: Request, toolbox: Toolbox, pages: LocalPages) -> Reply:
    session = Session(request.caller, request.client)
    try:
        match request:
            case Run():
                toolbox.gate.secrets.keep(request.plan)
                approved = Approved(request.plan, request.approver, request.has_waited, None, request.is_unattended)
                toolbox.worker.start(approved, session)
            case Hold():
                toolbox.gate.secrets.keep(request.plan)
                toolbox.worker.hold(request.plan, session)
            case Show(in_browser=True):
                await pages.open_in_browser(request.plan_id, session)
            case Show():
                return Reply(link=await pages.link(request.plan_id, session))
    except StewardError as error:
        return Reply(error.as_dict())
    return Reply()
