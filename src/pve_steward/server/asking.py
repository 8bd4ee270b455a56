"""Asks the client's user to approve a plan, in either protocol era."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pve_steward.gate.callers import Answer, AskLater, Question

FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Apply this change"}},
    "required": ["approve"],
}


def asker(context: ServerRequestContext[Any]) -> Callable[[Question], Awaitable[Answer]] | None:
    """None if this client cannot show a form."""
    capabilities = context.session.client_capabilities
    elicitation = capabilities.elicitation if capabilities else None
    if elicitation is None or (elicitation.form is None and elicitation.url is not None):
        return None

    async def end_the_call(question: Question) -> Answer:
        raise AskLater(question)

    async def ask_and_wait(question: Question) -> Answer:
        try:
            # Some hosts declare the capability and then never show the form.
            async with asyncio.timeout(question.seconds):
                reply = await context.session.elicit_form(question.text, FORM, related_request_id=context.request_id)
        except (TimeoutError, MCPError, ValueError):
            return "dismissed"
        return answer_in(reply)

    if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
        return end_the_call
    return ask_and_wait if context.session.can_send_request else None


def input_required(question: Question) -> types.InputRequiredResult:
    form = types.ElicitRequestFormParams(message=question.text, requested_schema=FORM)
    return types.InputRequiredResult(
        input_requests={"confirm": types.ElicitRequest(params=form)}, request_state=question.plan_id
    )


def answer_in(reply: object) -> Answer:
    """The SDK does not check a reply against the form, so only a true `true` is a yes."""
    if not isinstance(reply, types.ElicitResult):
        return "dismissed"
    approve = (reply.content or {}).get("approve") if reply.action == "accept" else None
    if approve is True:
        return "yes"
    return "no" if approve is False or reply.action == "decline" else "dismissed"
