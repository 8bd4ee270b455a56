"""`POST /api/TOOL`: the same tools, behind the same gate."""

from typing import Any

import msgspec
from opentelemetry import propagate, trace
from starlette.requests import Request
from starlette.responses import Response

from pve_steward.errors import invalid
from pve_steward.gate.callers import Caller, Session
from pve_steward.server.http.responses import FAILED_JOB, REFUSED, STATUS, json_response
from pve_steward.toolkit.toolbox import Toolbox

CLIENT = "REST"
NOT_ENDED = 202

tracer = trace.get_tracer("pve_steward")


async def call_tool(toolbox: Toolbox, name: str, body: bytearray, request: Request, caller: Caller) -> Response:
    tool = toolbox.catalogue.get(name)
    label, parent = f"POST /api/{name if tool else 'unknown'}", propagate.extract(request.headers)
    with tracer.start_as_current_span(label, parent, trace.SpanKind.SERVER) as span:
        result = await toolbox.call_with_news(name, _arguments(body), Session(caller, CLIENT))
        if "error" in result:
            span.set_attribute("error.type", result["error"]["code"])
            span.set_status(trace.StatusCode.ERROR)
    return json_response(result, _status(result, bool(tool and tool.is_change)))


def _arguments(body: bytearray) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body, type=dict[str, Any]) if body.strip() else {}
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise invalid(f"The body is not a JSON object: {error}.", "Send the arguments as one object.") from None


def _status(result: dict[str, Any], is_change: bool) -> int:
    if "error" in result:
        return FAILED_JOB if "job_id" in result else STATUS.get(result["error"]["code"], REFUSED)
    return NOT_ENDED if is_change and result["status"] in ("needs_confirmation", "running") else 200
