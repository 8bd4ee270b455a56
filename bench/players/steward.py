"""pve-steward, with its tools alone: no scripts, and the model confirms each plan."""

import re
from typing import Any

from pve_steward.toolkit.results import with_row_objects

from .. import jobs
from ..client import Failed
from ..conversation import Conversation
from .peer import together
from .reading import found, moment, parsed


class Steward:
    def __init__(self, conversation: Conversation) -> None:
        self.call = conversation.call

    async def do(self, job: str) -> Any:
        return await getattr(self, job)()

    async def read(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        return with_row_objects(parsed(await self.call(tool, **arguments)))

    async def change(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        answer = await self.read(tool, **arguments)
        if answer["status"] == "needs_confirmation":
            answer = await self.read("apply_plan", plan_id=answer["plan_id"], confirm=answer["confirm"])
        if answer["status"] != "done":
            raise Failed(f"{tool} ended {answer['status']}")
        return answer

    async def health(self) -> tuple[set[str], set[str], str]:
        findings = (await self.read("check_health"))["findings"]

        def evidence(code: str) -> str:
            return "; ".join(row["evidence"] for row in findings if row["code"] == code)

        usage = re.findall(r"(?:^|; )([\w.-]+)[^:]*: ([\d.]+)%", evidence("storage_full"))
        full = {name for name, percent in usage if float(percent) > 100 * jobs.FULL}
        return set(re.findall(r"pve\d+", evidence("node_down"))), full, evidence("task_failed")

    async def coverage(self) -> set[int]:
        answer = await self.read("analyze_backups")
        named = [line for key in ("no_backup", "stale", "failed") for line in answer.get(key, [])]
        return {int(found(r"\((\d+)\)", line)) for line in named}

    async def inventory(self) -> list[tuple[int, str]]:
        answer = await self.read(
            "list_guests", status="running", sort="-mem_gib", limit=jobs.BIGGEST, fields=["id", "node", "mem_gib"]
        )
        return [(row["id"], row["node"]) for row in answer["rows"]]

    async def no_start(self) -> str:
        return await self.call("check_health", guest=str(jobs.WONT_START))

    async def space(self) -> tuple[int, int, float]:
        storages = (await self.read("analyze_backups", storage=jobs.NAS, max_age_days=jobs.OLD_DAYS))["storages"]
        row = next(row for row in storages if row["storage"] == jobs.NAS)
        return row["backups"], row["older"], row["older_gib"] * jobs.GIB

    async def addresses(self) -> tuple[str, int]:
        own, holders = await together(
            self.call("get_guest", guest=str(jobs.ADDRESSED), include=["addresses"]),
            self.read("list_guests", address=jobs.WANTED_ADDRESS),
        )
        [holder] = holders["rows"]
        return own, holder["id"]

    async def slow(self) -> tuple[float, float]:
        metrics = (await self.read("get_metrics", guest=str(jobs.SLOW), when="3am"))["metrics"]
        cpu = next(row for row in metrics if row["metric"] == "cpu_pct")
        return cpu["peak"] / 100, moment(cpu["peak_at"])

    async def power(self) -> None:
        await together(
            self.change("power_guests", guests=[str(jobs.RESTARTED)], action="reboot"),
            self.change("power_guests", guests=[f"tag:{jobs.TAG}"], action="shutdown"),
        )

    async def container(self) -> str:
        place = {"node": jobs.HOME_NODE, "storage": jobs.DISKS}
        return str(
            await self.change(
                "create_guest", name=jobs.NEW_CONTAINER, image="debian", type="container", **place, start=True
            )
        )

    async def clone(self) -> None:
        cloud_init = {"user": jobs.CLONE_USER, "ip": jobs.CLONE_ADDRESS, "gateway": jobs.GATEWAY}
        await self.change("clone_guest", guest=str(jobs.TEMPLATE), name=jobs.CLONE, **cloud_init, start=True)

    async def snapshot(self) -> None:
        await self.change("create_snapshot", guests=[str(jobs.SNAPSHOTTED)], name=jobs.SNAPSHOT)
        await self.change("rollback_snapshot", guest=str(jobs.SNAPSHOTTED), name=jobs.SNAPSHOT)

    async def grow(self) -> None:
        sizes = {"memory": f"{jobs.MEMORY_GIB}G", "disk_size": f"+{jobs.MORE_DISK_GIB}G"}
        await self.change("configure_guest", guest=str(jobs.GROWN), **sizes)

    async def clean_up(self) -> None:
        await self.change("prune_backups", storage=jobs.NAS, max_age_days=jobs.EXPIRED_DAYS)
