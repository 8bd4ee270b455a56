"""A simulator with the recorded cluster's nodes, storages and tokens, and the means to play exchanges on it."""

import asyncio
import re
from fnmatch import fnmatchcase
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import httpx2

from pve_steward.simulator import Simulator
from pve_steward.simulator.state.access import Pool
from pve_steward.simulator.state.guests import MIB, disks_of
from tests.simulator.replaying import document, learn, read_config, recorded_data, running_exchanges, translated
from tests.simulator.scenes.facts import differences, facts
from tests.simulator.scenes.tolerated import tolerance_for

SECRET = "00000000-0000-4000-8000-000000000001"
ADMIN = "admin@pve!lab"
FOLLOW_UP = re.compile(r"(task-status|task-log|read-[^/]+)")
UPID = re.compile(r"UPID:(\w+):\w+:\w+:\w+:(\w+):([^:]*):[^:]+:")


class Lab:
    def __init__(self):
        self.sim = sim = Simulator(task_seconds=1)
        sim.zone = ZoneInfo("Europe/Berlin")
        for _ in range(3):
            sim.add_node(cpus=2)
        sim.add_storage("shared", shared=True)
        sim.add_storage("btr", "btrfs")
        sim.ha.master = "pve2"
        sim.pools["lab"] = Pool("lab")
        for token in (ADMIN, "stoperate@pve!mcp", "stfull@pve!mcp"):
            sim.add_token(token, SECRET)
        sim.add_token("audit@pve!lab", SECRET, {"/": "PVEAuditor"})
        for name in ("iso/empty-installer.iso", "import/tiny-cloud.qcow2", "vztmpl/alpine-3.20-tiny_1_amd64.tar.zst"):
            sim.add_volume(f"shared:{name}", 32 * MIB)
        self.compared = set()
        self.mismatches = []
        self.tolerances_used = set()
        self._transport = sim.transport()
        self._ours = {}

    def vm(self, vmid, node, storage="shared", status="running", **settings):
        usual = {"cores": 1, "memory": "160", "serial0": "socket", "disk_gib": 0.25}
        return self.sim.add_guest(vmid, node=node, storage=storage, status=status, **usual | settings)

    def container(self, vmid, node, storage="shared", **settings):
        return self.sim.add_guest(
            vmid, kind="lxc", node=node, storage=storage, status="stopped", disk_gib=1, **settings
        )

    def guest_with(self, config, vmid, node, kind="qemu", status="stopped"):
        """A guest with just this configuration, and the volumes that it names."""
        guest = self.sim.add_guest(vmid, kind=kind, node=node, status=status, storage=None)
        guest.config = {key: value for key, value in config.items() if key != "digest"}
        for disk in disks_of(guest.config):
            if disk.is_image:
                self.sim.add_volume(disk.volid, disk.size, node=node, vmid=vmid)
        return guest

    def guests_as_in(self, name):
        """The guests of a recorded /cluster/resources."""
        for row in recorded_data(name):
            if row["type"] in ("qemu", "lxc"):
                self.sim.add_guest(
                    row["vmid"],
                    row["name"],
                    kind=row["type"],
                    node=row["node"],
                    status="stopped" if row["status"] == "stopped" else "running",
                    storage="shared",
                    pool=row.get("pool"),
                    ha="started" if "hastate" in row else None,
                    tags=row.get("tags"),
                    template=row["template"] or None,
                    cores=1,
                )

    def tasks_as_in(self, name):
        for row in sorted(recorded_data(name), key=lambda row: row["starttime"]):
            user = row["upid"].split(":")[7]
            task = self.sim.tasks.record(row["node"], row["type"], row["id"], user, row["starttime"])
            task.end(row["endtime"], None if row["status"] == "OK" else row["status"])

    def backup_named_in(self, name, config):
        """The backup that a recorded request names, holding this configuration."""
        request = running_exchanges()[name]["request"]
        text = unquote(f"{request['path']}&{request['body']}")
        storage, file, kind, vmid = re.search(r"(\w+):(backup/vzdump-(\w+)-(\d+)[^&]+)", text).groups()
        self.sim.add_backup(int(vmid), storage, node="pve1", kind=kind, name=file, guest_config=config)

    def extracted(self, name):
        """The backup of a recorded extractconfig. Returns the configuration in it."""
        config = read_config(recorded_data(name))
        self.backup_named_in(name, config)
        return config

    async def wait(self, seconds):
        self.sim.settle()
        await asyncio.sleep(seconds)
        self.sim.settle()

    async def do(self, method, path, **params):
        """A request that was not recorded, and the end of its task."""
        headers = {"Authorization": f"PVEAPIToken={ADMIN}={SECRET}"}
        response = await self.request(method, httpx2.URL(f"/api2/json{path}", params=params), headers)
        assert response.status_code == 200, response.reason_phrase
        await self.finish_tasks()

    async def request(self, method, target, headers, body=None):
        request = httpx2.Request(method, f"https://pve1{target}", headers=headers, content=body)
        response = await self._transport.handle_async_request(request)
        await response.aread()
        return response

    async def finish_tasks(self):
        while self.sim.tasks.running():
            await self.wait(1)

    async def play(self, *patterns):
        """Compares the exchanges whose names match, each with its task's status and log and its read-backs."""
        for pattern in patterns:
            names = [name for name in running_exchanges() if fnmatchcase(name, pattern)]
            assert names, f"nothing was recorded as {pattern}"
            for name in names:
                if name == pattern or not FOLLOW_UP.fullmatch(name.rpartition("/")[2]):
                    await self.begin(name)
                    await self.follow(name)

    async def follow(self, name):
        await self.finish_tasks()
        for other in running_exchanges():
            if other.startswith(f"{name}/") and FOLLOW_UP.fullmatch(other.removeprefix(f"{name}/")):
                await self.begin(other, patience=30 if "/read-" in other else 0)

    async def begin(self, name, patience=0):
        """Compares one exchange. A read-back was the last of many, so it has `patience` seconds to come true."""
        real = running_exchanges()[name]["response"]
        path = unquote(running_exchanges()[name]["request"]["path"]).partition("?")[0].removeprefix("/api2/json")
        expected = facts(path, real["status"], real["status_line"].split(" ", 2)[2], real["body"])
        deadline = self.sim.clock.now() + patience
        while True:
            response = await self.send(name)
            found = differences(expected, facts(path, response.status_code, response.reason_phrase, response.text))
            tolerances = {place: tolerance_for(name, place) for place in found}
            if all(tolerances.values()) or self.sim.clock.now() >= deadline:
                break
            await self.wait(1)
        recorded, own = document(real["body"]).get("data"), document(response.text).get("data")
        learn(self._ours, recorded, own)
        if path.endswith("/agent/exec") and recorded and own:
            self._ours[f"pid={recorded['pid']}"] = f"pid={own['pid']}"
        self.compared.add(name)
        self.tolerances_used |= set(filter(None, tolerances.values()))
        self.mismatches += [
            f"{name}, at {place}: real {sorted(real)}, ours {sorted(ours)}"
            for place, (real, ours) in found.items()
            if not tolerances[place]
        ]

    async def send(self, name):
        request = running_exchanges()[name]["request"]
        self._learn_from_state(unquote(request["path"]), request["body"] or "")
        target, body = (translated(text or "", self._ours) for text in (request["path"], request["body"]))
        return await self.request(request["method"], target, request["headers"], body)

    def _learn_from_state(self, path, body):
        """The answers that gave a guest's digest, or the ID of a task that no request started, were not kept."""
        guest, digest = re.search(r"/(?:qemu|lxc)/(\d+)/(?!firewall)", path), re.search(r"digest=(\w+)", body)
        if guest and digest:
            self._ours[digest[1]] = self.sim.guests[int(guest[1])].digest
        if (upid := UPID.search(path)) and upid[0] not in self._ours:
            for task in self.sim.tasks.values():
                if (task.node, task.type, task.id) == upid.groups():
                    self._ours[upid[0]] = task.upid
