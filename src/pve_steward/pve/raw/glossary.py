"""What people call the things in Proxmox VE's paths, so that a search in plain words finds them."""

from pve_steward.wire.catalogue import PLACEHOLDER, Operation
from pve_steward.wire.search import Entry

# What people call the things that a segment of a path names.
GLOSSARY = {
    "qemu": "vm guest machine",
    "lxc": "container ct guest",
    "nodes": "host",
    "cluster": "datacenter",
    "acl": "permission grant assign right access",
    "acme": "letsencrypt encrypt",
    "agent": "inside",
    "aplinfo": "appliance container template",
    "apt": "package upgrade",
    "backup": "job schedule",
    "certificates": "ssl tls",
    "clone": "copy duplicate",
    "cloudinit": "cloud init",
    "config": "setting",
    "content": "volume file",
    "disks": "drive physical",
    "domains": "realm authentication login ldap directory",
    "exec": "run command",
    "extractconfig": "backup config",
    "get-osinfo": "operating system os",
    "ha": "high availability",
    "ipset": "ip set",
    "journal": "log",
    "lvmthin": "lvm thin pool",
    "metrics": "monitoring",
    "migrate": "move",
    "network": "bridge bond vlan interface nic",
    "network-get-interfaces": "ip address mac",
    "nextid": "free id",
    "notifications": "alert",
    "options": "setting",
    "pci": "passthrough gpu",
    "prunebackups": "prune old backup retention",
    "resize": "grow enlarge disk",
    "rollback": "revert",
    "rrddata": "history usage graph statistics",
    "sendkey": "press key keyboard",
    "shutdown": "shut down",
    "smtp": "email mail",
    "sendmail": "email mail",
    "status": "health state",
    "subscription": "licence license",
    "syslog": "system log",
    "tfa": "two factor 2fa totp",
    "time": "timezone clock",
    "users": "account",
    "vzdump": "backup",
    "wakeonlan": "wake lan",
    "wipedisk": "wipe erase",
    "zfs": "zpool",
}


def entry_of(operation: Operation) -> Entry:
    segments = [segment for segment in PLACEHOLDER.sub("", operation.path).split("/") if segment]
    # Every guest's path starts with its node, which says nothing about the operation.
    segments = segments[1:] if segments[1:2] in (["qemu"], ["lxc"]) else segments
    named = [f"{segment} {GLOSSARY.get(segment, '')}" for segment in segments]
    details = (f"{name} {' '.join(rule.enum[:20])}" for name, rule in operation.parameters.items())
    return Entry(
        operation.method,
        " ".join(named),
        " ".join(named[-1:]),
        operation.about[:300],
        " ".join([*details, *operation.fields]),
        0.3 if operation.returns == "index" else 1,
    )
