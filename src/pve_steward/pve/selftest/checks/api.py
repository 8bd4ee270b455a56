"""The raw API, and scripts."""

from pve_steward.pve.selftest.raw import GUEST_KINDS, Raw
from pve_steward.selftest.comparing import Facts, compare
from pve_steward.selftest.run import Run, Skip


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
