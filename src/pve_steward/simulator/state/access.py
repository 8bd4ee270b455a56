"""Users, groups, tokens, roles, ACLs and pools."""

from dataclasses import dataclass, field
from typing import Any

ROOT = "root@pam"


@dataclass
class User:
    userid: str
    password: str | None = None
    enable: bool = True
    expire: int = 0
    groups: list[str] = field(default_factory=list)
    details: dict[str, str] = field(default_factory=dict)  # comment, email...
    second_factors: list[str] = field(default_factory=list)  # such as totp; listed, but a login is not asked for one


@dataclass
class Group:
    name: str
    comment: str = ""


@dataclass
class Token:
    id: str  # user@realm!name
    secret: str
    privsep: bool = True
    expire: int = 0
    comment: str = ""


@dataclass
class Acl:
    path: str
    ugid: str  # a user, a token or a group
    role: str
    propagate: bool = True

    @property
    def type(self) -> str:
        if "!" in self.ugid:
            return "token"
        return "user" if "@" in self.ugid else "group"


@dataclass
class Pool:
    name: str
    comment: str = ""
    vms: list[int] = field(default_factory=list)
    storages: list[str] = field(default_factory=list)


@dataclass
class Access:
    roles: dict[str, set[str]]
    users: dict[str, User] = field(default_factory=lambda: {ROOT: User(ROOT)})
    groups: dict[str, Group] = field(default_factory=dict)
    tokens: dict[str, Token] = field(default_factory=dict)
    acls: list[Acl] = field(default_factory=list)
    pools: dict[str, Pool] = field(default_factory=dict)
    realms: dict[str, dict[str, Any]] = field(default_factory=lambda: {"pam": {"type": "pam"}, "pve": {"type": "pve"}})
    tickets: dict[str, tuple[str, float]] = field(default_factory=dict)  # each one's user and time of issue


def builtin_roles(version: int) -> dict[str, set[str]]:
    def named(subject: str, names: str) -> set[str]:
        return {f"{subject}.{name}" for name in names.split()}

    vm_audit = named("VM", "Audit GuestAgent.Audit" if version >= 9 else "Audit")
    vm_user = vm_audit | named("VM", "Config.CDROM Config.Cloudinit Console Backup PowerMgmt")
    if version >= 9:
        vm_user |= named("VM.GuestAgent", "FileRead FileWrite FileSystemMgmt")
    vm_admin = (
        vm_user
        | named("VM.Config", "Disk CPU Memory Network HWType Options")
        | named("VM", "Allocate Clone Migrate Snapshot Snapshot.Rollback")
        | named("VM", "GuestAgent.Unrestricted Replicate" if version >= 9 else "Monitor")
    )
    roles = {
        "PVEVMUser": vm_user,
        "PVEVMAdmin": vm_admin,
        "PVETemplateUser": named("VM", "Audit Clone"),
        "PVESysAdmin": named("Sys", "Audit Console Syslog"),
        "PVEDatastoreUser": named("Datastore", "Audit AllocateSpace"),
        "PVEDatastoreAdmin": named("Datastore", "Audit AllocateSpace Allocate AllocateTemplate"),
        "PVESDNUser": named("SDN", "Audit Use"),
        "PVESDNAdmin": named("SDN", "Audit Use Allocate"),
        "PVEPoolUser": {"Pool.Audit"},
        "PVEPoolAdmin": named("Pool", "Audit Allocate"),
        "PVEMappingUser": named("Mapping", "Audit Use"),
        "PVEUserAdmin": {"User.Modify", "Group.Allocate", "Realm.AllocateUser"},
    }
    admin = set().union(*roles.values())
    root_only = named("Sys", "PowerMgmt Modify Incoming AccessNetwork") | {"Permissions.Modify", "Realm.Allocate"}
    return roles | {
        "PVEMappingAdmin": named("Mapping", "Audit Use Modify"),
        "PVEAuditor": vm_audit | {f"{subject}.Audit" for subject in ("Sys", "Datastore", "SDN", "Pool", "Mapping")},
        "PVEAdmin": admin,
        "Administrator": admin | root_only | {"Mapping.Modify"},
        "NoAccess": set(),
    }
