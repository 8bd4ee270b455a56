"""What a node tells of itself: load, services, packages, certificates, time, DNS and subscription."""

import hashlib
from datetime import datetime
from typing import Any

from ..call import Call
from ..editing import given
from ..endpoints import route
from ..params import boolean, string
from ..privileges import needs
from ..state.nodes import Update
from ..statistics import is_workers_first_call, node_sample
from ..tasks import Task

AUDIT = needs("/nodes/{node}", "Sys.Audit")
MODIFY = needs("/nodes/{node}", "Sys.Modify")
_REPOID = "5e1f0c7a9b3d2468"
_KERNELS = {8: "6.8.12-17-pve", 9: "6.17.13-2-pve"}
_SERVICES = {
    "chrony": "Time synchronisation",
    "corosync": "Cluster membership",
    "cron": "Scheduled commands",
    "ksmtuned": "Memory page sharing",
    "postfix": "Mail transport",
    "pve-cluster": "Cluster file system",
    "pve-firewall": "Firewall",
    "pve-ha-crm": "HA cluster manager",
    "pve-ha-lrm": "HA node manager",
    "pvedaemon": "Privileged API server",
    "pvefw-logger": "Firewall log",
    "pveproxy": "Public API server",
    "pvescheduler": "Job scheduler",
    "pvestatd": "Statistics",
    "spiceproxy": "SPICE proxy",
    "sshd": "Secure shell",
    "syslog": "System log",
    "systemd-journald": "Journal",
    "systemd-timesyncd": "Simple time synchronisation",
}
_NOT_INSTALLED = {"syslog", "systemd-timesyncd"}  # as on a fresh node
_PACKAGES = {
    "proxmox-ve": {8: "8.4.0", 9: "9.2.0"},
    "pve-cluster": {8: "8.1.3", 9: "9.1.6"},
    "pve-container": {8: "5.3.5", 9: "6.1.10"},
    "qemu-server": {8: "8.4.10", 9: "9.2.6"},
}
_DNS = {"search": string("Search domain.", required=True)} | {f"dns{n}": string("A name server.") for n in (1, 2, 3)}


def fingerprint(subject: str) -> str:
    return hashlib.sha256(subject.encode()).digest().hex(":").upper()


def _release(call: Call) -> str:
    return call.node.release or call.sim.release


@route("GET", "/nodes/{node}/version", "Tell which version a node runs.", "all", returns="object")
def version(call: Call) -> dict[str, str]:
    return {"version": _release(call), "release": _release(call).rpartition(".")[0], "repoid": _REPOID}


@route("GET", "/nodes/{node}/status", "Show a node's load, memory, root disk and kernel.", AUDIT, returns="object")
def status(call: Call) -> dict[str, Any]:
    def space(total: int, used: int, *also_free: str) -> dict[str, int]:
        return {"total": total, "used": used} | dict.fromkeys(("free", *also_free), total - used)

    node, kernel = call.node, _KERNELS[call.sim.version]
    sample, build = node_sample(call.sim, node), f"#1 SMP PREEMPT_DYNAMIC PMX {kernel.removesuffix('-pve')}"
    is_first = is_workers_first_call(node)
    return {
        "uptime": sample["uptime"],
        "cpu": 0 if is_first else sample["cpu"],
        "wait": 0 if is_first else node.iowait,
        "idle": 0,
        "loadavg": [f"{(sample['cpu'] + node.iowait) * node.cpus * drift:.2f}" for drift in (1, 0.96, 0.92)],
        "cpuinfo": {
            "model": "Example x86-64 Processor",
            "vendor": "AuthenticAMD",
            "family": "25",
            "cpus": node.cpus,
            "cores": max(1, node.cpus // 2),
            "sockets": 1,
            "mhz": "3400.000",
            "hvm": "1",
            "user_hz": 100,
            "flags": "fpu sse sse2 ssse3 sse4_1 sse4_2 aes avx avx2 svm",
        },
        "memory": space(node.memory, sample["mem"], *(["available"] if call.sim.version >= 9 else [])),
        "swap": space(node.swap_size, node.swap_used),
        "rootfs": space(node.root_size, node.root_used, "avail"),
        "ksm": {"shared": 0},
        "pveversion": f"pve-manager/{_release(call)}/{_REPOID}",
        "kversion": f"Linux {kernel} {build}",
        "current-kernel": {"sysname": "Linux", "release": kernel, "version": build, "machine": "x86_64"},
        "boot-info": {"mode": "efi", "secureboot": 0},
    }


@route("GET", "/nodes/{node}/services", "List a node's system services and their state.", AUDIT, returns="array")
def services(call: Call) -> list[dict[str, str]]:
    def row(name: str) -> dict[str, str]:
        idle = name in _NOT_INSTALLED or (name == "corosync" and not call.sim.name)
        state = call.node.services.get(name, "dead" if idle else "running")
        return {
            "name": name,
            "service": name,
            "desc": _SERVICES[name],
            "state": state,
            "active-state": {"running": "active", "dead": "inactive"}.get(state, state),
            "unit-state": "not-found" if name in _NOT_INSTALLED else "enabled",
        }

    return [row(name) for name in _SERVICES]


def _package(update: Update) -> dict[str, str]:
    return {
        "Package": update.package,
        "Title": update.package,
        "Description": f"The {update.package} package.",
        "OldVersion": update.installed,
        "Version": update.available,
        "Origin": update.origin,
        "Arch": "amd64",
        "Priority": "optional",
        "Section": "admin",
    }


@route("GET", "/nodes/{node}/apt/update", "List the package updates that a node knows of.", MODIFY, returns="array")
def updates(call: Call) -> list[dict[str, str]]:
    return [_package(update) for update in call.node.updates]


@route(
    "POST",
    "/nodes/{node}/apt/update",
    "Refresh a node's package index.",
    MODIFY,
    {"notify": boolean("Send a notification of new packages."), "quiet": boolean("Log less.")},
    returns="task",
)
def refresh_index(call: Call) -> Task:
    return call.task(
        "aptupdate", "", lambda task: task.log.extend(["starting apt-get update", "Reading package lists..."])
    )


@route("GET", "/nodes/{node}/apt/versions", "List the versions of Proxmox's packages.", AUDIT, returns="array")
def package_versions(call: Call) -> list[dict[str, str]]:
    installed = {name: by_major[call.sim.version] for name, by_major in _PACKAGES.items()}
    installed["pve-manager"] = _release(call)
    pending = {update.package: update.available for update in call.node.updates}
    extras = {
        "proxmox-ve": {"RunningKernel": _KERNELS[call.sim.version]},
        "pve-manager": {"ManagerVersion": _release(call)},
    }
    return [
        _package(Update(name, number, pending.get(name, number), "Proxmox"))
        | {"CurrentState": "Installed"}
        | extras.get(name, {})
        for name, number in installed.items()
    ]


@route("GET", "/nodes/{node}/certificates/info", "List a node's certificates.", "all", returns="array")
def certificates(call: Call) -> list[dict[str, Any]]:
    node, today = call.node, int(call.sim.clock.now()) // 60 * 60
    authority = "/CN=Proxmox Virtual Environment/O=PVE Cluster Manager CA"
    host = f"{node.name}.{node.dns['search']}"

    def row(
        filename: str, subject: str, identity: str, days_left: float, days: int, names: list[str]
    ) -> dict[str, Any]:
        expiry = int(today + days_left * 86400)
        return {
            "filename": filename,
            "subject": subject,
            "issuer": authority,
            "fingerprint": fingerprint(identity),
            "notbefore": expiry - days * 86400,
            "notafter": expiry,
            "san": names,
            "public-key-type": "rsaEncryption",
            "public-key-bits": 2048 if names else 4096,
        }

    subject = f"/OU=PVE Cluster Node/O=Proxmox Virtual Environment/CN={host}"
    return [
        row("pve-root-ca.pem", authority, authority, 3000, 3650, []),
        row("pve-ssl.pem", subject, node.name, node.certificate_days, 730, ["localhost", node.ip, node.name, host]),
    ]


@route("GET", "/nodes/{node}/time", "Show a node's clock and time zone.", AUDIT, returns="object")
def time(call: Call) -> dict[str, Any]:
    now = int(call.sim.clock.now() + call.node.clock_offset)
    offset = datetime.fromtimestamp(now, call.sim.zone).utcoffset()
    return {
        "time": now,
        "localtime": now + int(offset.total_seconds() if offset else 0),
        "timezone": str(call.sim.zone),
    }


@route("GET", "/cluster/config/qdevice", "Show the external vote's state.", needs("/", "Sys.Audit"), returns="object")
def qdevice(call: Call) -> dict[str, str]:
    return call.sim.nodes[call.local_node].qdevice


@route("GET", "/nodes/{node}/dns", "Show a node's name servers.", AUDIT, returns="object")
def dns(call: Call) -> dict[str, str]:
    return call.node.dns


@route("PUT", "/nodes/{node}/dns", "Replace a node's name servers and search domain.", MODIFY, _DNS)
def set_dns(call: Call) -> None:
    call.node.dns = given(call, _DNS)


@route("GET", "/nodes/{node}/subscription", "Show a node's subscription.", "all", returns="object")
def subscription(call: Call) -> dict[str, Any]:
    node = call.node
    known = {"url": "https://www.proxmox.com/en/proxmox-virtual-environment/pricing"}
    if call.rights.has(f"/nodes/{node.name}", "Sys.Audit"):
        known["serverid"] = fingerprint(node.name).replace(":", "")[:32]
        if node.subscription_key:
            known |= {"key": node.subscription_key, "productname": "Community subscription, 1 socket"}
    if node.subscription_key:
        return known | {"status": "active", "level": "c", "sockets": 1}
    return known | {"status": "notfound", "message": "There is no subscription key"}
