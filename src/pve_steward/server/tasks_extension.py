"""The MCP tasks extension. A task is a job in the store under the same ID, so any server process can answer for it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import mcp_types as types
import msgspec
from mcp import Method
from mcp.server import Server
from mcp.server.context import CallNext, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pve_steward.errors import StewardError
from pve_steward.gate.callers import Session
from pve_steward.gate.outcome import of_job, tally
from pve_steward.gate.records import JobRecord
from pve_steward.store.database import KEEP_JOBS_DAYS
from pve_steward.toolkit.toolbox import Json, Toolbox

EXTENSION = "io.modelcontextprotocol/tasks"
POLL_MS = 1000
KEPT_MS = KEEP_JOBS_DAYS * 24 * 3600 * 1000

Context = ServerRequestContext[Any]
Handler = Callable[[JobRecord, Session], Awaitable[Json]]


class Tasks:
    def __init__(
        self, toolbox: Toolbox, session_of: Callable[[Context], Session], as_tool_result: Callable[[Json], Json]
    ) -> None:
        self._toolbox = toolbox
        self._session_of = session_of
        self._as_tool_result = as_tool_result

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        server.middleware.append(_hide_from_the_older_protocol)
        handlers = {"tasks/get": self._get, "tasks/cancel": self._cancel, "tasks/update": self._update}
        for name, handler in handlers.items():
            method = Method(name, types.GetTaskRequestParams, types.Result, name_param="taskId")
            server.add_method(method, partial(self._answer, handler))

    def in_place_of(self, tool: str, result: Json, context: Context) -> Json | None:
        """A task, if the client takes tasks and this is a change whose job still runs."""
        if not (
            _is_declared(context) and result.get("status") == "running" and self._toolbox.catalogue[tool].is_change
        ):
            return None
        session = self._session_of(context)
        try:
            job = self._toolbox.jobs.find(result["job_id"], session.caller)
        except StewardError:
            return None  # The change was sent, so its answer must get through even if the store now fails.
        # A task's result comes from the job alone. What only this call knows, such as news of a crash, would be lost.
        if job is None or result.get("warnings") != self._result_of(job, session).get("warnings"):
            return None
        return {"resultType": "task", **_task(job, "working", tally(job))}

    async def _answer(self, handler: Handler, context: Context, params: types.GetTaskRequestParams) -> Any:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", context.method)
        if not _is_declared(context):
            needed: Json = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {EXTENSION}.", needed)
        session = replace(self._session_of(context), progress=None)
        try:
            job = self._toolbox.jobs.find(params.task_id, session.caller)
            if job is None or job.id != params.task_id:
                raise MCPError(types.INVALID_PARAMS, "No task of yours has this ID. list_jobs shows your jobs.")
            return await handler(job, session)
        except StewardError as error:
            raise MCPError(types.INTERNAL_ERROR, f"{error.message} {error.next}") from None

    async def _get(self, job: JobRecord, session: Session) -> Json:
        job = await self._toolbox.jobs.settled(job, session)
        if job.status == "running":
            return _task(job, "working", tally(job))
        result = self._result_of(job, session)
        # A cancelled task has no result, so a job with a step that went wrong is `completed`, with its error.
        if result.get("error", {}).get("code") == "cancelled" and self._toolbox.records.stop_of(job.id):
            return _task(job, "cancelled", f"{result['error']['message']} {result['error']['next']}")
        return _task(job, "completed", tally(job)) | {"result": self._as_tool_result(result)}

    async def _cancel(self, job: JobRecord, session: Session) -> Json:
        """Holds back what was not sent. To abort a Proxmox task halfway needs approval, and so control_job."""
        if self._toolbox.offer(session.caller).access == "read":
            raise MCPError(types.INVALID_PARAMS, "Your access is read-only, so you cannot cancel a task.")
        if job.status == "running":
            self._toolbox.jobs.cancel(job, session)
        return {}

    async def _update(self, job: JobRecord, session: Session) -> Json:
        """Approval comes before a job, so a task never asks anything. Answers to no question are to be ignored."""
        return {}

    def _result_of(self, job: JobRecord, session: Session) -> Json:
        return self._toolbox.fit_to_show(msgspec.to_builtins(of_job(job)), session)


async def _hide_from_the_older_protocol(ctx: Context, call_next: CallNext) -> Any:
    """Its handshake would list the extension, though it cannot carry a task."""
    result = await call_next(ctx)
    if ctx.method == "initialize" and isinstance(result, dict):
        result["capabilities"].get("extensions", {}).pop(EXTENSION, None)
    return result


def _is_declared(context: Context) -> bool:
    """In this very request. The older protocol has tasks of another kind, which we do not offer."""
    capabilities = context.session.client_capabilities
    declared = capabilities.extensions if capabilities else None
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and EXTENSION in (declared or {})


def _task(job: JobRecord, status: str, message: str) -> Json:
    updated = job.ended or max([job.started, *(step.sent_at for step in job.progress)])
    return {
        "taskId": job.id,
        "status": status,
        "statusMessage": message,
        "createdAt": _timestamp(job.started),
        "lastUpdatedAt": _timestamp(updated),
        "ttlMs": KEPT_MS,
        "pollIntervalMs": POLL_MS,
    }


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
