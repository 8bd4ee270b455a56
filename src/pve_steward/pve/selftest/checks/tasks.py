"""Tasks and their logs."""

import re
import time

from pve_steward.pve.selftest import samples
from pve_steward.pve.selftest.raw import Raw
from pve_steward.selftest.comparing import Facts, compare
from pve_steward.selftest.run import Run
from pve_steward.units import DAY
from pve_steward.wire.reader import Json


async def list_jobs(run: Run, raw: Raw) -> str:
    task = await samples.ended_task(raw)

    async def seen() -> Facts:
        return {task["upid"]: _job_status(await raw.get(f"{_task_path(task)}/status"))}

    async def told() -> Facts:
        rows = (await run.call("list_jobs", days=max(time.time() - task["starttime"], 0) / DAY + 0.01))["rows"]
        return {row["job_id"]: row["status"] for row in rows if row["job_id"] == task["upid"]}

    await compare(seen, told)
    return f"it has the task {task['type']} on {task['node']}, with its outcome"


async def get_job(run: Run, raw: Raw) -> str:
    task = await samples.ended_task(raw)

    async def seen() -> Facts:
        status, log = await raw.get(f"{_task_path(task)}/status"), await raw.get(f"{_task_path(task)}/log", limit=0)
        return {"the status": _job_status(status), "the number of lines": len(log)}

    async def told() -> Facts:
        answer = await run.call("get_job", job_id=task["upid"])
        return {"the status": answer["status"], "the number of lines": len(answer["rows"])}

    await compare(seen, told)
    return f"outcome and log of the task {task['type']} on {task['node']} agree"


async def read_logs(run: Run, raw: Raw) -> str:
    """The logs of tasks are those that every token and scope may read."""
    task = await samples.ended_task(raw)
    when = "..".join(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(task["starttime"] + gap)) for gap in (-2, 2))
    # Further on, a line may hold a secret, which the tool masks.
    last_line = (await raw.get(f"{_task_path(task)}/log", limit=0))[-1]["t"].strip()[:10]

    async def seen() -> Facts:
        return {f"the line '{last_line}'": "exists"}

    async def told() -> Facts:
        answer = await run.call("read_logs", source="tasks", node=task["node"], service=task["type"], when=when)
        return {f"the line '{last_line}'": "exists" for row in answer["rows"] if row["text"].startswith(last_line)}

    await compare(seen, told)
    return f"it finds the last line of the task {task['type']} on {task['node']}"


def _task_path(task: Json) -> str:
    return f"/nodes/{task['node']}/tasks/{task['upid']}"


def _job_status(status: Json) -> str:
    return "done" if re.fullmatch(r"OK|WARNINGS: \d+", status.get("exitstatus", "")) else "failed"
