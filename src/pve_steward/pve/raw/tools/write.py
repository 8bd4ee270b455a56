"""write_api: any request that is not a plain read, as a plan of one step."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from pve_steward.config.loading import state_path
from pve_steward.errors import StewardError, invalid, shorten, some
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Plan, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report, not_as_planned
from pve_steward.pve.backups.endpoints import BACK_UP
from pve_steward.pve.client.catalogues import read_catalogue
from pve_steward.pve.client.paths import GUEST_PATH
from pve_steward.pve.client.secrets import redact_params
from pve_steward.pve.client.tasks import parse_upid
from pve_steward.pve.guests.endpoints.agent import EXEC
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.raw.endpoints import BATCH
from pve_steward.pve.raw.losses import find_losses
from pve_steward.pve.raw.reads import Params, check_supported, presentable, with_real_nodes
from pve_steward.pve.raw.steps import describe, with_effects
from pve_steward.pve.raw.subtasks import check_subtasks
from pve_steward.pve.review.endpoint import endpoint_at, endpoint_of, path_values
from pve_steward.pve.review.loss import Harm, Loss, Request
from pve_steward.pve.review.risk import effect_of, is_read
from pve_steward.store.database import Store
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import within_limit
from pve_steward.units import count
from pve_steward.wire.parameters import conform, flatten
from pve_steward.wire.paths import normalise
from pve_steward.wire.secrets import redact_command, redact_text

PHRASE_PARAMETERS = 120
"""How many characters of the parameters the phrase repeats. The step shows them whole."""


class _Batched(msgspec.Struct):
    method: str
    path: str
    args: dict[str, Any] = {}


@tool("api", "Change anything through the API", risks=("safe", "destructive"), verbatim=["params"])
async def write_api(
    cluster: Cluster,
    *,
    method: Annotated[Literal["POST", "PUT", "DELETE", "GET"], about("GET if read_api says so")],
    path: Annotated[str, about("From search_api")],
    params: Params | None = None,
) -> Plan:
    """Any API change that no other tool covers."""
    path = normalise(path)
    check_supported(method, path)
    if is_read(method, path):
        raise invalid("This request changes nothing.", "Use read_api.")
    catalogue, values = await read_catalogue(cluster), flatten(params or {})
    if catalogue:
        values = conform(catalogue.require(method, path), path, values)
    endpoint = endpoint_at(method, path)
    if endpoint.check_params:
        endpoint.check_params(values)
    path, values = await with_real_nodes(cluster, path, values)
    request = Request(cluster, await cluster.inventory(), Observation(cluster.api), method, path, values)
    batch = _batched(request) if endpoint is BATCH else None
    step = await with_effects(cluster, catalogue, Step("", method, path, values))
    if endpoint.end_state and (end := await endpoint.end_state(cluster, step)):
        step.end = end
    step.end.read_back = ApiAnswer()
    if batch is None:
        step.summary = _summary(request, step.earlier)
        phrase = f"{method} {path} {shorten(describe(_shown(request)), PHRASE_PARAMETERS)}".strip()
    else:
        phrase = f"{method} {path} with {count(len(batch), 'request')}"
        step.summary = f"{phrase}: {' '.join(f'[{n}] {_summary(each, {})}' for n, each in enumerate(batch, 1))}"
    requests = batch or [request]
    losses = [await find_losses(each) for each in requests]
    warnings = [loss.warning for own in losses for loss in own]
    warnings += [text for each in requests for text in _caveats(each)]
    return Plan(phrase + _worst_of(losses), [step], [*dict.fromkeys(warnings), *await _misplaced(cluster, path)])


def _caveats(request: Request) -> list[str]:
    caveats = endpoint_at(request.method, request.path).caveats
    return [caveat.says for caveat in caveats if caveat.when(request.params)]


def _shown(request: Request) -> dict[str, Any]:
    shown = redact_params(request.params, request.path)
    if endpoint_at(request.method, request.path) is EXEC and "command" in request.params:
        # Nobody can approve a command that they cannot read.
        command = request.params["command"]
        shown["command"] = redact_command(
            [str(word) for word in command] if isinstance(command, list) else [str(command)]
        )
    return shown


def _summary(request: Request, earlier: Mapping[str, Any]) -> str:
    shown = _shown(request)
    text = f"{request.method} {request.path} {describe(shown, earlier)}".strip()
    replaced = {key: earlier[key] for key in sorted(earlier) if key not in shown}
    return f"{text} (at present {describe(replaced)})" if replaced else text


def _worst_of(losses: Sequence[Sequence[Loss]]) -> str:
    """The end of the phrase, from each request's losses."""
    firsts = sorted((own[0] for own in losses if own and own[0].harm < Harm.NOTE), key=lambda loss: loss.harm)
    return f", which {some(dict.fromkeys(loss.short or loss.what for loss in firsts), 3)}" if firsts else ""


async def _misplaced(cluster: Cluster, path: str) -> list[str]:
    """Only a warning, since an earlier step of a script may move the guest."""
    found = GUEST_PATH.match(path)
    guest = (await cluster.inventory()).by_id.get(int(found["vmid"])) if found else None
    return [f"{guest.label} is now at {guest.path()}."] if found and guest and guest.path() != found[0] else []


def _batched(request: Request) -> list[Request]:
    """The gate sees only the batch, so it may hold nothing that has rules beyond being destructive."""
    try:
        commands = msgspec.json.decode(str(request.params.get("commands")), type=list[_Batched])
    except msgspec.DecodeError:
        raise invalid("`commands` is no JSON list of {method, path, args}.", "Give it as JSON text.") from None
    batch = []
    for each in commands:
        method, inner = each.method.upper(), normalise(f"{request.path.removesuffix('execute')}{each.path}")
        check_supported(method, inner)
        has_secret = redact_params(each.args, inner) != each.args
        if has_secret or effect_of(method, inner, {}).action != "other" or endpoint_at(method, inner) is BATCH:
            raise invalid(f"{method} {shorten(inner)} cannot be judged inside a batch.", "Send it on its own.")
        batch.append(replace(request, method=method, path=inner, params=flatten(each.args)))
    return batch


class ApiAnswer(Struct, ReadBack, tag="api_answer"):
    async def read(self, finished: Finished[Cluster]) -> Report:
        answer, step = finished.answer, finished.step
        endpoint = endpoint_of(step)
        if endpoint.issues_token and isinstance(answer, dict) and answer.get("value"):
            token_id = "{userid}!{tokenid}".format_map(path_values(step.method, step.path))
            file = _keep_secret(finished.view, token_id, str(answer["value"]))
            return Report(f"its secret is in {file}", {"token_id": token_id, "secret_file": file})
        if answer == "OK" and endpoint is BACK_UP:
            raise not_as_planned("Nothing was backed up: none of those guests is on that node.", "Use create_backup.")
        if endpoint.failure_in and (failure := endpoint.failure_in(answer)):
            raise not_as_planned(redact_text(failure), "Mend the cause that the message names.")
        if endpoint.subtasks and (upid := parse_upid(finished.task_id)):
            await check_subtasks(finished.view.api, upid, endpoint.subtasks)
        if answer is None and (step.method == "GET" or (endpoint.issues_token and step.method == "POST")):
            return Report("no answer was kept")
        if answer is None or finished.task_id:
            return Report()
        return Report(result=within_limit({"answers": [presentable(answer, step.method, step.path)]}))


def _keep_secret(cluster: Cluster, token_id: str, secret: str) -> str:
    folder = Store(state_path(cluster.settings)).private_folder("tokens")
    try:
        descriptor, name = tempfile.mkstemp(".secret", re.sub(r"[^\w-]", "_", token_id)[:100] + "-", folder)
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{secret}\n")
    except OSError as error:
        message = f"{token_id} exists, but its secret could not be saved: {error}. Delete it, and create it again."
        raise StewardError("store_unavailable", message, f"Mend {folder}.") from None
    return name
