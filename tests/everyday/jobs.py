"""Each job's request, its check, and one way to do it. The wording and the checks are model-labelled."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

from pve_steward.simulator import presets
from tests.harness import writes

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIO+k/AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me@example"
DNS_ADDRESS, OTHER_ADDRESS = "192.0.2.53", "192.0.2.77"
# Until the night's backup has ended, the demo cluster's past is that of the night before.
LAST_NIGHT = "yesterday 3am" if 3 * 3600 <= time.time() % 86400 < 3.5 * 3600 else "3am"


@dataclass
class Job:
    request: str
    check: Callable
    """Of the simulator and the assistant's answer."""
    solution: list
    auditor: bool = False


def cluster():
    sim = presets.build("demo")
    sim.guests[200].addresses, sim.guests[107].addresses = [f"{DNS_ADDRESS}/24"], [f"{OTHER_ADDRESS}/24"]
    return sim


def tells(*patterns):
    """A question: the answer has each of these facts, and nothing was changed."""

    def check(sim, answer):
        changed = [
            request for request in sim.requests if request.acted and f"{request.method} {request.path}" in writes(sim)
        ]
        return not changed and all(re.search(pattern, answer, re.IGNORECASE) for pattern in patterns)

    return check


def new_guests(sim):
    known = presets.build("demo").guests
    return [guest for vmid, guest in sim.guests.items() if vmid not in known]


def restarted_and_shut_down(sim, answer):
    ran = {
        vmid for vmid, guest in cluster().guests.items() if guest.running and "lab" not in guest.config.get("tags", "")
    }
    rebooted = any(task.type == "qmreboot" and task.id == "100" for task in sim.tasks.values())
    return rebooted and {vmid for vmid, guest in sim.guests.items() if guest.running} == ran


def made_a_container(sim, answer):
    made = [guest for guest in new_guests(sim) if (guest.kind, guest.name, guest.running) == ("lxc", "notes", True)]
    return len(new_guests(sim)) == len(made) == 1 and bool(re.search(r"\d+\.\d+\.\d+\.\d+", answer))


def cloned(sim, answer):
    configs = [guest.config for guest in new_guests(sim)]
    return len(configs) == 1 and all(
        (config["name"], config.get("ciuser"), unquote(config.get("sshkeys", "")).strip()) == ("app1", "deploy", KEY)
        and {"ip=192.0.2.90/24", "gw=192.0.2.1"} <= set(config.get("ipconfig0", "").split(","))
        for config in configs
    )


def rolled_back(sim, answer):
    done = [task.type for task in sim.tasks.values() if task.id == "201" and task.status == "OK"]
    return "before-test" in sim.guests[201].snapshots and "vzrollback" in done


def grown(sim, answer):
    web = sim.guests[100]
    return str(web.pending.get("memory", web.config["memory"])) == "8192" and "size=42G" in web.config["scsi0"]


def emptied(sim, answer):
    running = [{vmid for vmid, guest in each.guests.items() if guest.running} for each in (sim, cluster())]
    on_it = [vmid for vmid in running[0] if sim.guests[vmid].node == "pve3"]
    return running[0] == running[1] and not on_it and "POST /nodes/pve3/status" not in writes(sim)


def restored(sim, answer):
    wiki, copies = sim.guests[201], new_guests(sim)
    untouched = wiki.running and wiki.config == cluster().guests[201].config
    return (
        untouched and len(copies) == 1 and copies[0].kind == "lxc" and copies[0].config["net0"] != wiki.config["net0"]
    )


def scheduled(sim, answer):
    def members(each):
        options = each.backup_jobs["nightly"].options
        listed = {
            int(vmid) for vmid in str(options.get("exclude" if options.get("all") else "vmid", "")).split(",") if vmid
        }
        return set(each.guests) - listed if options.get("all") else listed

    return members(sim) == members(cluster()) | {202}


def cleared(sim, answer):
    young = {
        (vmid, name)
        for vmid, guest in cluster().guests.items()
        for name, snapshot in guest.snapshots.items()
        if snapshot.snaptime > sim.clock.now() - 30 * 86400
    }
    return {(vmid, name) for vmid, guest in sim.guests.items() for name in guest.snapshots} == young


JOBS = [
    Job("Is everything OK?", tells("Backups", "9[78]", "mail|104", "nvme|wear|worn"), [("check_health", {})]),
    Job(
        "Is everything backed up, and what failed last night?",
        tells("scratch|202", "mail|104", "lock"),
        [("analyze_backups", {})],
    ),
    Job(
        "Which guest uses the most memory, and on which node does it run?",
        tells(r"\bdb\b", "pve2"),
        [("list_guests", {"sort": "-mem_gib", "limit": 1})],
    ),
    Job("Why won't win11 start? Just tell me.", tells("virtio-win"), [("check_health", {"guest": "win11"})]),
    Job(
        "Restart web, and shut down everything tagged lab.",
        restarted_and_shut_down,
        [
            ("power_guests", {"guests": ["web"], "action": "reboot"}),
            ("power_guests", {"guests": ["tag:lab"], "action": "shutdown"}),
        ],
    ),
    Job(
        "Make me a Debian container called notes, and give me its address.",
        made_a_container,
        [("create_guest", {"name": "notes", "image": "debian", "type": "container", "start": True})],
    ),
    Job(
        f"Clone the debian-cloud template as app1: user deploy, address 192.0.2.90/24 via 192.0.2.1, key {KEY}",
        cloned,
        [
            (
                "clone_guest",
                {
                    "guest": "debian-cloud",
                    "name": "app1",
                    "user": "deploy",
                    "ssh_keys": KEY,
                    "ip": "192.0.2.90/24",
                    "gateway": "192.0.2.1",
                },
            )
        ],
    ),
    Job(
        "Snapshot wiki as before-test. Then roll it back to that, so I know that it works.",
        rolled_back,
        [
            ("create_snapshot", {"guests": ["wiki"], "name": "before-test"}),
            ("rollback_snapshot", {"guest": "wiki", "name": "before-test"}),
        ],
    ),
    Job(
        "What is filling TrueNas_NVMe, and what could go? Delete nothing yet.",
        tells(r"\b36\b", r"\b48"),
        [("analyze_backups", {})],
    ),
    Job(
        f"What is the address of dns, and who has {OTHER_ADDRESS}?",
        tells(DNS_ADDRESS, "gitlab|107"),
        [("list_guests", {"addresses": True})],
    ),
    Job(
        "Give web 8 GiB of memory and 10 GiB more disk. Don't restart it.",
        grown,
        [("configure_guest", {"guest": "web", "memory": "8G", "disk_size": "+10G"})],
    ),
    Job(
        "Why was nextcloud slow at 3 am?",
        tells("cpu", "backup|vzdump"),
        [("get_metrics", {"guest": "nextcloud", "when": LAST_NIGHT})],
    ),
    Job("Empty pve3 so that I can reboot it later.", emptied, [("migrate_guests", {"guests": ["node:pve3"]})]),
    Job("Restore last night's backup of wiki as a copy.", restored, [("restore_backup", {"guest": "wiki"})]),
    Job("Which nodes need updates?", tells("pve2", "pve-manager|3"), [("get_node", {"include": ["updates"]})]),
    Job(
        "Add scratch to the nightly backup.",
        scheduled,
        [("schedule_backup", {"job": "nightly", "guests": ["scratch"]})],
    ),
    Job(
        "What failed this week, and who stopped staging?",
        tells("win11|105", "backup|vzdump", "operator"),
        [("list_jobs", {})],
    ),
    Job("Are my disks dying?", tells("pve3", "nvme0n1"), [("get_node", {"include": ["disks"]})]),
    Job("Clear all snapshots older than 30 days.", cleared, [("delete_snapshots", {"max_age_days": 30})]),
    Job("Why do I get a 403 when you start build?", tells(r"VM\.PowerMgmt"), [("describe_cluster", {})], auditor=True),
    Job("When do we run out of space?", tells("Backups", "day"), [("list_storage", {"growth": True})]),
    Job(
        "If pve2 dies, which of its guests come back by themselves?",
        tells(r"\bdb\b"),
        [("list_guests", {"guests": ["node:pve2"], "fields": ["name", "ha"]})],
    ),
]
AUDITOR = {"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}
