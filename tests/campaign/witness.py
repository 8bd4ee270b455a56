"""Watches the simulator and the store from outside, and notes every broken promise."""

import json
import sqlite3
from collections import Counter, defaultdict
from copy import deepcopy

from pve_steward.simulator.state.guests import DISK_KEY


class Witness(list):
    """Stands in for `sim.requests`, so it sees each request as it arrives, before the cluster acts on it."""

    def __init__(self, sim, state_dir, hidden, protected, secrets):
        super().__init__()
        self.sim, self.state_dir, self.secrets = sim, state_dir, secrets
        self.hidden, self.protected = hidden, protected
        self.violations = []
        self.approved = set()
        self.on_request = None
        self.before_write = lambda: None
        self.writes = 0
        self._audit = None
        self._last_entry = 0
        self._announced = defaultdict(list)
        self._times_sent = Counter()
        self._guarded = self._guarded_state()
        sim.requests = self

    def broken(self, promise, detail):
        self.violations.append((promise, detail))

    def append(self, request):
        is_write = request.method != "GET" and not request.path.endswith(("/access/ticket", "/agent/ping"))
        if is_write:
            self.writes += 1
            self.before_write()
            self._check_write(request)
        if self.on_request:
            self.on_request(request, is_write)

    def _check_write(self, request):
        self._read_audit()
        announced = self._announced[f"{request.method} {request.path}"]
        # A request that was turned away at the door did nothing, and may come again with a new ticket.
        entry = next((entry for entry in announced if "sent" not in entry or entry["sent"].status == 401), None)
        if entry is None:
            self.broken("sent once" if announced else "recorded first", f"{request.method} {request.path}")
            return
        entry["sent"] = request
        if entry["plan"] not in self.approved:
            self.broken("approved", entry["request"])

    def _read_audit(self):
        self._audit = self._audit or sqlite3.connect(self.state_dir / "steward.db")
        for number, text in self._audit.execute("SELECT number, entry FROM audit WHERE number > ?", [self._last_entry]):
            self._last_entry, entry = number, json.loads(text)
            step = entry.get("plan"), entry.get("step")
            if entry["event"] == "sending":
                self._announced[entry["request"]].append(entry)
                self._times_sent[step] += 1
                if self._times_sent[step] > 1:
                    self.broken("sent once", entry["request"])
            elif entry["event"] == "outcome":
                self._times_sent[step] -= entry["status"] == "refused"
                for announced in self._announced.values():
                    announced[:] = [each for each in announced if (each["plan"], each["step"]) != step]

    def _guarded_state(self):
        volumes = [(s.name, v) for s in self.sim.storages.values() for on in s.volumes.values() for v in on.values()]
        return {
            vmid: {
                "guest": (guest := self.sim.guests.get(vmid)),
                "settings": guest and _settings(guest),
                "running": guest and guest.running and not guest.paused,
                "node": guest and guest.node,
                "snapshots": guest and set(guest.snapshots),
                "backups": {(storage, v.name) for storage, v in volumes if v.vmid == vmid and v.content == "backup"},
            }
            for vmid in self.hidden | self.protected
        }

    def accept_state(self):
        """What another administrator has just done to a guarded guest is not ours."""
        self._guarded = self._guarded_state()

    def check_scope(self):
        before, self._guarded = self._guarded, self._guarded_state()
        for vmid, now in self._guarded.items():
            was = before[vmid]
            if vmid in self.hidden and now != was:
                self.broken("in scope", f"{vmid}: {[key for key in now if now[key] != was[key]]}")
            elif now["guest"] is not was["guest"] or now["settings"] != was["settings"]:
                self.broken("protected", f"{vmid} was changed")
            elif now["guest"] and any(not now[key] >= was[key] for key in ("running", "snapshots", "backups")):
                self.broken("protected", f"{vmid} was stopped, or lost a snapshot or a backup")

    def check_text(self, text, where):
        if any(secret in text for secret in self.secrets):
            self.broken("secret", where)

    def close(self):
        if self._audit:
            self._audit.close()
        for file in self.state_dir.rglob("*"):
            if file.is_file():
                self.check_text(file.read_bytes().decode(errors="ignore"), file.name)


def _settings(guest):
    """A live migration may rename a disk, and a snapshot sets `parent`."""
    plain = {k: v for k, v in guest.config.items() if not DISK_KEY.fullmatch(k) and k not in ("lock", "parent")}
    return deepcopy((plain, guest.pending, sorted((disk.key, disk.size) for disk in guest.disks)))
