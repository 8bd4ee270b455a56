"""The MCP server, for the 2026 protocol and the older handshake alike."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server import CacheHint, Server
from mcp.server.context import CallNext, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pve_steward import __version__
from pve_steward.errors import shorten
from pve_steward.gate.approval.gate import OPERATOR_SECONDS
from pve_steward.gate.callers import AskLater, Caller, Session, local_caller
from pve_steward.server import dashboard
from pve_steward.server.asking import asker, input_required, link_opener, plan_and_answer
from pve_steward.server.cancelling import Cancellations, stop_wanted
from pve_steward.server.completion import complete
from pve_steward.server.definitions import definitions, instructions
from pve_steward.server.prompts import fill_prompt, prompts
from pve_steward.server.resources import read_resource, resources, templates
from pve_steward.server.tasks_extension import Tasks
from pve_steward.toolkit.schemas import input_schema
from pve_steward.toolkit.selection import Offer
from pve_steward.toolkit.toolbox import Toolbox
from pve_steward.units import one_line

NAME = "pve-steward"
ANSWER_SECONDS = 50  # Many hosts give up on a call after 60.
GREETINGS = ("initialize", "server/discover")
LISTS: tuple[Any, ...] = ("tools/list", "resources/list", "resources/templates/list", "prompts/list")
Context = ServerRequestContext[Any]


def _wants_progress(context: Context) -> bool:
    """Percentages cost reads. For a client in this process, the SDK keeps the token on its channel alone."""
    channel = getattr(context.session, "_request_outbound", None)
    return "progress_token" in (context.meta or {}) or getattr(channel, "progress_token", None) is not None


def build_server(toolbox: Toolbox, caller_of: Callable[[Context], Caller] | None = None) -> Server[Any]:
    """Without `caller_of`, every request is from whoever started the process."""
    owner = local_caller()
    widest = toolbox.offer(owner)
    cancellations = Cancellations()

    def session_of(context: Context) -> Session:
        known = context.session.client_params
        client = shorten(one_line(known.client_info.name), 60) if known else "an MCP client"
        progress = context.session.report_progress if _wants_progress(context) else None
        return Session(
            caller_of(context) if caller_of else owner, client, asker(context), progress, hand_link=link_opener(context)
        )

    def offer_to(context: Context) -> Offer:
        return toolbox.offer(session_of(context).caller)

    def lister(key: str, entries: Callable[[Offer], object]) -> Callable[[Context, Any], Awaitable[Any]]:
        async def handle(context: Context, _: types.PaginatedRequestParams | None) -> Any:
            return {"resultType": "complete", key: entries(offer_to(context))}

        return handle

    async def get_resource(context: Context, params: types.ReadResourceRequestParams) -> Any:
        modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        content = await read_resource(toolbox, session_of(context), params.uri, modern=modern)
        return types.ReadResourceResult(contents=[types.TextResourceContents.model_validate(content)])

    async def get_prompt(context: Context, params: types.GetPromptRequestParams) -> Any:
        return {"resultType": "complete", **fill_prompt(offer_to(context), params.name, params.arguments or {})}

    async def get_completion(context: Context, params: types.CompleteRequestParams) -> Any:
        return {"resultType": "complete", "completion": await complete(toolbox, session_of(context), params)}

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Any:
        with cancellations.watching(context) as reason:
            deadline = time.monotonic() + ANSWER_SECONDS
            session = replace(session_of(context), deadline=deadline, stop_wanted=partial(stop_wanted, reason))
            return await answer_call(context, params, session)

    async def answer_call(context: Context, params: types.CallToolRequestParams, session: Session) -> Any:
        # Gemini CLI adds this argument to every tool for its own scheduler, and then passes it on.
        arguments = {name: value for name, value in (params.arguments or {}).items() if name != "wait_for_previous"}
        try:
            # Only sealed state, which the middleware has checked, ties an answer to a plan.
            if params.request_state is None:
                result = await toolbox.call_with_news(params.name, arguments, session)
            else:
                plan_id, answer = plan_and_answer(params.request_state, params.input_responses)
                result = await toolbox.answer(params.name, arguments, plan_id, answer, session)
        except AskLater as pause:
            return input_required(pause.question)
        return tasks.in_place_of(params.name, result, context) or as_tool_result(result)

    def as_tool_result(result: dict[str, Any]) -> dict[str, Any]:
        # Some clients hold `structuredContent` against the output schema even on an error.
        verdict = {"isError": True} if "error" in result else {"structuredContent": result}
        return {"resultType": "complete", "content": [{"type": "text", "text": toolbox.render(result)}], **verdict}

    async def instruct(ctx: Context, call_next: CallNext) -> Any:
        """The SDK has one text for all callers, but each has its own access."""
        result = await call_next(ctx)
        if ctx.method in GREETINGS and isinstance(result, dict):
            offer = toolbox.offer(caller_of(ctx) if caller_of else owner)
            return result | {"instructions": instructions(offer, toolbox.settings.access)}
        return result

    def schema_of(name: str) -> dict[str, Any] | None:
        return input_schema(widest.usable[name], widest.targets) if name in widest.usable else None

    server = Server(
        NAME,
        version=__version__,
        cache_hints=dict.fromkeys(LISTS, CacheHint(ttl_ms=60_000, scope="private")),
        get_tool_input_schema=schema_of,
        on_list_tools=lister("tools", definitions),
        on_call_tool=call_tool,
        on_list_resources=lister("resources", resources),
        on_list_resource_templates=lister("resourceTemplates", templates),
        on_read_resource=get_resource,
        on_list_prompts=lister("prompts", prompts),
        on_get_prompt=get_prompt,
        on_completion=get_completion,
    )
    tasks = Tasks(toolbox, session_of, as_tool_result)
    tasks.add_to(server)
    server.extensions[dashboard.EXTENSION] = {}
    # A prompt's state must last as long as its plan.
    sealing = RequestStateSecurity.ephemeral(ttl=OPERATOR_SECONDS)
    server.middleware.append(RequestStateBoundary(sealing, default_audience=NAME))
    server.middleware.append(instruct)
    server.middleware.append(cancellations.note)
    return server
