"""The Proxmox privileges that each tool and each access level needs, and the `pveum` lines that grant them."""

import shlex
from collections.abc import Iterable

from pve_steward.config.settings import ACCESS_ORDER, Access
from pve_steward.pve.access.reads import Rights

TOKEN_ID = "steward@pve!mcp"

_ADDED_BY_LEVEL: dict[Access, str] = {
    "read": "Datastore.Audit Mapping.Audit Pool.Audit SDN.Audit Sys.Audit Sys.Syslog VM.Audit",
    "operate": "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Pool.Allocate SDN.Use "
    "VM.Allocate VM.Backup VM.Clone VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk "
    "VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options VM.Migrate VM.PowerMgmt VM.Snapshot",
    "full": "Group.Allocate Mapping.Use SDN.Allocate Sys.PowerMgmt VM.Console VM.Snapshot.Rollback",
}
# On 8 a single privilege opens the whole guest agent, commands included, so `read` goes without.
_ADDED_BY_VERSION: dict[int, dict[Access, str]] = {
    8: {"operate": "VM.Monitor"},
    9: {"read": "VM.GuestAgent.Audit", "operate": "VM.Replicate", "full": "VM.GuestAgent.Unrestricted"},
}
# HA and backup jobs need these on `/` itself. Passed down, Sys.Modify would let the token edit its own role.
_SYSTEM_ROLE = "StewardSystem"
_SYSTEM_PRIVILEGES = "Sys.Console,Sys.Modify"

_NEEDED_BY = {
    "VM.Audit": "describe_cluster check_health list_guests get_guest get_metrics list_snapshots analyze_backups",
    "Sys.Audit": "describe_cluster check_health get_node get_metrics list_jobs",
    "Sys.Syslog": "read_logs",
    "Datastore.Audit": "list_storage list_volumes list_backups analyze_backups",
    "VM.PowerMgmt": "power_guests",
    "Sys.PowerMgmt": "power_node",
    "VM.Allocate": "create_guest clone_guest delete_guests restore_backup",
    "VM.Clone": "clone_guest",
    "VM.Config.Options": "create_guest configure_guest",
    "VM.Config.CPU": "create_guest configure_guest",
    "VM.Config.Memory": "create_guest configure_guest",
    "VM.Config.Network": "create_guest configure_guest",
    "VM.Config.Disk": "create_guest configure_disk",
    "SDN.Use": "create_guest clone_guest restore_backup",
    "VM.Migrate": "migrate_guests",
    "VM.Snapshot": "create_snapshot rollback_snapshot delete_snapshots",
    "VM.Backup": "create_backup restore_backup prune_backups",
    "Datastore.AllocateSpace": "create_guest clone_guest configure_disk create_backup restore_backup prune_backups",
    "Datastore.AllocateTemplate": "download_image",
    "Datastore.Allocate": "schedule_backup delete_volumes",
    "Sys.Modify": "schedule_backup",
}


def privileges(access: Access, version: int) -> list[str]:
    levels = ACCESS_ORDER[: ACCESS_ORDER.index(access) + 1]
    added = (_ADDED_BY_LEVEL, _ADDED_BY_VERSION[8 if version < 9 else 9])
    return sorted(name for level in levels for table in added for name in table.get(level, "").split())


def recipe(access: Access, version: int, token_id: str = TOKEN_ID) -> list[str]:
    """Creates the user and the token, and grants their rights."""
    user, _, name = token_id.partition("!")
    return [
        shlex.join(["pveum", "user", "add", user]),
        shlex.join(["pveum", "user", "token", "add", user, name, "--privsep", "1"]),
        *grants(access, version, token_id),
    ]


def grants(access: Access, version: int, principal: str) -> list[str]:
    """A privilege-separated token has only the rights that both it and its user hold."""
    user, is_token, _ = principal.partition("!")
    holders = shlex.join(["--users", user, *(["--tokens", principal] if is_token else [])])
    role = f"Steward{access.title()}"
    lines = [
        f"pveum role add {role} --privs {','.join(privileges(access, version))}",
        f"pveum acl modify / --roles {role} {holders}",
    ]
    if access != "read":
        lines += [
            f"pveum role add {_SYSTEM_ROLE} --privs {_SYSTEM_PRIVILEGES}",
            f"pveum acl modify / --roles {_SYSTEM_ROLE} --propagate 0 {holders}",
        ]
    if access == "full":
        # An entry on a deeper path replaces those above it, so it repeats the main role.
        lines.append(f"pveum acl modify /nodes --roles {role},{_SYSTEM_ROLE} {holders}")
    return lines


def granted_paths(access: Access) -> list[str]:
    return ["/", "/nodes"] if access == "full" else ["/"]


def withheld(held: Iterable[str], version: int, on_nodes: Iterable[str]) -> list[str]:
    """What Proxmox shows only to those who may also write, and so hides from the holder of these privileges."""
    held = set(held)
    agent = {"VM.Monitor"} if version < 9 else {"VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"}
    sees_volumes = "Datastore.Allocate" in held
    shown = {
        "backup sizes and notes": sees_volumes or {"Datastore.AllocateSpace", "VM.Backup"} <= held,
        "guest disks in storage listings": sees_volumes or "VM.Config.Disk" in held,
        "pending updates": "Sys.Modify" in on_nodes,
        "VM addresses from the guest agent": bool(agent & held),
        "guests' firewall logs": "VM.Console" in held,
    }
    return [what for what, is_shown in shown.items() if not is_shown]


def withheld_by_recipe(access: Access, version: int) -> list[str]:
    return withheld(privileges(access, version), version, ["Sys.Modify"] if access == "full" else [])


def lacking(rights: Rights, tools: Iterable[str], version: int) -> dict[str, list[str]]:
    """For each of these tools that the token cannot serve, the privileges that it holds nowhere."""
    needed_by = _NEEDED_BY | {"VM.Monitor" if version < 9 else "VM.GuestAgent.Unrestricted": "run_command"}
    absent = {name: users.split() for name, users in needed_by.items() if not rights.has_anywhere(name)}
    by_tool = {tool: [name for name, users in absent.items() if tool in users] for tool in tools}
    return {tool: names for tool, names in by_tool.items() if names}
