"""`/openapi.json`: what one caller may call."""

from typing import Any

import msgspec

from pve_steward import __version__
from pve_steward.errors import Retry
from pve_steward.server.http.approvals import DECISIONS
from pve_steward.server.http.responses import FAILED_JOB
from pve_steward.server.http.rest import NOT_ENDED
from pve_steward.server.page.shown import Pending, PlanProgress, ShownPlan
from pve_steward.toolkit.registry import Tool
from pve_steward.toolkit.schemas import Schema, input_schema, output_schema
from pve_steward.toolkit.selection import Offer


class Error(msgspec.Struct):
    code: str
    message: str
    retry: Retry
    next: str


class Failure(msgspec.Struct):
    error: Error


(FAILURE, PENDING, PLAN, PROGRESS), SCHEMAS = msgspec.json.schema_components(
    [Failure, Pending, ShownPlan, PlanProgress], ref_template="#/components/schemas/{name}"
)


def document(offer: Offer, is_approver: bool) -> dict[str, Any]:
    paths = {f"/api/{name}": {"post": _operation(tool, offer)} for name, tool in offer.usable.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "pve-steward", "version": __version__, "description": "Runs Proxmox VE."},
        "security": [{"bearer": []}],
        "paths": paths | _approval_paths() if is_approver else paths,
        "components": {"schemas": SCHEMAS, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(tool: Tool, offer: Offer) -> dict[str, Any]:
    result = output_schema(tool, offer.targets)
    responses = _responses("The result", result)
    if tool.is_change:
        responses[str(NOT_ENDED)] = _json("The plan waits for approval, or its job is still running", result)
        responses[str(FAILED_JOB)] = _json("The job ended as failed, partial or unknown", result)
    return {
        "operationId": tool.name,
        "summary": tool.title,
        "description": tool.description,
        "tags": [tool.toolset],
        "requestBody": _json("The arguments", input_schema(tool, offer.targets)),
        "responses": responses,
    }


def _approval_paths() -> dict[str, Any]:
    def operation(name: str, summary: str, result: Schema) -> dict[str, Any]:
        responses = _responses("With every step", result)
        return {"operationId": name, "summary": summary, "tags": ["approvals"], "responses": responses}

    plan_id = {"name": "plan_id", "in": "path", "required": True, "schema": {"type": "string"}}
    paths: dict[str, Any] = {"/approvals": {"get": operation("list_approvals", "Other callers' open plans", PENDING)}}
    follow = operation("follow_plan", "What became of another caller's plan", PROGRESS)
    paths["/approvals/{plan_id}"] = {"parameters": [plan_id], "get": follow}
    for decision in DECISIONS:
        post = operation(f"{decision}_plan", f"{decision.capitalize()} another caller's plan", PLAN)
        paths[f"/approvals/{{plan_id}}/{decision}"] = {"parameters": [plan_id], "post": post}
    return paths


def _responses(description: str, result: Schema) -> dict[str, Any]:
    return {
        "200": _json(description, result),
        "4XX": _json("Refused; `error.next` says how to mend it", FAILURE),
        "5XX": _json("Proxmox or the server could not answer", FAILURE),
    }


def _json(description: str, schema: Schema) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
