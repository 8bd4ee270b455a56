"""Checks of accounts, containers and the firewall."""

from pve_steward.pve.guests.guest_config import config_in_force
from pve_steward.pve.health.decisions.findings import Finding, Findings
from pve_steward.pve.health.evidence import Evidence, User
from pve_steward.wire.properties import is_on, split_list

ADMIN_PRIVILEGES = {"Permissions.Modify", "Sys.Modify", "Sys.Console", "User.Modify"}


def _active_users(evidence: Evidence) -> list[User]:
    users = evidence.accounts.users if evidence.accounts else []
    active = (user for user in users if user.enable and not 0 < user.expire < evidence.now)
    return sorted(active, key=lambda user: user.userid)


def admins_without_second_factor(evidence: Evidence) -> Findings:
    if not (accounts := evidence.accounts):
        return
    roles = {role.roleid for role in accounts.roles if ADMIN_PRIVILEGES.intersection(split_list(role.privs))}
    admins = {acl.ugid for acl in accounts.acls if acl.roleid in roles and _is_system_path(acl.path)} | {"root@pam"}
    covered = {
        user.userid
        for user in accounts.factors
        if any(each.enable and each.type != "recovery" for each in user.entries)
    }
    # An OpenID provider asks for its own second factor, which Proxmox cannot see.
    covered_realms = {realm.realm for realm in accounts.realms if realm.tfa or realm.type == "openid"}
    for user in _active_users(evidence):
        is_admin = not admins.isdisjoint([user.userid, *split_list(user.groups)])
        if is_admin and user.userid not in covered and user.userid.rpartition("@")[2] not in covered_realms:
            yield Finding("warning", "admin_without_2fa", user.userid)


def _is_system_path(path: str) -> bool:
    return path == "/" or path.startswith(("/access", "/nodes"))


def tokens_without_expiry(evidence: Evidence) -> Findings:
    for user in _active_users(evidence):
        for token in sorted(user.tokens or (), key=lambda token: token.tokenid):
            if not token.expire and not user.expire:
                yield Finding("info", "token_without_expiry", f"{user.userid}!{token.tokenid}")


def privileged_containers(evidence: Evidence) -> Findings:
    for guest, settings in evidence.settings:
        if guest.kind == "lxc" and config_in_force(settings).is_privileged:
            yield Finding("warning", "privileged_container", guest)


def firewall(evidence: Evidence) -> Findings:
    if evidence.firewall is not None and str(evidence.firewall.get("enable", 0)) == "0":
        yield Finding("warning", "firewall_off", "datacenter", "no rule of any node or guest applies")
        return
    for node, options in evidence.node_firewalls:
        if not is_on(options.get("enable", 1)):
            yield Finding("warning", "firewall_off", node)


CHECKS = (admins_without_second_factor, tokens_without_expiry, privileged_containers, firewall)
CODES = ("admin_without_2fa", "token_without_expiry", "privileged_container", "firewall_off")
