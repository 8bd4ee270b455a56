"""From the bytes of a request to the bytes of its answer, whichever way it came."""

import asyncio
import re
from collections.abc import Mapping
from http.client import responses
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec

from . import apidoc, workers
from .auth import authenticate
from .call import Call, Download, Reply
from .endpoints import Route
from .errors import ApiError, NotSimulated, bad_param, denied
from .faults import Fault
from .messages import Received, Request, Response
from .params import validate
from .privileges import Needs
from .routing import find_route
from .server import Server
from .tasks import Task

MAX_BODY = 512 * 1024
_PREFIX = "/api2/json"
_JSON = "application/json;charset=UTF-8"
_OPEN = {("GET", "/access/domains"), ("GET", "/access/ticket"), ("POST", "/access/ticket")}
_HOP_FAILURES = {595: "No route to host", 596: "Connection timed out", 599: "Too many redirections"}
_ANSWER_LIFETIME = 10  # as long as a sample of Proxmox's own


class Refused(Exception):
    """No connection was made."""


class Dropped(Exception):
    """The connection was cut without an answer."""


async def exchange(sim: Server, request: Request, node: str | None) -> Response:
    raw_path = unquote(request.target.partition("?")[0])
    path = "/" + "/".join(filter(None, raw_path.removeprefix(_PREFIX).split("/")))
    with sim.lock:
        sim.settle()
        node = node or next(iter(sim.nodes), None) or sim.add_node().name
        fault = next((each for each in sim.faults if each.strikes(request.method, path, sim.fault_random)), Fault())
        if fault.drop == "connect" or not sim.nodes[node].online:
            raise Refused
        received = Received(request.method, path, sim.clock.now())
        sim.requests.append(received)
    call = Call(sim, "", path, {}, node, fault)
    injected = _injected(fault)
    acts_first = fault.after_acting or fault.drop == "after"

    await _pause(sim.latency)
    try:
        worker = None if fault.hang or fault.drop else await _take_worker(sim, call, request)
    except ApiError as error:
        received.params, received.status = _readable_params(request), error.status
        return _refusal(error)

    async def work(seconds: float) -> None:
        await (sim.workers.keep(worker, seconds) if worker else _pause(seconds))

    await work(sim.workers.seconds if worker else 0)
    response = _answer(sim, call, request, received) if acts_first else None
    if not acts_first and (injected or fault.hang or fault.drop):
        received.params = _readable_params(request)
    await work(float("inf") if fault.hang else fault.delay)
    if fault.drop:
        raise Dropped
    response = injected or response or _answer(sim, call, request, received)
    await (_pause(sim.unauthorized_delay) if response.status == 401 else work(call.held_seconds))
    received.status = response.status
    return response


async def _take_worker(sim: Server, call: Call, request: Request) -> str | None:
    """The node on which this call now has a worker, if it needs one."""
    try:
        route, in_path = find_route(sim.version, request.method, call.path)
        node = call.local_node if workers.stays_on_entry_node(route.path) else _forward(call, in_path["node"])
    except ApiError:
        return None  # It is refused before it gets that far.
    if not workers.is_privileged(request.method, route.path):
        return None
    touched = workers.storages_touched(sim, route.path, _readable_params(request) | in_path)
    await sim.workers.take(node, lambda: any((node, name) in sim.hung_storages for name in touched))
    return node


async def _pause(seconds: float) -> None:
    if seconds:
        await asyncio.sleep(seconds)


def _injected(fault: Fault) -> Response | None:
    if fault.html:
        status = fault.status or 502
        title = f"{status} {responses.get(status, 'Error')}"
        page = f"<html><head><title>{title}</title></head><body><center><h1>{title}</h1></center></body></html>"
        return Response(status, responses.get(status, "Error"), page.encode(), "text/html")
    if fault.body is not None:
        return Response(fault.status or 200, fault.message or "OK", fault.body, _JSON)
    if fault.status:
        message = fault.message or _HOP_FAILURES.get(fault.status) or responses.get(fault.status, "Error")
        return _refusal(ApiError(message, fault.status))
    return None


def _answer(sim: Server, call: Call, request: Request, received: Received) -> Response:
    with sim.lock:
        sim.settle()
        try:
            with sim.seen_from(call.local_node):
                return _outside_the_api(sim, request) or _dispatch(sim, call, request, received)
        except ApiError as error:
            if isinstance(error, NotSimulated):
                sim.unsimulated.append(error.what)
            return _refusal(error)
        finally:
            if request.method != "GET":
                sim.answers.clear()
                sim.settle()


def _outside_the_api(sim: Server, request: Request) -> Response | None:
    def bare(status: int, text: str) -> Response:
        return Response(status, text, text.encode())

    path = request.target.partition("?")[0]
    media = request.headers.get("content-type", "").partition(";")[0]
    if request.method not in ("GET", "POST", "PUT", "DELETE"):
        return bare(501, f"method '{request.method}' not available")
    if "transfer-encoding" in request.headers:
        return bare(501, "chunked transfer encoding not supported")
    if request.body and request.method in ("GET", "DELETE"):
        return bare(501, f"Unexpected content for method '{request.method}'")
    if media == "multipart/form-data":
        raise NotSimulated("uploads")
    if len(request.body) > MAX_BODY:
        return bare(501, "for data too large")
    if request.body and media not in ("", "application/json", "application/x-www-form-urlencoded"):
        return bare(506, f"upload 'Content-Type '{media}' not implemented")
    if path in sim.static_files or path == apidoc.PATH:
        return Response(200, "OK", sim.static_files.get(path) or apidoc.script(sim), "application/javascript")
    if not path.startswith("/api2"):
        return bare(500, f"no such file '{path}'")
    if path == "/api2":
        return bare(501, "no such uri")
    if not f"{path}/".startswith(f"{_PREFIX}/"):
        raise NotSimulated("formats other than JSON")
    return None


def _dispatch(sim: Server, call: Call, request: Request, received: Received) -> Response:
    received.params = _readable_params(request)
    if (request.method, call.path) not in _OPEN:
        call.user = received.user = authenticate(sim, request.method, request.headers)
    given = _params(request)
    route, in_path = find_route(sim.version, request.method, call.path)
    received.template = route.path
    for name, value in in_path.items():
        if str(given.setdefault(name, value)) != value:
            raise bad_param(name, "duplicate parameter (already defined in URI) with conflicting values!")
    _authorize(call, route, given)
    if route.proxied:
        given["node"] = _forward(call, given["node"])
    call.params = validate(route.params, given)

    key = (call.user, call.local_node, request.target)
    made, response = sim.answers.get(key, (0, None)) if route.cacheable else (0, None)
    if not response or sim.clock.now() > made + _ANSWER_LIFETIME:
        result = route.handler(call)
        if isinstance(result, Task):
            result = received.upid = result.upid
        response = _success(result)
        response.always_gzip = route.path == "/nodes/{node}/journal"
        if route.cacheable and sim.reuse_answers:
            sim.answers[key] = (sim.clock.now(), response)
    received.acted = True
    return response


def _authorize(call: Call, route: Route, given: Mapping[str, Any]) -> None:
    if not route.tokens and "!" in call.user:
        raise denied(f"URI '{call.path}' not available with API token, need proper ticket.\n")
    if route.permission == "root" and not call.is_root:
        raise denied("user != root@pam")
    if isinstance(route.permission, Needs):
        route.permission.check(call.rights, given)


def _forward(call: Call, name: str) -> str:
    if name == "localhost":
        return call.local_node
    if name not in call.sim.nodes:
        raise ApiError(
            f"hostname lookup '{name}' failed - failed to get address info for: {name}: Name or service not known"
        )
    if not call.sim.nodes[name].online:
        raise ApiError("Connection refused" if name in call.sim.refusing else "No route to host", 595)
    return name


def _params(request: Request) -> dict[str, Any]:
    params: Any = {}
    if request.method in ("POST", "PUT"):
        if request.headers.get("content-type", "").startswith("application/json"):
            try:
                params = msgspec.json.decode(request.body)
            except msgspec.DecodeError:
                raise ApiError("malformed JSON string, neither tag, array, object, number, string or atom") from None
            if not isinstance(params, dict | None):
                raise ApiError("Not a HASH reference")
        else:
            params = _form(request.body.decode(errors="replace"))
    query = _form(request.target.partition("?")[2])
    query.pop("_dc", None)
    return dict(params or {}) | query


def _readable_params(request: Request) -> dict[str, Any]:
    try:
        return _params(request)
    except ApiError:
        return {}


def _form(text: str) -> dict[str, Any]:
    found: dict[str, list[str | None]] = {}
    for pair in filter(None, re.split("[&;]", text)):
        key, *values = map(unquote_plus, pair.split("="))
        found.setdefault(key, []).append(values[0] if values else None)
    return {key: values if len(values) > 1 else values[0] for key, values in found.items()}


def _success(result: Any) -> Response:
    if isinstance(result, Download):
        return Response(200, "OK", result.body, result.content_type)
    document = {"data": result.data, **result.beside} if isinstance(result, Reply) else {"data": result}
    return Response(200, "OK", msgspec.json.encode(document), _JSON)


def _refusal(error: ApiError) -> Response:
    reason = re.split(r"[\x00-\x1f]", error.message)[0]
    if error.status >= 595 or (error.status == 401 and error.message != "authentication failure"):
        return Response(error.status, reason)
    ending = "" if error.status == 501 else "\n"
    document = {"data": None, "message": error.message + ending} | ({"errors": error.errors} if error.errors else {})
    return Response(error.status, reason, msgspec.json.encode(document), _JSON)
