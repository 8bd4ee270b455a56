"""A Proxmox VE cluster as a target of the gate."""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import httpx2

from pve_steward.config.loading import state_path
from pve_steward.config.settings import Access, Grant, Settings
from pve_steward.errors import StewardError, shorten
from pve_steward.gate.kinds import EndedTask
from pve_steward.gate.plan import Plan, Step, ToolCall
from pve_steward.gate.settling import Unknown
from pve_steward.pve.client.dialect import DIALECT
from pve_steward.pve.client.paths import guest_id_of, subject_of_step
from pve_steward.pve.client.secrets import redact_answer
from pve_steward.pve.client.task_progress import TaskProgress
from pve_steward.pve.client.tasks import TaskWatcher, parse_upid, succeeded, task_error, telling_lines
from pve_steward.pve.guests.reads.silent_agents import forget_silence
from pve_steward.pve.guests.steps.commands import CommandOutput
from pve_steward.pve.inventory.decisions.scope import Scope
from pve_steward.pve.inventory.own_changes import OwnChanges
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review import foresight
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.review import ClusterReview
from pve_steward.wire.connection import Connection
from pve_steward.wire.reader import Reader, decode

HA_REQUESTS = ("hastart", "hastop", "hamigrate")


class ClusterTarget:
    """See `gate.kinds.Target` for what each method promises."""

    def __init__(self, name: str, settings: Settings, transport: httpx2.AsyncBaseTransport | None = None) -> None:
        self._name = name
        self._settings = settings
        hung_storages = state_path(settings) / f"hung-storages-{name}.json"
        places = state_path(settings) / f"places-{name}"
        self.connection = Connection(settings.targets[name], DIALECT, transport, hung_storages, places)
        self._reader = Reader(self.connection)
        self._tasks = TaskWatcher(self._reader)
        self._progress = TaskProgress(self._reader)
        self._claimed_ids: set[int] = set()
        self._own_changes = OwnChanges(state_path(settings), name, settings.cache_seconds)

    def view(self, grant: Grant, access: Access) -> Cluster:
        own = self.connection.target
        scope = Scope([own.allow, grant.allow], [own.protect, grant.protect])
        return Cluster(self._name, self._settings, self._reader, scope, access, self._own_changes)

    async def draft(self, view: Cluster, call: ToolCall, tool: Callable[[], Awaitable[Plan]]) -> Plan:
        drafting, real = view.drafting, view.api
        drafting.picks, drafting.selected = call.picks, set()
        drafting.guests_left = None if call.guests_left is None else set(call.guests_left)
        view.api = real.assuming(drafting.foresight.values)
        try:
            plan = await tool()
        finally:
            view.api = real
        await foresight.check_foreseeable(view, plan)
        return plan

    async def foresee(self, view: Cluster, steps: Iterable[Step]) -> None:
        await foresight.foresee(view, steps)

    def subject_of(self, step: Step) -> str:
        return subject_of_step(step)

    def review(self, view: Cluster) -> ClusterReview:
        return ClusterReview(view, self._claimed_ids)

    async def send(self, step: Step, params: dict[str, Any]) -> Any:
        if step.method == "SSH":
            from pve_steward.pve.client.shell import run_over_ssh

            assert isinstance(step.end.read_back, CommandOutput)
            return await run_over_ssh(step, step.end.read_back.timeout, self.connection.target, self._reader)
        if vmid := guest_id_of(step):
            forget_silence(self._reader, vmid)
        as_bytes = endpoint_of(step).byte_params
        params = params | {name: str(params[name]).encode().decode("latin-1") for name in as_bytes if name in params}
        return decode(await self.connection.write(step.method, step.path, params), Any, step.path).data

    def forget_what_changed(self, sent: Iterable[Step]) -> None:
        self.connection.forget_reads()
        for vmid in filter(None, map(guest_id_of, sent)):
            forget_silence(self._reader, vmid)

    def task_in(self, step: Step, answer: Any) -> str:
        if isinstance(answer, str) and answer.strip().upper().startswith("UPID"):
            return answer
        endpoint = endpoint_of(step)
        if not endpoint.starts_task or answer is None or answer in endpoint.instead_of_task:
            return ""
        # `follow` will not understand it, so the step ends as unknown. The audit trail keeps what came.
        return shorten(json.dumps(redact_answer(answer, step.path)), 200)

    async def follow(self, task_id: str) -> EndedTask:
        upid = parse_upid(task_id)
        if upid is None:
            raise Unknown("Proxmox answered with a task ID in a form that is not understood, so it was not followed.")
        try:
            verdict = await self._tasks.verdict(upid)
        except StewardError as error:
            raise Unknown(f"Its task could not be followed: {error.message}") from None
        finally:
            self.connection.forget_reads()
        if not succeeded(verdict):
            raise await task_error(self._reader, upid, verdict)
        warnings = "" if verdict == "OK" else f"{verdict} ({' | '.join(await telling_lines(self._reader, upid))})"
        return EndedTask(warnings, upid.started, only_requests=upid.type in HA_REQUESTS)

    def percent_of(self, task_id: str) -> int | None:
        upid = parse_upid(task_id)
        return self._progress.percent(upid) if upid else None

    async def close(self) -> None:
        self._progress.close()
        self._tasks.close()
        self._own_changes.close()
        await self.connection.close()
