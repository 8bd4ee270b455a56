"""The risk and the action of any request, from its method, path and parameters alone."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pve_steward.config.settings import Action, Risk
from pve_steward.gate.access import highest
from pve_steward.pve.client.devices import DISK_KEY, volume_of
from pve_steward.pve.client.options import parse_option
from pve_steward.pve.inventory.ids import is_image, owner_of
from pve_steward.pve.review.endpoint import UNKNOWN, endpoint_at
from pve_steward.pve.review.endpoint import Effect as Effect
from pve_steward.wire.properties import BARE, is_on, is_set, parse_properties, split_list

Params = Mapping[str, Any]
Owners = Mapping[str, int | None]


def pattern(text: str) -> re.Pattern[str]:
    """N is a node, G a guest and S a storage on a node."""
    for short, long in {"G": "N/(?:qemu|lxc)/[^/]+", "S": "N/storage/[^/]+", "N": "/nodes/[^/]+"}.items():
        text = re.sub(rf"(?<![A-Za-z]){short}(?![A-Za-z])", long, text)
    return re.compile(text)


REFUSED = {
    pattern(r"GET .*/(vnc|mtunnel)websocket"): "it is a websocket",
    pattern(r"POST S/upload|GET S/file-restore/download"): "it transfers a file; download_image fetches images",
    pattern(r"POST /access/(ticket|vncticket|openid/.*)"): "it is a login",
    pattern(r"POST (N|G)/((term|vnc|spice)proxy|(vnc|spice)shell|mtunnel)"): "it hands out a console ticket",
}
HARMLESS_POST = pattern(r"POST G/agent/(ping|fsfreeze-status)")
UNSAFE_GET = pattern(
    r"GET (G/agent/(file-read|exec-status)|S/file-restore/.*|/cluster/acme/(meta|tos)"
    r"|N/(report|query-.*|scan/(?!(lvm|lvmthin|zfs)$).*))"
)

# Config keys that only alter how a guest runs. Any other key may hand over a device, credentials or a command.
ORDINARY_KEY = re.compile(
    r"acpi|agent|allow-ksm|arch|audio0|autostart|balloon|bios|boot|bootdisk|cdrom|citype|ciupgrade|cmode|console|cores"
    r"|cpu|cpulimit|cpuunits|debug|description|freeze|hostname|hotplug|hugepages|keephugepages|keyboard|kvm|localtime"
    r"|machine|memory|migrate_downtime|migrate_speed|name|nameserver|numa\d*|onboot|ostype|reboot|rng0|scsihw"
    r"|searchdomain|shares|smbios1|smp|sockets|spice_enhancements|startdate|startup|swap|tablet|tags|tdf|timezone|tty"
    r"|vcpus|vga|vmgenid|vmstatestorage|watchdog|(net|ipconfig|ide|sata|scsi|virtio|efidisk|tpmstate|mp)\d+|rootfs"
)
CREATION_KEY = re.compile(
    r"vmid|pool|storage|start|unique|archive|ostemplate|restore|bwlimit|password|ssh-public-keys|unprivileged"
    r"|ciuser|cipassword|sshkeys|protection|template|import-working-storage|live-restore|ha-managed"
)
# Of vzdump's parameters, those that leave the backup whole, and reach neither the host nor an outside address.
BACKUP_KEY = re.compile(
    r"vmid|pool|all|exclude|storage|mode|compress|zstd|pigz|remove|prune-backups|notes-template|protected|bwlimit"
    r"|ionice|performance|fleecing|lockwait|stopwait|stdexcludes|quiet|notification-mode|pbs-change-detection-mode"
)
JOB_KEY = re.compile(r"id|schedule|dow|starttime|repeat-missed|enabled|comment|node")
HOST_KEY = re.compile(r"args|hookscript|script|dumpdir|tmpdir|(dev|hostpci|virtiofs|usb|parallel)\d+")


def refusal(method: str, path: str) -> str | None:
    """Why this operation cannot go through an assistant at all."""
    if (endpoint := endpoint_at(method, path)) is not UNKNOWN:
        return endpoint.refused or None
    return next((reason for rule, reason in REFUSED.items() if rule.fullmatch(f"{method} {path}")), None)


def is_read(method: str, path: str) -> bool:
    if (endpoint := endpoint_at(method, path)) is not UNKNOWN:
        return not endpoint.refused and (method == "GET" if endpoint.only_reads is None else endpoint.only_reads)
    request = f"{method} {path}"
    if method == "GET":
        return not UNSAFE_GET.fullmatch(request) and not refusal(method, path)
    return HARMLESS_POST.fullmatch(request) is not None


def effect_of(method: str, path: str, params: Params, owners: Owners | None = None) -> Effect:
    given = {name: value for name, value in params.items() if value is not None}
    if (endpoint := endpoint_at(method, path)) is not UNKNOWN:
        return endpoint.effect if isinstance(endpoint.effect, Effect) else endpoint.effect(given)
    request = f"{method} {path}"
    if (found := GUEST_CONFIG.fullmatch(request)) and _borrows_a_disk(given, found["vmid"], owners):
        return _configure(given)._replace(risk="destructive")
    for rule, outcome in RULES:
        if rule.fullmatch(request):
            return outcome if isinstance(outcome, Effect) else outcome(given)
    return Effect("destructive", "delete" if method == "DELETE" and OWNED.fullmatch(path) else "other")


def prunes(params: Params) -> bool:
    """Proxmox prunes after a backup unless it is told not to."""
    keeps_all = str(params.get("prune-backups")) == "keep-all=1" and "maxfiles" not in params
    return is_set(params.get("remove", 1)) and not keeps_all


def takes_storages_retention(params: Params) -> bool:
    return "storage" in params and prunes(params) and not params.keys() & {"prune-backups", "maxfiles"}


def is_new_volume(volume: str) -> bool:
    """`storage:32` allocates a disk, `storage:cloudinit` a cloud-init drive."""
    return re.fullmatch(r"([\w.-]+:)?([0-9.]+|cloudinit)|none", volume) is not None


def is_privileged(params: Params) -> bool:
    """Of a creation. On version 8 a new container is privileged unless it is told otherwise."""
    return not is_on(params.get("unprivileged", is_set(params.get("restore")) or "ostemplate" not in params))


def is_restore(params: Params) -> bool:
    return "archive" in params or is_set(params.get("restore"))


def starts_when_made(params: Params) -> bool:
    return is_set(params.get("start")) or is_set(params.get("live-restore"))


def hands_over_the_host(key: str, value: Any) -> bool:
    """Whether a setting gives a guest a device, a path or a command of its host."""
    if key == "features":
        return bool(parse_properties(value).keys() - {"nesting", "keyctl"})
    if re.fullmatch(r"usb\d+", key) and parse_option(key, value).get(BARE, "").lower() == "spice":
        return False  # A port for the viewer's own devices.
    return bool(HOST_KEY.fullmatch(key)) or _reaches_host(key, value)


def _borrows_a_disk(params: Params, vmid: str = "", owners: Owners | None = None) -> bool:
    """It attaches a volume that exists and is not the guest's own, which the guest could then overwrite."""
    volumes = (volume_of(value) for key, value in params.items() if DISK_KEY.fullmatch(key) or key == "cdrom")
    existing = (
        each for each in volumes if each not in ("", "cdrom") and not is_new_volume(each) and not is_image(each)
    )
    return any(str((owners or {}).get(volume, owner_of(volume))) != vmid for volume in existing)


def _plain(risk: Risk, action: Action, *harmless: str) -> Callable[[Params], Effect]:
    """Its usual risk, unless it carries a parameter that we do not know to be harmless."""
    return lambda params: Effect(risk if params.keys() <= set(harmless) else "destructive", action)


def _reaches_host(key: str, value: Any) -> bool:
    if re.fullmatch(r"serial\d", key):
        return str(value) != "socket"
    if not DISK_KEY.fullmatch(key) and key not in ("cdrom", "archive", "ostemplate"):
        return False
    return any(text.startswith("/") for text in (volume_of(value), parse_properties(value).get("import-from", "")))


def _is_ordinary(key: str, value: Any) -> bool:
    return bool(ORDINARY_KEY.fullmatch(key) or re.fullmatch(r"serial\d", key)) and not _reaches_host(key, value)


def _configure(params: Params) -> Effect:
    no_values = ("digest", "delete", "revert", "background_delay", "" if is_set(params.get("force")) else "force")
    written = {key: value for key, value in params.items() if key not in no_values}
    removed = split_list(params.get("delete")) + split_list(params.get("revert"))
    if {*written, *removed} <= {"description"}:
        return Effect("safe", "configure")
    is_forced = is_set(params.get("force"))
    destroyed = {key for key in removed if key.startswith("unused") or (is_forced and DISK_KEY.fullmatch(key))}
    if destroyed:
        return Effect("destructive", "delete", ("configure",) if {*written, *removed} - {"force", *destroyed} else ())
    ordinary = all(_is_ordinary(key, value) or (key == "protection" and is_on(value)) for key, value in written.items())
    only_detaches = all(_is_ordinary(key, "socket") for key in removed)
    return Effect("disruptive" if ordinary and only_detaches else "destructive", "configure")


def _create(params: Params) -> Effect:
    restores = is_restore(params)
    known = all(
        _is_ordinary(key, value)
        or (CREATION_KEY.fullmatch(key) and not _reaches_host(key, value))
        or (key, str(value)) in (("features", "nesting=1"), ("force", "0"), ("force", "False"))
        for key, value in params.items()
    )
    starts = starts_when_made(params)
    # A second running guest with the same MACs takes the first one off the network.
    risk: Risk = "disruptive" if restores and starts and not is_on(params.get("unique")) else "safe"
    if not known or _borrows_a_disk(params) or is_privileged(params):
        risk = "destructive"
    return Effect(risk, "restore" if restores else "create", ("start",) if starts else ())


def _backup(params: Params) -> Effect:
    interruptions: dict[str, tuple[Action, ...]] = {"stop": ("shutdown",), "suspend": ("pause",)}
    also = interruptions.get(str(params.get("mode")), ())
    if prunes(params):
        return Effect("destructive", "backup", ("delete", *also))
    if not all(map(BACKUP_KEY.fullmatch, params)):
        return Effect("destructive", "backup", also)
    # Without a mode the node's vzdump.conf decides, and it may say stop.
    # A VM's writes wait for the backup, so a limit on its speed slows the VM too.
    is_unfelt = params.get("mode") == "snapshot" and not is_set(params.get("bwlimit"))
    return Effect("safe" if is_unfelt else "disruptive", "backup", also)


def _new_backup_job(params: Params) -> Effect:
    options = {key: value for key, value in params.items() if not JOB_KEY.fullmatch(key)}
    # Whether the storage has a retention is for `hazards.backup_jobs` to find out.
    run = _backup(options | {"remove": 0} if takes_storages_retention(params) else options)
    return run._replace(risk=highest("disruptive", run.risk))


def _backup_job_edit(params: Params) -> Effect:
    """What the edit takes away depends on the present job: see `hazards.backup_jobs`."""
    removed = set(split_list(params.get("delete"))) - {"exclude-path"}
    known = all(BACKUP_KEY.fullmatch(key) or JOB_KEY.fullmatch(key) for key in params.keys() - {"delete"} | removed)
    return Effect("disruptive" if known and is_set(params.get("enabled", 1)) else "destructive", "backup")


def _volume_attributes(params: Params) -> Effect:
    if params.keys() <= {"notes"}:
        return Effect("safe", "configure")
    return Effect("disruptive" if is_on(params.get("protected")) else "destructive", "configure")


def _shutdown(params: Params) -> Effect:
    forced = is_set(params.get("forceStop"))
    return _plain("disruptive", "stop" if forced else "shutdown", "timeout", "forceStop")(params)


def _container_reboot(params: Params) -> Effect:
    """Unlike a VM, a container that has not shut down by the timeout is killed."""
    return _plain("disruptive", "reboot", "timeout")(params)._replace(also=("stop",))


def _rollback(params: Params) -> Effect:
    return Effect("destructive", "rollback", ("start",) if is_set(params.get("start")) else ())


def _suspend(params: Params) -> Effect:
    return _plain("disruptive", "hibernate" if is_set(params.get("todisk")) else "pause", "todisk", "statestorage")(
        params
    )


def _move_disk(params: Params) -> Effect:
    gives_up_data = is_set(params.get("delete")) or "target-vmid" in params
    return Effect("destructive" if gives_up_data else "disruptive", "configure")


def _ha_resource(params: Params) -> Effect:
    actions: dict[str, Action] = {"started": "start", "enabled": "start", "stopped": "stop", "disabled": "stop"}
    state = "started" if "state" in split_list(params.get("delete")) else str(params.get("state"))
    return Effect("disruptive", actions.get(state, "configure"))


def _agent_dispatch(params: Params) -> Effect:
    named = effect_of("POST", f"/nodes/n/qemu/0/agent/{params.get('command')}", {})
    return Effect("destructive", named.action)


GUEST_CONFIG = pattern(r"(PUT|POST) N/(qemu|lxc)/(?P<vmid>[^/]+)/config")
JOB_EDIT = pattern(r"PUT /cluster/backup/[^/]+")
OWNED = pattern(r"G|G/snapshot/[^/]+|S/content/.+|S/prunebackups")
CLONING = "newid name hostname description pool full snapname storage format target bwlimit"
MIGRATION = ("target", "online", "restart", "timeout", "bwlimit", "targetstorage", "target-storage")
_TABLE: dict[str, Effect | Callable[[Params], Effect]] = {
    r"POST G/status/start": _plain("safe", "start", "timeout"),
    r"POST G/status/resume": _plain("safe", "resume"),
    r"POST G/status/shutdown": _shutdown,
    r"POST G/status/stop": _plain("disruptive", "stop", "timeout", "overrule-shutdown"),
    r"POST N/qemu/[^/]+/status/reboot": _plain("disruptive", "reboot", "timeout"),
    r"POST N/lxc/[^/]+/status/reboot": _container_reboot,
    r"POST G/status/reset": _plain("disruptive", "reset"),
    r"POST G/status/suspend": _suspend,
    r"POST G/snapshot": _plain("safe", "snapshot", "snapname", "description", "vmstate"),
    r"POST G/snapshot/[^/]+/rollback": _rollback,
    r"PUT G/snapshot/[^/]+/config": _plain("safe", "configure", "description"),
    r"(PUT|POST) G/config": _configure,
    r"PUT G/(resize|cloudinit)": _plain("disruptive", "configure", "disk", "size", "digest"),
    r"PUT G/unlink": lambda params: _configure(
        {**{key: params[key] for key in params if key != "idlist"}, "delete": params.get("idlist")}
    ),
    r"POST G/move_(disk|volume)": _move_disk,
    r"POST G/template": Effect("destructive", "configure"),
    r"(PUT|POST|DELETE) G/firewall/.*": Effect("disruptive", "configure"),
    r"POST N/(qemu|lxc)": _create,
    r"POST G/clone": _plain("safe", "create", *CLONING.split()),
    r"POST G/migrate": _plain("disruptive", "migrate", *MIGRATION, "with-local-disks", "with-conntrack-state"),
    r"POST G/remote_migrate": Effect("destructive", "migrate"),
    r"POST G/agent": _agent_dispatch,
    r"POST G/agent/shutdown": Effect("disruptive", "shutdown"),
    r"POST G/agent/suspend-(disk|hybrid)": Effect("disruptive", "hibernate"),
    r"POST G/agent/(suspend-ram|fsfreeze-freeze)": Effect("disruptive", "pause"),
    r"POST G/agent/(fsfreeze-thaw|fstrim)": Effect("disruptive", "other"),
    r"\w+ G/(agent/(exec|exec-status|file-read|file-write)|monitor|sendkey)|SSH .*": Effect("destructive", "command"),
    r"POST N/vzdump": _backup,
    r"POST /cluster/backup": _new_backup_job,
    JOB_EDIT.pattern: _backup_job_edit,
    r"DELETE /cluster/backup/[^/]+": Effect("destructive", "backup"),
    r"PUT S/content/.+": _volume_attributes,
    r"POST N/aplinfo": Effect("safe", "other"),
    r"POST /cluster/ha/resources": lambda params: _ha_resource({"state": "started", **params}),
    r"PUT /cluster/ha/resources/[^/]+": _ha_resource,
    r"DELETE /cluster/ha/resources/[^/]+": Effect("disruptive", "configure"),
    r"POST /cluster/ha/resources/[^/]+/(migrate|relocate)": Effect("disruptive", "migrate"),
    r"\w+ /cluster/ha/(groups|rules)(/[^/]+)?": Effect("disruptive", "other"),
    r"POST (N/startall|/cluster/bulk-action/guest/start)": Effect("disruptive", "start"),
    r"POST (N/stopall|/cluster/bulk-action/guest/shutdown)": Effect("disruptive", "stop"),
    r"POST N/suspendall": Effect("disruptive", "hibernate"),
    r"POST /cluster/bulk-action/guest/suspend": lambda params: Effect(
        "disruptive", "hibernate" if is_set(params.get("to-disk")) else "pause"
    ),
    r"POST (N/migrateall|/cluster/bulk-action/guest/migrate)": Effect("disruptive", "migrate"),
    r"(POST|PUT) /cluster/replication(/[^/]+)?": _plain(
        "disruptive", "configure", "id", "type", "target", "schedule", "rate", "comment", "digest", "disable"
    ),
    r"DELETE N/tasks/[^/]+": Effect("disruptive", "other"),
    r"POST N/(apt/update|wakeonlan|replication/[^/]+/schedule_now)": Effect("disruptive", "other"),
    r"PUT (/pools(/[^/]+)?|/access/groups/[^/]+)": _plain("disruptive", "other", "poolid", "comment"),
    r"PUT N/config": _plain("disruptive", "other", "description", "digest"),
    r"POST N/(services/[^/]+/start|ceph/start|ceph/osd/[^/]+/(in|scrub)|subscription)": Effect("disruptive", "other"),
    r"DELETE N/network|POST /cluster/ha/status/arm-ha": Effect("disruptive", "other"),
    r"POST (/pools|/cluster/notifications/targets/[^/]+/test)": Effect("disruptive", "other"),
}
RULES = [(pattern(request), outcome) for request, outcome in _TABLE.items()]
