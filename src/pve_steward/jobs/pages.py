"""What a call knows of the approval page. `server/page/` serves it."""

import contextlib
from typing import Protocol

from pve_steward.gate.callers import Session
from pve_steward.jobs.messages import Show
from pve_steward.jobs.worker_process import WorkerGone, WorkerProcess


class Pages(Protocol):
    async def link(self, plan_id: str, session: Session) -> str | None:
        """The secret address of the plan's page, for the host alone. None if there can be no page."""

    async def open_in_browser(self, plan_id: str, session: Session) -> None:
        """If there is a desktop. The lock `page_lock` tells whether it worked."""


class PagesOfTheWorker:
    """Some hosts end the server after each call, long before anyone has read the page."""

    def __init__(self, process: WorkerProcess) -> None:
        self._process = process

    async def link(self, plan_id: str, session: Session) -> str | None:
        with contextlib.suppress(WorkerGone):
            return (await self._process.ask(Show(session.caller, session.client, plan_id, in_browser=False))).link
        return None

    async def open_in_browser(self, plan_id: str, session: Session) -> None:
        with contextlib.suppress(WorkerGone):
            await self._process.ask(Show(session.caller, session.client, plan_id, in_browser=True))


def page_lock(plan_id: str) -> str:
    """The name of the lock that a process holds while the plan's page is open in a browser."""
    return f"page-{plan_id}"
