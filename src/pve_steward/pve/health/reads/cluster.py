"""Reads the evidence on the cluster as a whole: membership, votes, HA, Ceph, tasks and accounts."""

import asyncio
import time

from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.ha.reads import read_ha_status
from pve_steward.pve.health import evidence as shapes
from pve_steward.pve.health.reads.reading import Reading
from pve_steward.pve.inventory.reads import Node
from pve_steward.pve.nodes import reads as nodes
from pve_steward.pve.nodes.decisions import quorum_without, survives_any_node
from pve_steward.pve.tasks.reads import read_tasks
from pve_steward.wire.reader import Json, Reader


class _CephStatus(Struct):
    health: shapes.CephHealth


async def membership(reading: Reading) -> None:
    await reading.one("members", "quorum", lambda: nodes.read_members(reading.api))


async def votes(reading: Reading) -> None:
    await reading.one("votes", "quorum", lambda: _read_votes(reading.api), "quorum_at_risk", "qdevice_down")


async def _read_votes(api: Reader) -> shapes.Votes | None:
    members, by_node, qdevice = await asyncio.gather(
        nodes.read_members(api), nodes.read_votes(api), nodes.read_qdevice(api)
    )
    if sum(member.type == "node" for member in members) < 2:
        return None  # A single node has no quorum to lose.
    now = quorum_without(None, members, by_node, qdevice)
    return shapes.Votes(now, survives_any_node(members, by_node, qdevice), qdevice)


async def ha(reading: Reading) -> None:
    await reading.one("ha", "HA", lambda: read_ha_status(reading.api), "ha_disarmed", "ha_manager_down")


async def ceph(reading: Reading) -> None:
    await reading.one("ceph", "Ceph", lambda: _read_ceph(reading), "ceph_health")


async def _read_ceph(reading: Reading) -> shapes.CephHealth | None:
    """None if the cluster has no Ceph of its own."""
    try:
        return (await reading.api.get("/cluster/ceph/status", _CephStatus)).health
    except StewardError as error:
        if error.code != "unsupported":
            raise
        if "binary not installed" not in error.message:
            return None  # It is not set up, which holds for the whole cluster.
    # Only a node on which the monitor is installed can tell, and the one that we talk to need not be one.
    live = [node for node in (await reading.probe.inventory()).nodes if not node.is_down]
    failures: dict[str, StewardError] = {}

    async def ask(node: Node) -> shapes.CephHealth | None:
        try:
            return (await reading.api.get(node.path("ceph", "status"), _CephStatus)).health
        except StewardError as error:
            if error.code != "unsupported":
                failures[node.node] = error
            return None

    if answers := [health for health in await asyncio.gather(*map(ask, live)) if health is not None]:
        return answers[0]
    for name, failure in failures.items():
        reading.probe.warnings.unseen("Ceph", failure, name)
    return None


async def running_tasks(reading: Reading) -> None:
    async def read() -> list[Task]:
        tasks, rights = await asyncio.gather(reading.api.rows("/cluster/tasks", Task), reading.probe.rights())
        # Without Sys.Audit the list is silently cut, and a held lock would look stale.
        if not rights.has("/", "Sys.Audit"):
            cure = grant_lines(reading.api.principal, "/", "PVEAuditor")
            raise StewardError("permission_denied", "Permission check failed (/, Sys.Audit)", cure)
        return tasks

    await reading.one("recent_tasks", "running tasks", read)


async def failed_tasks(reading: Reading) -> None:
    since = time.time() - reading.settings.limits.failed_task_hours * 3600
    vmid = reading.only.vmid if reading.only else None
    await reading.one(
        "failed_tasks", "tasks", lambda: read_tasks(reading.probe, since=since, vmid=vmid, only="failed"), "task_failed"
    )


async def security(reading: Reading) -> None:
    api = reading.api

    async def accounts() -> shapes.Accounts:
        found = shapes.Accounts(
            *await asyncio.gather(
                api.rows("/access/users", shapes.User, {"full": 1}),
                api.rows("/access/acl", shapes.Acl),
                api.rows("/access/roles", shapes.Role),
                api.rows("/access/domains", shapes.Realm),
                api.rows("/access/tfa", shapes.SecondFactors),
            )
        )
        granted = await reading.rights()
        if not granted or not all(granted.has(path, "Sys.Audit") for path in ("/access", "/access/groups")):
            cure = grant_lines(api.principal, "/access", "PVEAuditor")
            raise StewardError("permission_denied", "This token sees only its own user", cure)
        return found

    async def node_firewalls() -> None:
        every = (await reading.probe.inventory()).nodes
        await reading.each(
            "node_firewalls", "firewall", every, lambda n: api.get(n.path("firewall", "options"), Json), "firewall_off"
        )

    await asyncio.gather(
        reading.one("accounts", "accounts", accounts, "admin_without_2fa", "token_without_expiry"),
        reading.one("firewall", "firewall", lambda: api.get("/cluster/firewall/options", Json), "firewall_off"),
        node_firewalls(),
    )
