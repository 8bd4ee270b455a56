"""The steps of `init`. Each takes its option, or asks at a terminal."""

import asyncio
import contextlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from pve_steward.cli.onboarding import recipes
from pve_steward.cli.onboarding.diagnosis import diagnose
from pve_steward.cli.onboarding.findings import has_failed, print_findings
from pve_steward.cli.onboarding.hosts import HOSTS, snippet, toml_value
from pve_steward.cli.onboarding.reaching import check_address, connection_to
from pve_steward.cli.onboarding.store_place import choose_state_folder
from pve_steward.cli.streams import is_terminal
from pve_steward.cli.terminal import print_error
from pve_steward.config.loading import config_path, read_secret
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
    force: bool

    def run(self) -> None:
        path = config_path().absolute()
        check_target_name(self.name)
        if self.token_id:
            self.token_id = parse_token_id(self.token_id)
        if path.exists() and not (self.force or _confirm(f"{path} exists. Replace it?")):
            raise StewardError("exists", f"{path} exists, and was left as it is.", "Edit it, or pass --force.")
        target = self._trust(list(dict.fromkeys(map(parse_address, self.urls))) or [_asked_address()])
        access, secret = self.choose_access(), self._given_secret()
        if not secret:
            self.print_recipe(access, self.choose_version(target))
        target = self._log_in(target, secret)
        _write_privately(path, _config_text(self.name, access, target, choose_state_folder()))
        click.echo(f"\nWrote {path}\n")
        # The file alone, as a host will read it.
        is_sound = asyncio.run(diagnose({"PVE_STEWARD_CONFIG": str(path)}))
        self.print_snippet()
        sys.exit(0 if is_sound else 1)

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

    def _given_secret(self) -> str | None:
        if self.token_secret_file == Path("-"):
            return sys.stdin.read()
        file = str(self.token_secret_file) if self.token_secret_file else None
        return read_secret("token_secret", os.environ.get("PROXMOX_TOKEN_SECRET"), None, file, {})

    def _log_in(self, target: Target, secret: str | None) -> Target:
        for _ in range(1 if secret else SECRET_ATTEMPTS):
            typed = secret or _ask("--token-secret-file", "\nThe token's secret (not shown)", hide_input=True)
            own_id = None if "!" in typed else os.environ.get("PROXMOX_TOKEN_ID") or recipes.TOKEN_ID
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


def _config_text(name: str, access: Access, target: Target, state_folder: Path) -> str:
    keys = ("url", "fingerprint", "ca_file", "token_id", "token_secret")
    lines = [
        f"access = {toml_value(access)}  # read, operate or full",
        f"state_dir = {toml_value(str(state_folder))}  # plans, jobs and the audit trail",
        "",
        f"[targets.{toml_value(name) if '.' in name or not name.isascii() else name}]",
        *(f"{key} = {toml_value(value)}" for key in keys if (value := getattr(target, key))),
        '# protect = { guests = ["tag:prod"] }',
    ]
    return "\n".join(lines) + "\n"


def _write_privately(path: Path, text: str) -> None:
    """Whole or not at all, and at no moment readable by others."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.resolve().parent, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(path.resolve())
    except OSError as error:
        next = "Set PVE_STEWARD_CONFIG to a file that you may write."
        raise StewardError("bad_config", f"Cannot write {path}: {error.strerror}.", next) from None
