"""Holds the configuration against the clusters that it names."""

import asyncio
import os
import shlex
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import click

from pve_steward.cli.onboarding import recipes
from pve_steward.cli.onboarding.findings import Finding, failure, has_failed, print_findings
from pve_steward.cli.onboarding.reaching import check_address
from pve_steward.config.loading import Environment, config_path, state_path
from pve_steward.config.settings import Allow, Grant, Protect, Settings, Target
from pve_steward.config.state_folder import folders_with_a_store
from pve_steward.errors import StewardError, did_you_mean, some
from pve_steward.gate.callers import local_caller
from pve_steward.pve.access.cures import holders_of, read_acl
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.ha.reads import major_of, read_version
from pve_steward.pve.inventory.decisions.selectors import Selector, split_terms
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.inventory.view import Cluster
from pve_steward.server.assembly import open_toolbox
from pve_steward.store.audit import AuditTrail
from pve_steward.store.database import Store
from pve_steward.toolkit.selection import offer_for
from pve_steward.toolkit.toolbox import Toolbox


async def diagnose(environment: Environment, *, demo: bool = False) -> bool:
    """Prints what it finds, and tells whether nothing failed."""
    toolbox = open_toolbox(demo=demo, environment=environment)
    settings = toolbox.settings
    if toolbox.problem:
        print_findings([failure("config", toolbox.problem)])
        return False
    sources = Finding("ok", "config", "the simulated cluster") if demo else _check_sources(environment, settings)
    findings = [sources, _check_state(state_path(settings))]
    if not settings.state_dir:
        findings += _other_stores()
    print_findings(findings)
    try:
        checks = {name: asyncio.create_task(_check_target(toolbox, name, not demo)) for name in settings.targets}
        for name, check in checks.items():
            click.secho(f"\n{name}", bold=True)
            print_findings(await check)
            findings += check.result()
    finally:
        await toolbox.close()
    return not has_failed(findings)


def _check_sources(environment: Environment, settings: Settings) -> Finding:
    path = config_path(environment)
    named = [
        file for each in settings.targets.values() for file in (each.token_secret_file, each.password_file) if file
    ]
    for file in (path, *map(Path, named)):
        if os.name == "posix" and file.is_file() and file.stat().st_mode & stat.S_IROTH:
            text = file.read_text(encoding="utf-8")
            if any(secret in text for secret in settings.secrets()):
                cure = [shlex.join(["chmod", "600", str(file)])]
                return Finding("warn", "config", f"{file} holds a secret, and every user may read it", cure)
    variables = sorted(name for name in environment if name.startswith(("PROXMOX_", "PVE_STEWARD_")))
    return Finding("ok", "config", ", ".join([str(path) if path.exists() else "no file", *variables]))


def _other_stores() -> list[Finding]:
    cure = ["Set `state_dir` to the one that your host uses, so that `approve` and `audit` look there too."]
    return [Finding("warn", "state", f"another store lies in {folder}", cure) for folder in folders_with_a_store()[1:]]


def _check_state(folder: Path) -> Finding:
    try:
        tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
    except OSError as error:
        text = f"Cannot write to {folder}: {error.strerror}. Without its audit trail, no change runs."
        return Finding("FAIL", "state", text, ["Set `state_dir` (PVE_STEWARD_STATE_DIR) to a folder of this user."])
    with closing(Store(folder, read_only=True)) as store:
        try:
            if not store.was_never_made():
                store.check_integrity()
                AuditTrail(store, []).verify()
        except StewardError as error:
            return failure("state", error)
        if store.path.exists() and not os.access(store.path, os.W_OK):
            text = f"Cannot write to {store.path}. Without its audit trail, no change runs."
            return Finding("FAIL", "state", text, ["Give the file to the user that runs the server."])
    return Finding("ok", "state", str(folder))


async def _check_target(toolbox: Toolbox, name: str, over_network: bool) -> list[Finding]:
    cluster = toolbox.targets.view(name, local_caller())
    assert isinstance(cluster, Cluster)
    addresses = cluster.target.url if over_network else []
    ways = await asyncio.gather(*(check_address(cluster.target, address) for address in addresses))
    findings = [finding for way in ways for finding in way]
    if ways and all(map(has_failed, ways)):
        return findings
    try:
        version, rights, scoped = await asyncio.gather(read_version(cluster.api), cluster.rights(), cluster.scoped())
    except StewardError as error:
        return [*findings, failure("privileges", error)]
    tools = offer_for(toolbox.catalogue, cluster.settings, Grant(access="full", targets=[name])).usable
    cure = await _grants_for(cluster, major_of(version))
    findings += _check_privileges(cluster, rights, tools, major_of(version), cure)
    if not has_failed(findings[-1:]):
        findings += _check_names(cluster, scoped.whole)
    return findings


async def _grants_for(cluster: Cluster, version: int) -> list[str]:
    """The recipe's lines, after those that keep what its entries would replace."""
    principal, lines = cluster.api.principal, ["Run as root on a node:"]
    try:
        acl = await read_acl(cluster.api)
    except StewardError:
        acl = None
    if acl is None:
        lines.insert(0, "A user's own entry replaces its groups' roles. If it has any, add them to --roles below.")
    else:
        for path in recipes.granted_paths(cluster.access):
            lines += [
                line for holder in holders_of(principal) for line in acl.lines_to_keep(holder, path, propagate=True)
            ]
    return [*lines, *recipes.grants(cluster.access, version, principal)]


def _check_privileges(
    cluster: Cluster, rights: Rights, tools: Iterable[str], version: int, cure: list[str]
) -> Iterator[Finding]:
    principal, access = cluster.api.principal, cluster.access
    held = {privilege for privileges in rights.by_path.values() for privilege in privileges}
    if not held:
        text = f"{principal} has no rights, so Proxmox hides everything. A token needs them, and so does its user."
        yield Finding("FAIL", "privileges", text, cure)
        return
    tools_by_lack: dict[str, list[str]] = defaultdict(list)
    for tool, privileges in recipes.lacking(rights, tools, version).items():
        tools_by_lack[", ".join(privileges)].append(tool)
    if tools_by_lack:
        lacks = [f"{', '.join(names)}: no {privileges}" for privileges, names in tools_by_lack.items()]
        yield Finding("warn", "privileges", f"access is {access}, but these tools cannot be served:", [*lacks, *cure])
    else:
        yield Finding("ok", "privileges", f"enough for access {access}")
    on_nodes = [privilege for privilege in held if rights.has_everywhere("/nodes", privilege)]
    if hidden := recipes.withheld(held, version, on_nodes):
        yield Finding("ok", "hidden", f"Proxmox keeps from this token: {', '.join(hidden)}")


def _check_names(cluster: Cluster, inventory: Inventory) -> list[Finding]:
    """A rule that names nothing is most often a typo, and a misspelt `protect` protects nothing."""
    target = cluster.target
    storages = {row.storage for row in inventory.storages}
    findings = [
        *_check_scope("", target.allow, target.protect, inventory),
        *_check_commands(target, inventory),
        *_unknown("retention", "storage", target.retention, storages),
        *_unknown("purpose", "storage", target.purpose, storages),
    ]
    for place, grant in cluster.settings.grants().items():
        # A caller's rules hold on each of its clusters, and may be meant for one of the others.
        if list(cluster.settings.targets if grant.targets is None else grant.targets) == [cluster.name]:
            findings += _check_scope(f"{place}.", grant.allow, grant.protect, inventory)
    return findings or [Finding("ok", "names", "every guest, node and storage that the settings name exists")]


def _check_scope(prefix: str, allow: Allow, protect: Protect, inventory: Inventory) -> Iterator[Finding]:
    yield from _unmatched(f"{prefix}allow.guests", allow.guests or [], inventory)
    yield from _unmatched(f"{prefix}protect.guests", protect.guests, inventory)
    yield from _unknown(f"{prefix}allow.nodes", "node", allow.nodes or [], {row.node for row in inventory.nodes})
    storages = {row.storage for row in inventory.storages}
    yield from _unknown(f"{prefix}allow.storages", "storage", allow.storages or [], storages)


def _check_commands(target: Target, inventory: Inventory) -> Iterator[Finding]:
    for rule in target.commands:
        yield from _unmatched("commands.guests", rule.guests, inventory)
        nodes = [name for name in rule.nodes if name != "*"]
        yield from _unknown("commands.nodes", "node", nodes, {row.node for row in inventory.nodes})


def _unmatched(where: str, selectors: list[str], inventory: Inventory) -> Iterator[Finding]:
    known = {
        *(guest.name for guest in inventory.guests if guest.name),
        *(f"tag:{tag}" for guest in inventory.guests for tag in guest.tag_list),
        *(f"pool:{pool}" for pool in inventory.pools),
        *(f"node:{row.node}" for row in inventory.nodes),
    }
    for signed in split_terms(selectors):
        term = signed.removeprefix("-")
        if not any(map(Selector([term], inventory.pools).matches, inventory.guests)):
            is_unseen_pool = term.startswith("pool:") and term not in map(str.lower, known)
            cure = ["If the pool exists, the token lacks Pool.Audit, and the rule refuses."] if is_unseen_pool else []
            hint = did_you_mean(term, known - {term})
            yield Finding("warn", "names", f"{where}: '{term}' matches no guest that this token sees.{hint}", cure)


def _unknown(where: str, kind: str, names: Iterable[str], known: set[str]) -> Iterator[Finding]:
    for name in names:
        if name.strip().lower() not in map(str.lower, known):
            hint = did_you_mean(name, known) or f" It sees {some(sorted(known)) or 'none'}."
            yield Finding("warn", "names", f"{where}: this token sees no {kind} '{name}'.{hint}")
