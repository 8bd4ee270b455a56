"""Asks the client's user to approve a plan, or to open its page, in either protocol era."""

from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pve_steward.gate.callers import Answer, AskLater, Question

Asker = Callable[[Question], Awaitable[Answer]]

# Hosts draw a boolean as an unticked box, and may accept an empty form unseen. No comes first, as some preselect that.
FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "string", "title": "Apply this change?", "enum": ["No", "Yes"]}},
    "required": ["approve"],
}
LINK_STATE = "link to "


def asker(context: ServerRequestContext[Any]) -> Asker | None:
    """None if this client cannot show a form."""
    declared = _declared(context)
    if declared is None or (declared.form is None and declared.url is not None):
        return None
    return _asker(context)


def link_opener(context: ServerRequestContext[Any]) -> Asker | None:
    """None if this client cannot send its user to a page."""
    declared = _declared(context)
    return _asker(context) if declared and declared.url is not None else None


def input_required(question: Question) -> types.InputRequiredResult:
    params: types.ElicitRequestParams
    if question.link:
        params, state = types.ElicitRequestURLParams(message=question.text, url=question.link), LINK_STATE
    else:
        params, state = types.ElicitRequestFormParams(message=question.text, requested_schema=FORM), ""
    return types.InputRequiredResult(
        input_requests={"confirm": types.ElicitRequest(params=params)}, request_state=state + question.plan_id
    )


def plan_and_answer(state: str, responses: types.InputResponses | None) -> tuple[str, Answer]:
    """The other side of `input_required`."""
    reply = (responses or {}).get("confirm")
    return state.removeprefix(LINK_STATE), _answer_in(reply, to_a_link=state.startswith(LINK_STATE))


def _declared(context: ServerRequestContext[Any]) -> types.ElicitationCapability | None:
    capabilities = context.session.client_capabilities
    return capabilities.elicitation if capabilities else None


def _asker(context: ServerRequestContext[Any]) -> Asker | None:
    async def end_the_call(question: Question) -> Answer:
        raise AskLater(question)

    async def ask_and_wait(question: Question) -> Answer:
        session, call = context.session, context.request_id
        try:
            if question.link:
                reply = await session.elicit_url(question.text, question.link, question.plan_id, call)
            else:
                reply = await session.elicit_form(question.text, FORM, call)
        except (MCPError, ValueError):
            return "dismissed"
        return _answer_in(reply, to_a_link=bool(question.link))

    if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
        return end_the_call
    return ask_and_wait if context.session.can_send_request else None


def _answer_in(reply: object, *, to_a_link: bool) -> Answer:
    """The SDK does not check a reply against the form. Accepting a link only opens it, whatever else the reply says."""
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return "dismissed"
    if reply.action == "decline":
        return "no"
    if to_a_link:
        return "opened"
    choice = (reply.content or {}).get("approve")
    # A program may answer with a boolean. No host makes one up, since the form has none.
    if choice == "Yes" or choice is True:
        return "yes"
    return "no" if choice == "No" or choice is False else "dismissed"
