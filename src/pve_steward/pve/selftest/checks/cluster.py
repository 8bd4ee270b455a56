"""The cluster, its health and its nodes."""

from collections import Counter

from pve_steward.pve.selftest import samples
from pve_steward.pve.selftest.raw import GUEST_KINDS, GUEST_TYPES, Raw, has_size
from pve_steward.selftest.comparing import ANYTHING, Between, Facts, about, compare, number_of
from pve_steward.selftest.run import Run, Skip
from pve_steward.units import GIB, count
from pve_steward.wire.reader import Json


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
    return f"the version, {count(number_of('node ', facts), 'node')} and the guest counts agree"


async def check_health(run: Run, raw: Raw) -> str:
    answer: Json = {}
    health = run.toolbox.settings.health

    async def seen() -> Facts:
        nodes, storages = await raw.resources("node"), await raw.resources("storage")
        shares = [row["disk"] / row["maxdisk"] for row in storages if row["status"] == "available" and has_size(row)]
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
