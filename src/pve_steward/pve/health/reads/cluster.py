"""Collects the evidence: first from the cluster, then from each node and storage, and on request from guests."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from pve_steward.errors import StewardError, some
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.backups.reads.analysis import analyze
from pve_steward.pve.backups.reads.backups import is_backup_server
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.guest_config import GuestConfig, Setting, config_in_force
from pve_steward.pve.guests.reads.guest import read_snapshots
from pve_steward.pve.ha.reads import read_ha_status
from pve_steward.pve.health import evidence as shapes
from pve_steward.pve.health.decisions.findings import Finding
from pve_steward.pve.health.evidence import Evidence
from pve_steward.pve.health.reads.probe import Probe
from pve_steward.pve.health.settings import HealthSettings
from pve_steward.pve.inventory.reads import Guest, Node, Resource
from pve_steward.pve.nodes import reads as nodes
from pve_steward.pve.nodes.decisions import quorum_without, survives_any_node
from pve_steward.pve.storage.reads.storages import read_growth
from pve_steward.pve.storage.reads.volumes import DISKS, read_volumes
from pve_steward.pve.tasks.reads import read_tasks
from pve_steward.wire.reader import Json

T = TypeVar("T")
R = TypeVar("R", bound=Resource)

GUESTS_PER_DEADLINE = 500
MAX_DEADLINES = 5
AGENT_START_SECONDS = 300
FORECAST_ABOVE = 0.25
DISK_CODES = ("orphaned_disk", "thin_overcommitted", "ha_local_disk")


class _CephStatus(Struct):
    health: shapes.CephHealth


class Reading:
    """Collects the evidence for one report. A read is not sent if all the findings that need it are ignored."""

    def __init__(self, probe: Probe, settings: HealthSettings) -> None:
        self.probe = probe
        self.api = probe.api
        self.settings = settings
        self.found: dict[str, Any] = {"pruned_by_us": set(probe.target.retention)}

    async def collect(self, reads: Iterable[Awaitable[object]]) -> Evidence:
        """Raises if the inventory cannot be read, since then nothing can."""
        for outcome in await asyncio.gather(self.probe.scoped(), *reads, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        return Evidence(time.time(), self.settings.limits, await self.probe.scoped(), self.probe.gaps, **self.found)

    def everything(self, *, guests: bool, security: bool) -> list[Awaitable[object]]:
        rights = asyncio.create_task(self.probe.warnings.attempt("the token's rights", self.probe.rights()))
        return [
            self._nodes(rights),
            self.membership(),
            self.running_tasks(),
            self._cluster(),
            self._failed_tasks(),
            self._replication(),
            self._storage(),
            self._volumes(),
            self._backups(with_disks=guests),
            self._blind_spots(rights),
            *([self._security(rights)] if security else []),
            *([self._guests(guests)] if guests or security else []),
        ]

    async def one(self, field: str, what: str, read: Callable[[], Awaitable[object]], *codes: str) -> None:
        is_wanted = not codes or self.settings.wants(*codes)
        if is_wanted and (answer := await self.probe.warnings.attempt(what, read())) is not None:
            self.found[field] = answer

    async def each(
        self, field: str, what: str, subjects: Sequence[R], read: Callable[[R], Awaitable[object]], *codes: str
    ) -> None:
        await self.one(field, what, lambda: self.probe.survey(what, subjects, read), *codes)

    async def membership(self) -> None:
        await self.one("members", "quorum", lambda: nodes.read_members(self.api))

    async def running_tasks(self) -> None:
        await self.one("recent_tasks", "running tasks", self._recent_tasks)

    async def statuses(self, chosen: Sequence[Node]) -> None:
        await self.each("statuses", "status", chosen, lambda node: nodes.read_node_status(self.api, node))

    async def guest_details(self, guests: Sequence[Guest]) -> None:
        silent: list[Guest] = self.found.setdefault("silent_agents", [])

        async def settings(guest: Guest) -> list[Setting]:
            rows = await self._settings(guest)
            is_asked = _expects_agent(guest, config_in_force(rows)) and self.settings.wants("agent_silent")
            if is_asked and await self.probe.warnings.attempt("the agent", self._is_silent(guest), guest.label):
                silent.append(guest)
            return rows

        await asyncio.gather(
            self.each("settings", "config", guests, settings),
            self.each("snapshots", "snapshots", guests, lambda guest: read_snapshots(self.api, guest), "old_snapshot"),
        )
        silent.sort(key=lambda guest: guest.vmid)

    async def _recent_tasks(self) -> list[Task] | None:
        """Without Sys.Audit the list is silently cut, and a held lock would look stale."""
        tasks, rights = await asyncio.gather(self.api.rows("/cluster/tasks", Task), self.probe.rights())
        if not rights.has("/", "Sys.Audit"):
            cure = grant_lines(self.api.principal, "/", "PVEAuditor")
            raise StewardError("permission_denied", "Permission check failed (/, Sys.Audit)", cure)
        return tasks

    async def _cluster(self) -> None:
        await asyncio.gather(
            self.one("ha", "HA", lambda: read_ha_status(self.api), "ha_disarmed", "ha_manager_down"),
            self.one("ceph", "Ceph", self._ceph, "ceph_health"),
            self.one("votes", "quorum", self._votes, "quorum_at_risk"),
        )

    async def _ceph(self) -> shapes.CephHealth | None:
        try:
            return (await self.api.get("/cluster/ceph/status", _CephStatus)).health
        except StewardError as error:
            if error.code == "unsupported":
                return None
            raise

    async def _votes(self) -> shapes.Votes | None:
        members, votes, qdevice = await asyncio.gather(
            nodes.read_members(self.api), nodes.read_votes(self.api), nodes.read_qdevice(self.api)
        )
        if sum(member.type == "node" for member in members) < 2:
            return None  # A single node has no quorum to lose.
        return shapes.Votes(quorum_without(None, members, votes, qdevice), survives_any_node(members, votes, qdevice))

    async def _failed_tasks(self) -> None:
        since = time.time() - self.settings.limits.failed_task_hours * 3600
        await self.one(
            "failed_tasks", "tasks", lambda: read_tasks(self.probe, since=since, only="failed"), "task_failed"
        )

    async def _nodes(self, rights: Awaitable[Rights | None]) -> None:
        inventory, api = await self.probe.inventory(), self.api
        every = inventory.nodes

        def having(plugin: str) -> list[Node]:
            names = {storage.node for storage in inventory.storages if storage.plugintype == plugin}
            return [node for node in every if node.node in names]

        def rows(row: type[T], *path: str) -> Callable[[Node], Awaitable[list[T]]]:
            return lambda node: api.rows(node.path(*path), row)

        async def updates(node: Node) -> list[nodes.Update]:
            granted = await rights
            if granted and granted.has(f"/nodes/{node.node}", "Sys.Modify"):
                return await nodes.read_updates(api, node)
            return await nodes.read_proxmox_updates(api, node)

        await asyncio.gather(
            self.statuses(every),
            self.each("clocks", "clock", every, self._clock, "clock_drift"),
            self.each("services", "services", every, lambda node: nodes.read_services(api, node), "service_down"),
            self.each(
                "certificates", "certificates", every, lambda n: nodes.read_certificates(api, n), "certificate_expiring"
            ),
            self.each("updates", "updates", every, updates, "updates_pending"),
            self.each("disks", "disks", every, lambda node: nodes.read_disks(api, node), "disk_failing", "disk_worn"),
            self.each("zfs_pools", "ZFS", every, rows(shapes.ZfsPool, "disks", "zfs"), "zfs_unhealthy"),
            self.each(
                "thin_pools",
                "thin pools",
                having("lvmthin"),
                rows(shapes.ThinPool, "disks", "lvmthin"),
                "thin_metadata_full",
            ),
        )

    async def _replication(self) -> None:
        """Only the node that a guest is on knows how its jobs fare."""
        listing = self.api.rows("/cluster/replication", shapes.Replication)
        inventory, jobs = await asyncio.gather(
            self.probe.inventory(), self.probe.warnings.attempt("replication", listing)
        )
        sources = {guest.node for job in jobs or () if (guest := inventory.by_id.get(job.guest))}
        await self.each(
            "replication",
            "replication",
            [node for node in inventory.nodes if node.node in sources],
            lambda node: self.api.rows(node.path("replication"), shapes.Replication),
        )

    async def _clock(self, node: Node) -> shapes.ClockOffset:
        before = time.time()
        clock = await nodes.read_clock(self.api, node)
        half = (time.time() - before) / 2
        # Proxmox cuts off the fraction of its second.
        return shapes.ClockOffset(clock.time + 0.5 - (before + half), half + 0.5)

    async def _storage(self) -> None:
        inventory = await self.probe.inventory()
        stuck = {node.node for node in inventory.nodes if node.status == "unknown"}
        filling = [
            s
            for s in inventory.distinct_storages
            if s.is_available and (s.disk or 0) > FORECAST_ABOVE * (s.maxdisk or 0)
        ]
        await asyncio.gather(
            self.one("growth", "usage history", lambda: read_growth(self.probe, filling), "storage_full_soon"),
            self.each(
                "storage_states",
                "state",
                [storage for storage in inventory.storages if storage.node in stuck],
                lambda storage: self.api.get(storage.path("status"), shapes.StorageState),
            ),
        )

    async def _volumes(self) -> None:
        async def read() -> object:
            return (await read_volumes(self.probe, DISKS)).found

        await self.one("volumes", "volumes", read, *DISK_CODES)

    async def _backups(self, with_disks: bool) -> None:
        days = self.settings.limits.backup_age_days
        await asyncio.gather(
            self.one("backups", "backups", lambda: analyze(self.probe, stale_days=days, disks=with_disks)),
            self.one(
                "storage_definitions",
                "retention",
                lambda: self.api.rows("/storage", shapes.StorageDefinition),
                "backup_job_no_retention",
            ),
        )
        if "backups" in self.found:
            unsure = (Finding("warning", "no_backup", guest) for guest in self.found["backups"].unconfirmed)
            if names := some((each.label for each in unsure if not self.settings.ignores(each)), 3):
                self.probe.notes.append(f"backups of {names}: no recent one was seen, but there may be one.")

    async def _blind_spots(self, read: Awaitable[Rights | None]) -> None:
        """What Proxmox leaves out without a word."""
        inventory, rights = await asyncio.gather(self.probe.inventory(), read)
        if not rights:
            return
        notes, principal = self.probe.notes, self.api.principal
        self.found["sees_all_guests"] = rights.has_everywhere("/vms", "VM.Audit")
        if not self.found["sees_all_guests"] or not rights.has_everywhere("/storage", "Datastore.Audit"):
            notes.append(f"guests or storages hidden from this token. {grant_lines(principal, '/', 'PVEAuditor')}")
        unmanaged = [
            row for row in inventory.storages if not rights.has(f"/storage/{row.storage}", "Datastore.Allocate")
        ]
        hidden: list[str] = []
        if not rights.has_everywhere("/vms", "VM.Config.Disk") and any(s.holds(k) for s in unmanaged for k in DISKS):
            hidden += DISK_CODES
        if not rights.has_everywhere("/vms", "VM.Backup") and any(map(is_backup_server, unmanaged)):
            hidden.append("backup_corrupt")
        if hidden := [code for code in hidden if self.settings.wants(code)]:
            notes.append(
                f"{', '.join(hidden)}: Proxmox hides volumes from a token that may not change them. "
                "List these codes in health.ignore. Or let it see, and so delete, every volume: "
                'describe_cluster(grant="Datastore.Allocate /storage/*") gives the pveum lines.'
            )

    async def _guests(self, in_depth: bool) -> None:
        inventory = await self.probe.inventory()
        guests = [guest for guest in inventory.guests if in_depth or guest.kind == "lxc"]
        self.probe.extend_deadline(min(1 + len(guests) / GUESTS_PER_DEADLINE, MAX_DEADLINES))
        if in_depth:
            await self.guest_details(guests)
        else:
            await self.each("settings", "config", guests, self._settings, "privileged_container")

    async def _settings(self, guest: Guest) -> list[Setting]:
        return await self.api.rows(guest.path("pending"), Setting)

    async def _is_silent(self, guest: Guest) -> bool:
        try:
            await self.api.probe_agent(guest.path())
        except StewardError as error:
            if error.code in ("agent_unavailable", "wrong_state"):
                return error.code == "agent_unavailable"
            raise
        return False

    async def _security(self, rights: Awaitable[Rights | None]) -> None:
        api = self.api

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
            granted = await rights
            if not granted or not all(granted.has(path, "Sys.Audit") for path in ("/access", "/access/groups")):
                cure = grant_lines(api.principal, "/access", "PVEAuditor")
                raise StewardError("permission_denied", "This token sees only its own user", cure)
            return found

        async def node_firewalls() -> None:
            every = (await self.probe.inventory()).nodes
            await self.each(
                "node_firewalls",
                "firewall",
                every,
                lambda n: api.get(n.path("firewall", "options"), Json),
                "firewall_off",
            )

        await asyncio.gather(
            self.one("accounts", "accounts", accounts, "admin_without_2fa", "token_without_expiry"),
            self.one("firewall", "firewall", lambda: api.get("/cluster/firewall/options", Json), "firewall_off"),
            node_firewalls(),
        )


def _expects_agent(guest: Guest, config: GuestConfig) -> bool:
    has_booted = guest.status == "running" and (guest.uptime or 0) > AGENT_START_SECONDS
    return has_booted and config.has_agent
