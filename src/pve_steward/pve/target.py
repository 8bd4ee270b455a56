"""The only place from which anything that changes a cluster is sent."""

from typing import Any

import httpx2

from pve_steward.config.settings import Target
from pve_steward.gate.plan import Step
from pve_steward.pve.client.tasks import TaskWatcher
from pve_steward.wire.connection import Connection
from pve_steward.wire.reader import Reader, decode


class Link:
    def __init__(self, target: Target, transport: httpx2.AsyncBaseTransport | None = None) -> None:
        self.connection = Connection(target, transport)
        self.reader = Reader(self.connection)
        self.tasks = TaskWatcher(self.reader)
        # Servers that share a store may give different clusters the same name.
        self.address = f"{self.connection.principal} at {min(target.url)}"

    async def send(self, step: Step, params: dict[str, Any]) -> Any:
        if step.method == "SSH":
            from pve_steward.pve.client.shell import run_over_ssh

            return await run_over_ssh(step, self.connection.target, self.reader)
        return decode(await self.connection.write(step.method, step.path, params), Any, step.path).data

    async def close(self) -> None:
        self.tasks.close()
        await self.connection.close()
