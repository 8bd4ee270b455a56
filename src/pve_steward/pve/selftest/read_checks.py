"""A check for each read tool. Where a tool would ask every guest or storage, it is given a sample."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from pve_steward.errors import StewardError
from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.selftest import samples
from pve_steward.pve.selftest.marks import name_leftovers
from pve_steward.pve.selftest.raw import GUEST_KINDS, Raw
from pve_steward.selftest.comparing import ANYTHING, PAUSE_SECONDS, Between, Facts, about, compare
from pve_steward.selftest.run import Run, Skip
from pve_steward.units import DAY, GIB, count
from pve_steward.wire.reader import Json

GUEST_TYPES = {"qemu": "vm", "lxc": "container"}
COMPARED_SETTINGS = re.compile(r"cores|memory|ostype|rootfs|(net|scsi|virtio|sata|ide|mp)\d+")
Check = Callable[[Run, Raw], Awaitable[str]]


async def check_reads(run: Run) -> bool:
    raw: Raw | None = None

    async def connect() -> str:
        nonlocal raw
        found = await Raw.of(run)
        version = (await found.get("/version"))["version"]
        await name_leftovers(run)
        raw = found
        return f"Proxmox VE {version} as {run.view().api.principal}, with access {run.view().access}"

    await run.check("connect", connect(), lambda error: False)
    if raw:
        for check in CHECKS:
            await run.check(check.__name__, _with_second_sample(check, run, raw), raw.is_excused)
    return raw is not None


async def _with_second_sample(check: Check, run: Run, raw: Raw) -> str:
    """A sampled guest may migrate or be deleted in the middle of its check."""
    try:
        return await check(run, raw)
    except StewardError as error:
        if error.code not in ("guest_not_on_node", "not_found"):
            raise
    await asyncio.sleep(PAUSE_SECONDS)
    return await check(run, raw)


async def describe_cluster(run: Run, raw: Raw) -> str:
    async def seen() -> Facts:
        guests = Counter(GUEST_TYPES[row["type"]] for row in await raw.resources(*GUEST_KINDS))
        nodes = {f"node {row['node']}": row["status"] for row in await raw.resources("node")}
        return {"the version": (await raw.get("/version"))["version"], **nodes, **guests}

    async def told() -> Facts:
        answer = await run.call("describe_cluster")
        nodes = {f"node {row['node']}": row["status"] for row in answer["nodes"]}
        guests = {kind: answer["guests"].get(kind) for kind in GUEST_TYPES.values()}
        return {"the version": answer["version"], **nodes, **guests}

    facts = await compare(seen, told)
    return f"the version, {count(_number_of('node ', facts), 'node')} and the guest counts agree"


async def check_health(run: Run, raw: Raw) -> str:
    answer: Json = {}
    health = run.toolbox.settings.health

    async def seen() -> Facts:
        nodes, storages = await raw.resources("node"), await raw.resources("storage")
        shares = [row["disk"] / row["maxdisk"] for row in storages if row["status"] == "available" and _has_size(row)]
        fullest = max(shares, default=0)
        is_tuned = bool(health.ignore or health.thresholds)
        is_clear = not 0.5 < fullest < 0.95 and not is_tuned
        is_down = any(row["status"] == "offline" for row in nodes)
        return {
            "a storage is full": fullest >= 0.95 if is_clear else ANYTHING,
            "a node is offline": ANYTHING if is_tuned else is_down,
        }

    async def told() -> Facts:
        nonlocal answer
        answer = await run.call("check_health")
        codes = {row["code"] for row in answer.get("findings", [])} if answer["verdict"] != "ok" else set()
        return {"a storage is full": "storage_full" in codes, "a node is offline": "node_down" in codes}

    await compare(seen, told)
    return f"verdict {answer['verdict']}; it agrees on dead nodes and full storage"


async def get_node(run: Run, raw: Raw) -> str:
    node = samples.live_node(raw)

    async def seen() -> Facts:
        status = await raw.get(node.path("status"))
        return {
            "version": status["pveversion"].split("/")[1],
            "cores": int(status["cpuinfo"]["cpus"]),
            "mem_gib": about(int(status["memory"]["total"]) / GIB),
        }

    async def told() -> Facts:
        [row] = (await run.call("get_node", node=node.node))["status"]
        return {name: row.get(name) for name in ("version", "cores", "mem_gib")}

    await compare(seen, told)
    return f"version, cores and memory of {node.node} agree"


async def get_metrics(run: Run, raw: Raw) -> str:
    node = samples.live_node(raw)

    async def seen() -> Facts:
        history = await raw.get(node.path("rrddata"), timeframe="hour", cf="AVERAGE")
        cpu = [100 * float(row["cpu"]) for row in history if row.get("cpu") is not None]
        memory = [100 * float(row["memused"]) / float(row["memtotal"]) for row in history if row.get("memtotal")]
        if len(cpu) < 3 or not memory:
            raise Skip(f"{node.node} has no history yet")
        return {"cpu_pct": Between(min(cpu) - 1, max(cpu) + 1), "mem_pct": Between(min(memory) - 1, max(memory) + 1)}

    async def told() -> Facts:
        rows = (await run.call("get_metrics", node=node.node, when="1h")).get("metrics", [])
        return {row["metric"]: row["avg"] for row in rows if row["metric"] in ("cpu_pct", "mem_pct")}

    await compare(seen, told)
    return f"the last hour of {node.node} fits its samples"


async def list_guests(run: Run, raw: Raw) -> str:
    async def seen() -> Facts:
        facts: Facts = {}
        online = await raw.online_nodes()
        for row in await raw.resources(*GUEST_KINDS):
            # A dead node's guests keep their last sample, and a lock can change what a status means.
            is_plain = row["status"] in ("running", "stopped") and not row.get("lock") and row["node"] in online
            status = "template" if int(row.get("template", 0)) else row["status"]
            facts[f"guest {row['vmid']}"] = f"{GUEST_TYPES[row['type']]} on {row['node']}"
            facts[f"the name of {row['vmid']}"] = row.get("name", ANYTHING)
            facts[f"the status of {row['vmid']}"] = status if is_plain else ANYTHING
        return facts

    async def told() -> Facts:
        facts: Facts = {}
        for row in (await run.call("list_guests", fields=["id", "name", "type", "node", "status"]))["rows"]:
            facts[f"guest {row['id']}"] = f"{row['type']} on {row['node']}"
            facts[f"the name of {row['id']}"] = row["name"]
            facts[f"the status of {row['id']}"] = row["status"]
        return facts

    return f"name, node and status of {count(_number_of('guest ', await compare(seen, told)), 'guest')} agree"


async def get_guest(run: Run, raw: Raw) -> str:
    sample = {guest.kind: guest for guest in await samples.some_guests(run, raw)}.values()

    def settings(guest: Guest, config: Json) -> Facts:
        compared = (key for key in config if COMPARED_SETTINGS.fullmatch(key))
        return {f"{key} of {guest.vmid}": ",".join(sorted(str(config[key]).split(","))) for key in compared}

    async def seen() -> Facts:
        facts: Facts = {}
        for guest in sample:
            status = await raw.get(guest.path("status", "current"))
            now = settings(guest, await raw.get(guest.path("config"), current=1))
            soon = settings(guest, await raw.get(guest.path("config")))
            facts |= {name: now.get(name) if now.get(name) == soon.get(name) else ANYTHING for name in now | soon}
            is_plain = status.get("qmpstatus", status["status"]) == status["status"] and not status.get("lock")
            facts[f"the status of {guest.vmid}"] = status["status"] if is_plain and not guest.is_template else ANYTHING
        return facts

    async def told() -> Facts:
        facts: Facts = {}
        for guest in sample:
            answer = await run.call("get_guest", guest=str(guest.vmid))
            facts |= settings(guest, answer["config"]) | {f"the status of {guest.vmid}": answer["status"]}
        return facts

    await compare(seen, told)
    return f"status and config of {' and '.join(guest.label for guest in sample)} agree"


async def list_snapshots(run: Run, raw: Raw) -> str:
    sample = await samples.some_guests(run, raw)

    async def seen() -> Facts:
        rows = [(guest, row) for guest in sample for row in await raw.get(guest.path("snapshot"))]
        return {f"snapshot {row['name']} of {guest.vmid}": "exists" for guest, row in rows if row["name"] != "current"}

    async def told() -> Facts:
        rows = (await run.call("list_snapshots", guests=[str(guest.vmid) for guest in sample]))["rows"]
        return {f"snapshot {row['snapshot']} of {row['id']}": "exists" for row in rows}

    return f"{count(len(await compare(seen, told)), 'snapshot')} of {count(len(sample), 'guest')} agree"


async def list_storage(run: Run, raw: Raw) -> str:
    async def seen() -> Facts:
        facts: Facts = {}
        online = await raw.online_nodes()
        # A shared storage has a row for each node, and the last one counts.
        for row in sorted(await raw.resources("storage"), key=lambda row: row["status"] == "available"):
            place = f"{row['storage']} ({'shared' if int(row.get('shared', 0)) else row['node']})"
            is_sized = row["status"] == "available" and _has_size(row) and row["node"] in online
            facts[f"the type of {place}"] = row.get("plugintype", ANYTHING)
            facts[f"the GiB of {place}"] = about(row["maxdisk"] / GIB) if is_sized else ANYTHING
        return facts

    async def told() -> Facts:
        facts: Facts = {}
        for row in (await run.call("list_storage"))["rows"]:
            facts[f"the type of {row['storage']} ({row['node']})"] = row["type"]
            facts[f"the GiB of {row['storage']} ({row['node']})"] = row["size_gib"]
        return facts

    return f"type and size of {count(_number_of('the type ', await compare(seen, told)), 'storage')} agree"


async def list_volumes(run: Run, raw: Raw) -> str:
    storage = samples.smallest_storage(raw, "images", "rootdir", "iso", "vztmpl")

    async def seen() -> Facts:
        kinds = [kind for kind in storage.content.split(",") if kind != "backup"]
        rows = [row for kind in kinds for row in await raw.volumes(storage, content=kind)]
        owned = ((row["volid"], owner_of(row["volid"])) for row in rows)
        # The scope shows a shared file, or not, by who uses it.
        is_open = raw.scoped.scope.hides_guests
        return {
            _printable(volume): ANYTHING if is_open and owner is None else "exists"
            for volume, owner in owned
            if owner is None or raw.scoped.allows_id(owner)
        }

    async def told() -> Facts:
        rows = (await run.call("list_volumes", storage=storage.storage, node=storage.node))["rows"]
        return {_printable(row["volume"]): "exists" for row in rows}

    return f"{count(len(await compare(seen, told)), 'volume')} on {storage.label} agree"


async def list_backups(run: Run, raw: Raw) -> str:
    storage = samples.smallest_storage(raw, "backup")

    async def seen() -> Facts:
        return {_printable(row["volid"]): "exists" for row in await raw.backups(storage)}

    async def told() -> Facts:
        rows = (await run.call("list_backups", storage=storage.storage, node=storage.node))["rows"]
        return {_printable(row["volume"]): "exists" for row in rows}

    return f"{count(len(await compare(seen, told)), 'backup')} on {storage.label} agree"


async def analyze_backups(run: Run, raw: Raw) -> str:
    storage = samples.smallest_storage(raw, "backup")

    async def seen() -> Facts:
        # A backup server lists a snapshot that is still being written with the size 1.
        return {"the number of backups": sum(row.get("size") != 1 for row in await raw.backups(storage))}

    async def told() -> Facts:
        rows = (await run.call("analyze_backups", storage=storage.storage))["storages"]
        return {"the number of backups": sum(row["backups"] or 0 for row in rows if row["storage"] == storage.label)}

    await compare(seen, told)
    return f"the total of {storage.label} agrees"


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


async def read_api(run: Run, raw: Raw) -> str:
    async def told() -> Facts:
        return {row["key"]: row["value"] for row in (await run.call("read_api", path="/version"))["rows"]}

    await compare(lambda: raw.get("/version"), told)
    return "GET /version agrees"


async def search_api(run: Run, raw: Raw) -> str:
    async def seen() -> Facts:
        kinds = {row["type"] for row in await raw.get("/cluster/resources", type="node")}
        return {"/cluster/resources takes `type`": kinds <= {"node"}}

    async def told() -> Facts:
        answer = await run.call("search_api", query="GET /cluster/resources")
        if "parameters" not in answer and not await raw.has_schema():
            raise Skip("the node does not publish its API schema, and `schema_file` is not set")
        return {"/cluster/resources takes `type`": "type" in str(answer.get("parameters"))}

    await compare(seen, told)
    return "it knows a parameter of /cluster/resources that Proxmox takes"


async def run_script(run: Run, raw: Raw) -> str:
    run.need_tools("list_guests")
    target = f"target={run.target!r}" if len(run.toolbox.settings.targets) > 1 else ""

    async def seen() -> Facts:
        return {"the sum of all guest IDs": sum(int(row["vmid"]) for row in await raw.resources(*GUEST_KINDS))}

    async def told() -> Facts:
        code = f'sum([row["id"] for row in (await list_guests({target}))["rows"]])'
        return {"the sum of all guest IDs": (await run.call("run_script", code=code)).get("result")}

    await compare(seen, told)
    return "a script sees every guest"


CHECKS: list[Check] = [
    describe_cluster,
    check_health,
    get_node,
    get_metrics,
    list_guests,
    get_guest,
    list_snapshots,
    list_storage,
    list_volumes,
    list_backups,
    analyze_backups,
    list_jobs,
    get_job,
    read_logs,
    read_api,
    search_api,
    run_script,
]
"""Each bears the name of its tool."""


def _number_of(prefix: str, facts: Facts) -> int:
    return sum(name.startswith(prefix) for name in facts)


def _has_size(storage: Json) -> bool:
    return bool(storage.get("maxdisk")) and "disk" in storage


def _printable(volume: str) -> str:
    """Proxmox garbles the letters beyond ASCII, and the tools mend them."""
    return re.sub(r"[^ -~]+", "?", volume)


def _task_path(task: Json) -> str:
    return f"/nodes/{task['node']}/tasks/{task['upid']}"


def _job_status(status: Json) -> str:
    return "done" if re.fullmatch(r"OK|WARNINGS: \d+", status.get("exitstatus", "")) else "failed"
