"""The simulator as tests and the demo hold it: a cluster, ways to furnish it, and ways to reach it."""

from collections.abc import Mapping
from typing import Any

from . import statistics
from .clock import DAY
from .formats import print_size
from .guests import volumes
from .server import Server
from .state.access import Acl, Pool, Token, User
from .state.guests import Config, Guest, Snapshot
from .state.ha import HaResource
from .state.nodes import GIB
from .state.storage import Volume
from .tasks import Task
from .transport import Transport


class Simulator(Server):
    """An ordinary task takes `task_seconds`; HA rounds, reboots and shutdown timeouts are multiples of it."""

    def transport(self, node: str | None = None) -> Transport:
        """Connects to `node`, by default the first."""
        return Transport(self, node)

    def advance(self, seconds: float) -> None:
        with self.lock:
            self.settle()
            self.clock.skip(seconds)
            self.settle()

    def expire_tickets(self) -> None:
        self.access.tickets.clear()

    def add_guest(
        self,
        vmid: int | None = None,
        name: str | None = None,
        *,
        kind: str = "qemu",
        node: str | None = None,
        status: str = "running",
        storage: str | None = "local-lvm",
        disk_gib: float = 8,
        pool: str | None = None,
        ha: str | None = None,
        config: Config | None = None,
        **settings: Any,
    ) -> Guest:
        """Other keywords are fields of Guest or else configuration keys, which None leaves out.

        A node, storage (thin LVM) or pool that is missing is added. `storage=None` makes no disk, and `ha` is the
        requested HA state.
        """
        guest = Guest(vmid or self.next_vmid(), self._node(node), kind, status, started=self.clock.now() - DAY)
        for key in settings.keys() & vars(guest).keys():
            setattr(guest, key, settings.pop(key))
        merged = self._default_config(guest, name, storage, int(disk_gib * GIB)) | (config or {}) | settings
        guest.config = {k: int(v) if isinstance(v, bool) else v for k, v in merged.items() if v is not None}
        if guest.template:
            guest.status = "stopped"
            guest.config |= volumes.as_base_images(self, guest)
        self.guests[guest.vmid] = guest
        if pool:
            self.pools.setdefault(pool, Pool(pool)).vms.append(guest.vmid)
        if ha:
            self.ha.resources[guest.sid] = HaResource(guest.sid, ha)
        self.samples[guest.vmid] = statistics.guest_sample(self, guest)
        return guest

    def add_snapshot(self, vmid: int, name: str, age_days: float = 0, **fields: Any) -> Snapshot:
        guest = self.guests[vmid]
        parent = guest.config.pop("parent", None)
        taken = int(self.clock.now() - age_days * DAY)
        guest.snapshots[name] = Snapshot(taken, dict(guest.config), parent=parent, **fields)
        guest.config["parent"] = name
        return guest.snapshots[name]

    def add_backup(
        self,
        vmid: int,
        storage: str = "local",
        age_days: float = 0,
        *,
        ctime: float | None = None,
        size: int = GIB,
        node: str | None = None,
        kind: str | None = None,
        **fields: Any,
    ) -> Volume:
        """The guest need not exist. Other keywords are fields of Volume."""
        guest = self.guests.get(vmid)
        if guest:
            fields.setdefault("guest_config", dict(guest.config))
        node = self._node(node or (guest.node if guest else None))
        kind = kind or (guest.kind if guest else "qemu")
        ctime = self.clock.now() - age_days * DAY if ctime is None else ctime
        return self.storages[storage].add_backup(node, vmid, kind, ctime, size, self.zone, **fields)

    def add_task(
        self,
        type: str,
        id: object = "",
        *,
        node: str | None = None,
        error: str | None = None,
        age_days: float = 0,
        seconds: float = 5,
        user: str = "root@pam",
        log: list[str] | None = None,
    ) -> Task:
        """A task that has ended."""
        ended = self.clock.now() - age_days * DAY
        task = self.tasks.record(self._node(node), type, str(id), user, ended - seconds)
        task.log += log or []
        task.end(ended, error)
        return task

    def add_user(
        self, userid: str, password: str | None = None, acl: Mapping[str, str] | None = None, **fields: Any
    ) -> User:
        """`acl` maps paths to roles, as for a token."""
        self.access.users[userid] = User(userid, password, **fields)
        self._grant(userid, acl)
        return self.access.users[userid]

    def add_token(self, token_id: str, secret: str, acl: Mapping[str, str] | None = None, **fields: Any) -> Token:
        """`acl` maps paths to roles ("A,B"), by default Administrator on /. A missing owner is added as one too."""
        owner = token_id.partition("!")[0]
        if owner not in self.access.users:
            self.add_user(owner)
        self.access.tokens[token_id] = Token(token_id, secret, **fields)
        self._grant(token_id, acl)
        return self.access.tokens[token_id]

    def _grant(self, who: str, acl: Mapping[str, str] | None) -> None:
        for path, roles in ({"/": "Administrator"} if acl is None else acl).items():
            for role in roles.split(","):
                if role not in self.access.roles:
                    raise ValueError(f"no such role: {role}; add it to access.roles first")
                self.access.acls.append(Acl(path, who, role))

    def _default_config(self, guest: Guest, name: str | None, storage: str | None, size: int) -> Config:
        is_vm, mac, disk = guest.kind == "qemu", self.new_mac(), None
        if storage:
            home = self.storages.get(storage) or self.add_storage(storage, "lvmthin")
            content, format = ("images", "qcow2") if is_vm else ("rootdir", "raw")
            volid = home.allocate(guest.node, guest.vmid, size, content, self.clock.now(), format)
            disk = f"{volid},size={print_size(size)}"
        if is_vm:
            return {
                "name": name or f"vm{guest.vmid}",
                "cores": 2,
                "memory": "2048",
                "ostype": "l26",
                "agent": "1",
                "scsihw": "virtio-scsi-single",
                "scsi0": disk,
                "boot": "order=scsi0" if disk else None,
                "net0": f"virtio={mac},bridge=vmbr0",
            }
        return {
            "hostname": name or f"ct{guest.vmid}",
            "arch": "amd64",
            "cores": 1,
            "memory": 512,
            "swap": 512,
            "ostype": "debian",
            "unprivileged": 1,
            "rootfs": disk,
            "net0": f"name=eth0,bridge=vmbr0,hwaddr={mac},ip=dhcp,type=veth",
        }
