"""The MCP server, for the 2026 protocol and the older handshake alike."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server import CacheHint, Server
from mcp.server.context import ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from pve_steward import __version__
from pve_steward.changes.callers import AskLater, Caller, Session, local_caller
from pve_steward.cluster.units import one_line
from pve_steward.errors import shorten
from pve_steward.server.asking import answer_in, asker, input_required
from pve_steward.server.definitions import definitions, instructions
from pve_steward.tools.schemas import input_schema
from pve_steward.tools.toolbox import Toolbox

NAME = "pve-steward"
Context = ServerRequestContext[Any]


def build_server(toolbox: Toolbox, caller_of: Callable[[Context], Caller] | None = None) -> Server[Any]:
    """Without `caller_of`, every request is from whoever started the process."""
    owner = local_caller()
    widest = toolbox.offer(owner)

    def session_of(context: Context) -> Session:
        known = context.session.client_params
        client = shorten(one_line(known.client_info.name), 60) if known else "an MCP client"
        wants_progress = (context.meta or {}).get("progress_token") is not None
        progress = context.session.report_progress if wants_progress else None
        return Session(caller_of(context) if caller_of else owner, client, asker(context), progress)

    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> Any:
        return {"resultType": "complete", "tools": definitions(toolbox.offer(session_of(context).caller))}

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Any:
        session, arguments = session_of(context), params.arguments or {}
        try:
            # Only sealed state, which the middleware has checked, ties an answer to a plan.
            if params.request_state is None:
                result = await toolbox.call(params.name, arguments, session)
            else:
                answer = answer_in((params.input_responses or {}).get("confirm"))
                result = await toolbox.answer(params.name, arguments, params.request_state, answer, session)
        except AskLater as pause:
            return input_required(pause.question)
        # Some clients hold `structuredContent` against the output schema even on an error.
        verdict = {"isError": True} if "error" in result else {"structuredContent": result}
        return {"resultType": "complete", "content": [{"type": "text", "text": toolbox.render(result)}], **verdict}

    def schema_of(name: str) -> dict[str, Any] | None:
        return input_schema(widest.usable[name], widest.targets) if name in widest.usable else None

    server = Server(
        NAME,
        version=__version__,
        instructions=instructions(widest),
        cache_hints={"tools/list": CacheHint(ttl_ms=60_000, scope="private")},
        get_tool_input_schema=schema_of,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=NAME))
    return server
