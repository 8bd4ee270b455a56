"""A node's bulk actions end OK whatever became of each guest. That shows only in the tasks that they started."""

import asyncio
import re
from collections.abc import Collection

from pve_steward.errors import shorten, some
from pve_steward.gate.read_back import not_as_planned
from pve_steward.pve.client.tasks import Task, Upid, read_log
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader
from pve_steward.wire.secrets import redact_text

MOST_FAILURES = 500
NOT_BEGUN = re.compile(r"precondition check failed|is locked \(")


async def check_subtasks(api: Reader, upid: Upid, types: Collection[str]) -> None:
    params = {"errors": 1, "since": upid.started, "limit": MOST_FAILURES}
    tasks, log = await asyncio.gather(
        api.rows(api_path("nodes", upid.node, "tasks"), Task, params), read_log(api, upid)
    )
    own = (task for task in tasks if task.failed and task.type in types and task.owner == upid.user)
    failures = sorted(f"guest {task.id}: {shorten(task.verdict or '')}" for task in own)
    failures = failures or [shorten(line) for line in log if NOT_BEGUN.search(line)]
    if failures:
        message = f"Its task ended OK, but not for every guest: {redact_text(some(failures))}"
        raise not_as_planned(message, "list_guests shows the present state of each.")
