"""The steps of `init`. Each takes its option, or asks at a terminal."""

import asyncio
import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from pve_steward.cli.commands.serve import LOOPBACK, PORT
from pve_steward.cli.onboarding import recipes
from pve_steward.cli.onboarding.config_file import Addition, environment_has_another_cluster, write_new_file
from pve_steward.cli.onboarding.diagnosis import diagnose
from pve_steward.cli.onboarding.findings import has_failed, print_findings
from pve_steward.cli.onboarding.hosts import HOSTS, snippet
from pve_steward.cli.onboarding.reaching import check_address, connection_to
from pve_steward.cli.onboarding.remote_hosts import ONLY_OVER_HTTP, mcp_address, remote_instructions, remote_snippet
from pve_steward.cli.streams import is_terminal
from pve_steward.cli.terminal import print_error
from pve_steward.config.loading import Environment, config_path, file_exists, read_secret
from pve_steward.config.settings import ACCESS_ORDER, Access, Target
from pve_steward.config.typed import (
    check_target_name,
    parse_address,
    parse_fingerprint,
    parse_token,
    parse_token_id,
)
from pve_steward.errors import StewardError
from pve_steward.wire.failures import local_network_hint
from pve_steward.wire.reader import Reader
from pve_steward.wire.tls import presented_fingerprint

SECRET_ATTEMPTS = 3
LEVELS = """
  read     looks, and changes nothing
  operate  also starts, stops, creates, configures, migrates, snapshots and backs up
  full     also deletes and rolls back, each time with your approval"""


@dataclass
class Interview:
    urls: tuple[str, ...]
    fingerprints: tuple[str, ...]
    ca_file: str | None
    access: Access | None
    token_id: str | None
    token_secret_file: Path | None
    name: str
    host: str | None
    pve_version: int | None
    server_url: str | None
    add: bool
    force: bool

    def run(self) -> None:
        path = config_path().absolute()
        check_target_name(self.name)
        if self.token_id:
            self.token_id = parse_token_id(self.token_id)
        urls = list(dict.fromkeys(map(parse_address, self.urls)))
        is_addition = self._is_addition(path, urls)
        if is_addition:
            self._choose_free_name(Addition(path, urls))
        target = self._trust(urls or [_asked_address()])
        # A token in the environment belongs to the address beside it, and must not go to another.
        variables = {} if environment_has_another_cluster(target.url) else os.environ
        access, secret = self.choose_access(), self._given_secret(variables)
        if not secret:
            self.print_recipe(access, self.choose_version(target))
        target = self._log_in(target, secret, variables)
        is_sound = self._add(path, access, target) if is_addition else self._write(path, access, target)
        sys.exit(0 if is_sound else 1)

    def _is_addition(self, path: Path, urls: list[str]) -> bool:
        if not file_exists(path):
            return self.add and environment_has_another_cluster(urls)
        if self.add or self.force:
            return self.add
        question = f"{path} exists. Add a cluster to it, replace it, or keep it as it is?"
        choice = _ask("--add", question, type=click.Choice(["add", "replace", "keep"], False), default="keep")
        if choice == "keep":
            next = "Pass --add for another cluster, or --force to replace the file."
            raise StewardError("exists", f"{path} exists, and was left as it is.", next)
        return bool(choice == "add")

    def _choose_free_name(self, addition: Addition) -> None:
        while addition.has(self.name):
            self.name = _ask(f"a --name other than {self.name}", f"A cluster is called {self.name}. Name the new one")
            check_target_name(self.name)

    def _write(self, path: Path, access: Access, target: Target) -> bool:
        write_new_file(path, self.name, access, target)
        click.echo(f"\nWrote {path}\n")
        # The file alone, as a host will read it.
        is_sound = asyncio.run(diagnose({"PVE_STEWARD_CONFIG": str(path)}))
        self.print_snippet()
        return is_sound

    def _add(self, path: Path, access: Access, target: Target) -> bool:
        # The file is read anew, since making the token may have taken a while.
        addition, is_new = Addition(path, target.url), not path.exists()
        self._choose_free_name(addition)
        notes = addition.write(self.name, access, target)
        click.echo(f"\nAdded {self.name} to {path}\n")
        is_sound = asyncio.run(diagnose(addition.secret_variables() | {"PVE_STEWARD_CONFIG": str(path)}))
        click.echo("\n" + "\n".join(notes))
        if is_new or self.host:
            self.print_snippet()
        return is_sound

    def choose_access(self) -> Access:
        access: Access = self.access or _ask(
            "--access", f"{LEVELS}\nWhat may the assistant do?", type=click.Choice(ACCESS_ORDER, False), default="read"
        )
        return access

    def choose_version(self, target: Target | None = None) -> int:
        if target and not self.pve_version:
            with contextlib.suppress(StewardError):
                return asyncio.run(_published_version(target))
        version: int = self.pve_version or _ask("--pve-version", "Version of Proxmox VE", type=click.Choice([8, 9]))
        return version

    def print_recipe(self, access: Access, version: int) -> None:
        click.echo(f"\n# For access {access} on Proxmox VE {version}. Run as root on a node; the secret is shown once.")
        click.echo("\n".join(recipes.recipe(access, version, parse_token_id(self.token_id or recipes.TOKEN_ID))))
        if hidden := recipes.withheld_by_recipe(access, version):
            click.echo(f"# Stays hidden, since seeing it takes a right to write: {', '.join(hidden)}.")

    def print_snippet(self, *, demo: bool = False) -> None:
        choice = click.Choice(list(HOSTS), case_sensitive=False)
        host = self.host or _ask("--host", "\nYour MCP host", type=choice, default="claude-desktop")
        if self.server_url or host in ONLY_OVER_HTTP:
            text = remote_snippet(host, mcp_address(self.server_url or f"http://{LOOPBACK}:{PORT}"))
            click.echo(f"\n{remote_instructions(host, demo=demo)}:\n", err=True)
            click.echo(text)
            return
        click.echo(f"\n{HOSTS[host]}:\n", err=True)
        environment = {} if demo else {"PVE_STEWARD_CONFIG": str(config_path().absolute())}
        click.echo(snippet(host, ["--demo"] if demo else [], environment))

    def _trust(self, urls: list[str]) -> Target:
        """Pins only what no authority vouches for, since a pin breaks when the certificate is renewed."""
        target = Target(url=urls, fingerprint=list(map(parse_fingerprint, self.fingerprints)), ca_file=self.ca_file)
        refusals = {address: error for address in urls if (error := asyncio.run(_distrust(target, address)))}
        if refusals and (target.fingerprint or target.ca_file):
            raise next(iter(refusals.values()))
        return replace(target, fingerprint=list(map(_confirmed_fingerprint, urls))) if refusals else target

    def _given_secret(self, variables: Environment) -> str | None:
        if self.token_secret_file == Path("-"):
            return sys.stdin.read()
        file = str(self.token_secret_file) if self.token_secret_file else None
        return read_secret("token_secret", variables.get("PROXMOX_TOKEN_SECRET"), None, file, {})

    def _log_in(self, target: Target, secret: str | None, variables: Environment) -> Target:
        for _ in range(1 if secret else SECRET_ATTEMPTS):
            typed = secret or _ask("--token-secret-file", "\nThe token's secret (not shown)", hide_input=True)
            own_id = None if "!" in typed else variables.get("PROXMOX_TOKEN_ID") or recipes.TOKEN_ID
            try:
                token_id, token_secret = parse_token(self.token_id or own_id, typed)
            except StewardError as error:
                print_error(error.as_dict())
                continue
            target = replace(target, token_id=token_id, token_secret=token_secret)
            findings = asyncio.run(check_address(target, target.url[0]))
            if not has_failed(findings):
                return target
            print_findings(findings[-1:])
        next = "For another token, pass --token-id or paste user@realm!name=secret."
        raise StewardError("auth_failed", "The token does not work, so nothing was written.", next)


def _ask(option: str, question: str, **details: Any) -> Any:
    if is_terminal(sys.stdin):
        return click.prompt(question, **details)
    if "default" not in details:
        raise click.UsageError(f"There is no terminal to ask at, so pass {option}.")
    return details["default"]


def _asked_address() -> str:
    while True:
        try:
            return parse_address(_ask("--url", "Address of a Proxmox node"))
        except StewardError as error:
            print_error(error.as_dict())


def _confirm(question: str) -> bool:
    return is_terminal(sys.stdin) and click.confirm(question)


def _confirmed_fingerprint(address: str) -> str:
    fingerprint = asyncio.run(presented_fingerprint(address))
    click.echo(f"{address} shows a certificate with the SHA-256 fingerprint\n  {fingerprint}")
    if not _confirm("Does `pvenode cert info` on that node show the same?"):
        next = "Compare it with `pvenode cert info` on the node, then pass it as --fingerprint."
        raise StewardError("tls_untrusted", "The certificate was not confirmed, so nothing was sent or written.", next)
    return fingerprint


async def _distrust(target: Target, address: str) -> StewardError | None:
    """Tries a call that needs no login."""
    try:
        async with connection_to(target, address) as connection:
            await connection.download("/api2/json/access/domains")
    except StewardError as error:
        if error.code == "tls_untrusted":
            error.next = "Check --fingerprint against `pvenode cert info` on the node, or the address and --ca-file."
            return error
        error.next = "Check the address. The port is 8006 unless it names another, such as :443 for a proxy."
        error.next += local_network_hint(address)
        raise
    return None


async def _published_version(target: Target) -> int:
    """`/version` needs a login, but the API's schema does not, and HA rules came with 9."""
    async with connection_to(target, target.url[0]) as connection:
        return 9 if b"/cluster/ha/rules" in await Reader(connection).api_viewer() else 8
