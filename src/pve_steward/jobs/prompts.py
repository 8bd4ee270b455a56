"""Prompts in the host. One stays open when its call ends, so that a late answer still counts."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from pve_steward.errors import StewardError
from pve_steward.gate.callers import Answer, Question, Session
from pve_steward.gate.records import UNDECIDED, Records

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
MOST_FOR_A_PLAN = 3


class Prompts:
    def __init__(self, records: Records, answered_late: Callable[[str, Answer, Session], Awaitable[None]]) -> None:
        self._records = records
        self._answered_late = answered_late
        self._left_open: dict[asyncio.Task[None], str] = {}
        """With the ID of the plan that each is about."""

    def has_room(self, plan_id: str) -> bool:
        """A host may have dropped an open prompt unseen, so it is asked again, but not without end."""
        return Counter(self._left_open.values())[plan_id] < MOST_FOR_A_PLAN

    async def ask(self, question: Question, session: Session, deadline: float) -> Answer:
        """Without an answer by the deadline, it counts as dismissed until one comes."""
        ask = session.hand_link if question.link else session.ask
        assert ask
        if session.command_line:
            return await ask(question)
        prompt = asyncio.ensure_future(ask(question))
        try:
            await self._until_answered(prompt, question.plan_id, deadline)
        except BaseException:
            self._leave_open(prompt, question.plan_id, session)
            raise
        if prompt.done():
            return prompt.result()
        self._leave_open(prompt, question.plan_id, session)
        return "dismissed"

    async def close(self) -> None:
        for listener in self._left_open:
            listener.cancel()
        await asyncio.gather(*self._left_open, return_exceptions=True)

    def _leave_open(self, prompt: "asyncio.Future[Answer]", plan_id: str, session: Session) -> None:
        listener = asyncio.create_task(self._listen(prompt, plan_id, session))
        self._left_open[listener] = plan_id
        listener.add_done_callback(self._left_open.pop)
        # Cancelling a prompt withdraws it from the host.
        listener.add_done_callback(lambda _: prompt.cancel())

    async def _listen(self, prompt: "asyncio.Future[Answer]", plan_id: str, session: Session) -> None:
        try:
            await self._until_answered(prompt, plan_id, float("inf"))
            if prompt.done() and not prompt.exception():
                await self._answered_late(plan_id, prompt.result(), session)
        except StewardError as error:
            log.warning("A late answer to plan %s: %s", plan_id, error.message)

    async def _until_answered(self, prompt: "asyncio.Future[Answer]", plan_id: str, deadline: float) -> None:
        """Or until the plan expires, or is decided somewhere else."""
        while not prompt.done() and self._records.plan_state(plan_id) in UNDECIDED:
            await asyncio.wait([prompt], timeout=max(0, min(deadline - time.monotonic(), POLL_SECONDS)))
            if time.monotonic() >= deadline:
                return
