"""Thousands of calls against the simulator, on a clock that skips every wait."""

import asyncio
import json
import logging
import os
import re
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import httpx2
import jsonschema

from pve_steward.gate.callers import Session, local_caller
from pve_steward.server.assembly import build_toolbox
from pve_steward.simulator import presets
from pve_steward.simulator.state.guests import Process
from pve_steward.toolkit.results import MAX_CHARACTERS
from pve_steward.toolkit.schemas import output_schema
from tests.clock import run
from tests.harness import settings_for

EFFORT = float(os.environ.get("FUZZ_EFFORT", "1"))
SEED = os.environ.get("FUZZ_SEED", "1")
NOW = 1_790_000_000.0
HANG_SECONDS = 4000  # Of the skipping clock: more than the longest `wait_seconds`.
COMMANDS = [{"guests": ["*"], "allow": [["df", "*"]]}]


def endpoint_of(path):
    """One name for the paths that differ only in their node, guest, storage or task."""
    path = re.sub(r"/(nodes|storage|tasks|qemu|lxc|content)/[^/]+", r"/\1/*", path.removeprefix("/api2/json"))
    return re.sub(r"/content/\*.*", "/content/*", path)


class Tampering(httpx2.AsyncBaseTransport):
    """Keeps each endpoint's answers, and passes those of one endpoint, or of several, through `spoil`.

    `untouched` holds what the cluster answers before any write. All calls share it, since they meet the same cluster.
    """

    def __init__(self, sim, untouched, endpoint=None, spoil=None):
        self._inner, self._untouched, self._spoil = sim.transport(), untouched, spoil
        self._endpoints = [endpoint] if isinstance(endpoint, str) else endpoint or ()
        self._has_written = False
        self.answers = {}

    async def handle_async_request(self, request):
        del request.headers["Accept-Encoding"]
        self._has_written |= request.method != "GET" and not request.url.path.endswith("/agent/ping")
        known = self._untouched if request.method == "GET" and not self._has_written else {}
        if request.url.raw_path not in known:
            response = await self._inner.handle_async_request(request)
            if request.method != "GET" or response.status_code != 200:
                return response
            known[request.url.raw_path] = await response.aread()
        body, endpoint = known[request.url.raw_path], endpoint_of(request.url.path)
        self.answers.setdefault(endpoint, []).append(body)
        return httpx2.Response(200, content=self._spoil(body) if endpoint in self._endpoints else body)


class Crashes(logging.Handler):
    """Where each logged traceback left our code: a job that breaks in the background shows only here."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        if record.exc_info:
            self.seen.append(place_of(record.exc_info[1]))


def place_of(error):
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = [each for each in traceback.extract_tb(error.__traceback__) if "pve_steward" in each.filename]
    return f"{type(error).__name__} at " + " < ".join(f"{Path(f.filename).name}:{f.lineno}" for f in frames[:-4:-1])


@cache
def _validator(tool):
    return jsonschema.Draft7Validator(output_schema(tool, ("lab",)))


@dataclass
class Outcome:
    result: dict
    faults: list
    requests: list
    answers: dict

    @property
    def writes(self):
        return [each for each in self.requests if each.method != "GET" and not each.path.endswith("/agent/ping")]


class Rig:
    """Each call meets the demo cluster as it was built, at the same moment."""

    def __init__(self, folder, **target):
        self._settings = settings_for(folder, {"lab": {"commands": COMMANDS, **target}})
        self._sim = None
        self._untouched = {}
        self.cases = Counter()
        self.found = {}

    def call(self, name, arguments, endpoint=None, spoil=None):
        """`name` is a tool, whose plan is then applied, or an async function of the toolbox."""
        with self._crashes() as crashes:
            return run(self._call(name, arguments, endpoint, spoil, crashes), start=NOW)

    def note(self, faults, case):
        self.cases["cases"] += 1
        for fault in faults:
            self.found.setdefault(fault, ascii(case)[:300])

    def verdict(self):
        print(dict(self.cases))
        assert not self.found, "\n".join(f"{fault[:250]}\n    {case}" for fault, case in self.found.items())

    @contextmanager
    def _crashes(self):
        crashes = Crashes()
        with patch.object(logging.getLogger(), "handlers", [crashes]):
            yield crashes.seen

    async def _call(self, name, arguments, endpoint, spoil, faults):
        sim = self._sim = self._sim or demo()
        sim.requests.clear()
        transport = Tampering(sim, self._untouched, endpoint, spoil)
        toolbox = build_toolbox(self._settings, {"lab": transport})
        result = {}
        try:
            async with asyncio.timeout(HANG_SECONDS):
                result = await (name(toolbox) if callable(name) else _apply(toolbox, name, arguments, faults))
        except Exception as error:
            faults.append(place_of(error))
        await toolbox.close()
        outcome = Outcome(result, faults, list(sim.requests), transport.answers)
        if outcome.writes or time.time() > NOW + 1:
            self._sim = None
        return outcome


def demo():
    sim = presets.build("demo")
    sim.guests[100].programs["df"] = Process("full")
    return sim


async def _apply(toolbox, name, arguments, faults):
    session = Session(local_caller(), "fuzz", None)
    result = await toolbox.call(name, arguments, session)
    faults += _misfits(toolbox, name, result)
    if result.get("status") == "needs_confirmation":
        if "confirm" not in result:  # It is too long for a phrase.
            toolbox.gate.decide(result["plan_id"], local_caller(), "terminal", approve=True, at_terminal=True)
        approved = {"plan_id": result["plan_id"], "confirm": result.get("confirm")}
        result = await toolbox.call("apply_plan", approved, session)
        faults += _misfits(toolbox, "apply_plan", result)
    return result


def _misfits(toolbox, name, result):
    text = toolbox.render(result)
    if len(text) > MAX_CHARACTERS:
        yield f"{name}: the result is too long"
    if "error" in result and not (result["error"]["message"] and result["error"]["next"]):
        yield f"{name}: an error without its cause or cure"
    if set(result) != {"error"}:
        for error in _validator(toolbox.catalogue[name]).iter_errors(json.loads(text)):
            yield f"{name}: {error.json_path} does not fit the output schema"
