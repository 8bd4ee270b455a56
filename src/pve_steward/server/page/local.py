"""The pages that this process shows to the user of this machine, one for each plan."""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pve_steward.errors import StewardError
from pve_steward.gate.callers import Session
from pve_steward.gate.records import OPEN_STATES, UNDECIDED
from pve_steward.jobs.pages import page_lock
from pve_steward.store import locks
from pve_steward.toolkit.toolbox import Toolbox

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from pve_steward.server.page.listener import Listener

POLL_SECONDS = 0.2
MOST_TABS = 3
TAB_SECONDS = 300
"""For so long a tab that nobody has answered counts against `MOST_TABS`."""
LOOK_SECONDS = 70
"""A browser lets a hidden tab ask only once a minute."""


@dataclass
class Page:
    plan_id: str
    session: Session
    """That of the plan's caller."""
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    """At first it is in the address. The tab that presents it gets another, which nothing else has ever seen."""
    has_tab: bool = False
    next_look_by: float = 0
    """On the monotonic clock. It is 0 once the tab has shown how the plan ended."""
    open_lock: "BaseFileLock | None" = None


class LocalPages:
    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self._pages: dict[str, Page] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._listener: Listener | None = None

    async def link(self, plan_id: str, session: Session) -> str | None:
        # Most servers never show a page, and should not pay for these imports.
        from pve_steward.server.page.listener import Listener

        try:
            self._listener = self._listener or Listener(self)
        except OSError:
            return None
        if plan_id not in self._pages:
            self._pages[plan_id] = Page(plan_id, Session(session.caller, session.client))
            self._watch(asyncio.create_task(self._keep_while_needed(self._pages[plan_id])))
        page = self._pages[plan_id]
        return None if page.has_tab else f"{self._listener.page_url}#{page.secret}"

    async def open_in_browser(self, plan_id: str, session: Session) -> None:
        from pve_steward.server.page import browser

        if not browser.has_desktop() or not (place := self._place_for_a_tab()):
            return
        was_opened = False
        try:
            link = await self.link(plan_id, session)
            if link and self._mark_open(page := self._pages[plan_id]):
                was_opened = await browser.open_address(link, self.toolbox.settings.secrets()) or page.has_tab
                if not was_opened:
                    self._forget(page)
        finally:
            if was_opened:
                self._watch(asyncio.create_task(self._until_answered(plan_id)), then_give_up=place)
            else:
                locks.give_up(place)

    def sign_in(self, secret: str) -> Page | None:
        page = self._find(secret, has_tab=False)
        if page:
            page.secret, page.has_tab = secrets.token_urlsafe(32), True
            self._mark_open(page)
        return page

    def page_of_tab(self, secret: str) -> Page | None:
        page = self._find(secret, has_tab=True)
        if page:
            page.next_look_by = time.monotonic() + LOOK_SECONDS
        return page

    async def until_all_are_closed(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.until_all_are_closed()
        if self._listener:
            await self._listener.close()

    def _find(self, secret: str, *, has_tab: bool) -> Page | None:
        pages = (page for page in self._pages.values() if page.has_tab == has_tab)
        return next((page for page in pages if secrets.compare_digest(page.secret.encode(), secret.encode())), None)

    def _place_for_a_tab(self) -> "BaseFileLock | None":
        """These are locks, so that the limit holds across the processes of a host that starts one for each call."""
        places = (locks.take(self.toolbox.store, f"tab-{number}") for number in range(MOST_TABS))
        return next((place for place in places if place), None)

    def _mark_open(self, page: Page) -> bool:
        """False if it is open already, here or in another process."""
        lock = locks.take(self.toolbox.store, page_lock(page.plan_id))
        page.open_lock = page.open_lock or lock
        return lock is not None

    def _forget(self, page: Page) -> None:
        if self._pages.get(page.plan_id) is page:
            del self._pages[page.plan_id]
            if page.open_lock:
                locks.give_up(page.open_lock)

    async def _until_answered(self, plan_id: str) -> None:
        deadline = time.monotonic() + TAB_SECONDS
        with contextlib.suppress(StewardError):
            while self.toolbox.records.plan_state(plan_id) in UNDECIDED and time.monotonic() < deadline:
                await asyncio.sleep(POLL_SECONDS)

    async def _keep_while_needed(self, page: Page) -> None:
        records = self.toolbox.records
        try:
            with contextlib.suppress(StewardError):
                while self._pages.get(page.plan_id) is page and records.plan_state(page.plan_id) in OPEN_STATES:
                    await asyncio.sleep(POLL_SECONDS)
                # A browser may put a hidden tab to sleep for the whole of a long job.
                if (job := records.job(page.plan_id)) and (running := self.toolbox.worker.task_of(job.id)):
                    await asyncio.wait([running])
                while time.monotonic() < page.next_look_by:
                    await asyncio.sleep(POLL_SECONDS)
        finally:
            self._forget(page)

    def _watch(self, task: "asyncio.Task[None]", then_give_up: "BaseFileLock | None" = None) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if then_give_up:
            task.add_done_callback(lambda _: locks.give_up(then_give_up))
