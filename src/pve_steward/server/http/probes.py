"""`/readyz`. It needs no key, so it names nothing and cannot be used to load Proxmox."""

import asyncio
import contextlib
import math
import time

from pve_steward.errors import StewardError
from pve_steward.gate.callers import local_caller
from pve_steward.gate.targets import Targets
from pve_steward.server.http.responses import come_back

REUSE_SECONDS = 5
PROBE_SECONDS = 3


class Readiness:
    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._probing = asyncio.Lock()
        self._probed_at = -math.inf
        self._is_ready = False

    async def check(self) -> None:
        async with self._probing:
            if time.monotonic() - self._probed_at > REUSE_SECONDS:
                self._is_ready = await self._any_cluster_answers()
                self._probed_at = time.monotonic()
        if not self._is_ready:
            raise come_back("not_ready", "No cluster answers.", "`pve-steward doctor` says why.", REUSE_SECONDS)

    async def _any_cluster_answers(self) -> bool:
        probes = [asyncio.create_task(self._answers(target)) for target in self._targets.by_name]
        try:
            for probe in asyncio.as_completed(probes):
                if await probe:
                    return True
            return False
        finally:
            for each in probes:
                each.cancel()

    async def _answers(self, target: str) -> bool:
        with contextlib.suppress(StewardError, TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                await self._targets.view(target, local_caller()).api.get("/version", dict)
            return True
        return False
