"""Reads the settings from the file and the environment."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs
from msgspec.structs import replace

from pve_steward.config.coercion import coerce
from pve_steward.config.paths import parse_path, why_closed
from pve_steward.config.settings import Settings, Target
from pve_steward.config.state_folder import default_state_folder
from pve_steward.config.typed import bad_config, check_target_name, parse_address, parse_fingerprint, parse_token
from pve_steward.errors import StewardError, did_you_mean

Environment = Mapping[str, str]

OVERRIDES = ("access", "confirm", "approval", "approval_page", "tools", "state_dir", "cache_seconds")
TARGET_VARIABLES = {
    "PROXMOX_TOKEN_ID": "token_id",
    "PROXMOX_TOKEN_VALUE": "token_secret",
    "PROXMOX_TOKEN_SECRET": "token_secret",
    "PROXMOX_TOKEN_SECRET_FILE": "token_secret_file",
    "PROXMOX_USER": "user",
    "PROXMOX_PASSWORD": "password",
    "PROXMOX_FINGERPRINT": "fingerprint",
    "PROXMOX_CA_FILE": "ca_file",
    "PROXMOX_VERIFY_SSL": "verify_ssl",
}
CONNECTION_KEYS = {"url", "token_secret_env", "password_env", "password_file", *TARGET_VARIABLES.values()}


def config_path(environment: Environment = os.environ) -> Path:
    chosen = environment.get("PVE_STEWARD_CONFIG", "").strip()
    return parse_path(chosen) if chosen else platformdirs.user_config_path("pve-steward") / "config.toml"


def file_exists(path: Path) -> bool:
    """A file in a folder that is closed to us may hold the scope, so it must not pass for absent."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise _unreadable(path, error) from None
    return True


def state_path(settings: Settings) -> Path:
    return Path(settings.state_dir).expanduser() if settings.state_dir else default_state_folder()


def load_store_settings(environment: Environment = os.environ) -> Settings:
    """Only where the store is. An operator's shell need not hold the secrets that the server is started with."""
    path = config_path(environment)
    settings = _typed(_written(path, _without_blanks(environment)), path)
    return Settings(state_dir=settings.state_dir)


def chosen_state_dir(environment: Environment = os.environ) -> str:
    """Whatever is wrong with the other settings. Empty if none is set."""
    path = config_path(environment)
    written = _written(path, _without_blanks(environment))
    return _typed({"state_dir": written.get("state_dir", "")}, path).state_dir


def settings_in_file(path: Path) -> Settings:
    """As they are written: no variable overrides them, and no secret is looked up."""
    return _typed(_read_file(path), path)


def load_settings(environment: Environment = os.environ) -> Settings:
    environment, path = _without_blanks(environment), config_path(environment)
    written = _written(path, environment)
    if connection := target_from(environment):
        written["targets"] = _with_connection(written.get("targets"), connection)
    settings = _typed(written, path)
    targets = {name: _complete(name, target, environment, path.parent) for name, target in settings.targets.items()}
    for client in settings.clients.values():
        # Only `serve --http` needs the keys, and it insists on them.
        client.key = (environment.get(client.key_env.strip(), "") if client.key_env else client.key or "").strip()
    settings.http.cert_file = _beside(path.parent, settings.http.cert_file)
    settings.http.key_file = _beside(path.parent, settings.http.key_file)
    return replace(settings, targets=targets)


def environment_overrides(environment: Environment) -> dict[str, Any]:
    known = {f"PVE_STEWARD_{key.upper()}": key for key in OVERRIDES}
    names = {**known, "PVE_STEWARD_CONFIG": "config"}
    for name in environment:
        if name.startswith("PVE_STEWARD_") and name not in names and (hint := _near_variable(name, names)):
            raise bad_config(f"Unknown variable {name}.{hint}", "Rename it, then restart the server.")
    found: dict[str, Any] = {key: environment[name].strip() for name, key in known.items() if environment.get(name)}
    if "tools" in found and not found["tools"].startswith("["):
        found["tools"] = found["tools"].replace(",", " ").split()
    if "state_dir" in found:
        found["state_dir"] = str(parse_path(found["state_dir"]).absolute())
    return found


def read_secret(
    name: str, value: str | None, variable: str | None, file: str | None, environment: Environment
) -> str | None:
    """A secret given as the value itself, as the name of a variable, or as a file."""
    if variable:
        if variable.strip() not in environment:
            raise bad_config(
                f"The variable that `{name}_env` names is not set.",
                "It takes the name of a variable, not the secret. Set it where the server starts.",
            )
        value = environment[variable.strip()]
    elif file:
        value = _read_text(Path(file))
    return value.strip("\r\n") if value else None


def _without_blanks(environment: Environment) -> Environment:
    return {name: value for name, value in environment.items() if value.strip()}


def _written(path: Path, environment: Environment) -> dict[str, Any]:
    in_file = _read_file(path) if "PVE_STEWARD_CONFIG" in environment or file_exists(path) else {}
    return in_file | environment_overrides(environment)


def _typed(written: dict[str, Any], path: Path) -> Settings:
    try:
        settings = coerce(written, Settings, "bad_config", f"Mend {path} or the environment, then restart the server.")
    except StewardError as error:
        # A line added at the end of the file belongs to its last section.
        if misplaced := re.match(rf"Unknown name `[^`]+\.({'|'.join(OVERRIDES)})`\.", error.message):
            raise bad_config(misplaced[0], f"In {path}, move `{misplaced[1]}` above the first [section].") from None
        raise
    return replace(settings, state_dir=_beside(path.parent, settings.state_dir) or "")


def _near_variable(name: str, known: Mapping[str, str]) -> str:
    """Other names with our prefix may be the user's own, such as the one that holds a secret."""
    return did_you_mean(name.removeprefix("PVE_STEWARD_"), [key.upper() for key in known.values()])


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise _unreadable(path, error) from None
    except UnicodeError:
        raise bad_config(f"{path} is not UTF-8 text.", "Save it with the encoding UTF-8.") from None


def _unreadable(path: Path, error: OSError) -> StewardError:
    if why := why_closed(path):
        next = "Give this user access to that folder, run as its owner, or name a file elsewhere."
        return bad_config(f"Cannot read {path}: {why}.", next)
    return bad_config(f"Cannot read {path}: {error.strerror}.", "Check the path and the file's owner.")


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise bad_config(
            f"{path} is not valid TOML: {error}.",
            "Put text in straight quotes and a Windows path in single ones; write true and false in lower case.",
        ) from None


def target_from(environment: Environment) -> dict[str, Any]:
    """The PROXMOX_ variables as a target's settings. Without an address they give none."""
    environment = _without_blanks(environment)
    address = environment.get("PROXMOX_URL") or environment.get("PROXMOX_API_URL") or environment.get("PROXMOX_HOST")
    if not address:
        return {}
    target: dict[str, Any] = {key: environment[name] for name, key in TARGET_VARIABLES.items() if name in environment}
    port = environment.get("PROXMOX_PORT", "8006")
    target["url"] = [parse_address(each, port) for each in re.findall(r"[^,\s]+", address)]
    if "PROXMOX_TOKEN_NAME" in environment and "token_id" not in target:
        name = environment["PROXMOX_TOKEN_NAME"].strip()
        target["token_id"] = name if "!" in name else f"{target.get('user', '').strip()}!{name}"
    if "fingerprint" in target:
        target["fingerprint"] = [pin for pin in re.split(r"[,\n]", target["fingerprint"]) if pin.strip()]
    for key in target.keys() & {"ca_file", "token_secret_file"}:
        target[key] = _beside(Path.cwd(), target[key])
    return target


def _with_connection(targets: Any, connection: dict[str, Any]) -> dict[str, Any]:
    """The file's scope and retention still hold; its address and credentials are never mixed with these."""
    if not targets:
        return {"default": connection}
    if not isinstance(targets, dict) or len(targets) > 1 or not all(isinstance(t, dict) for t in targets.values()):
        raise bad_config(
            "The environment gives a Proxmox address, but the file does not have exactly one [targets.NAME] for it.",
            "Unset PROXMOX_URL, PROXMOX_API_URL and PROXMOX_HOST, or keep one target in the file.",
        )
    [(name, target)] = targets.items()
    return {name: {key: value for key, value in target.items() if key not in CONNECTION_KEYS} | connection}


def _beside(folder: Path, path: str | None) -> str | None:
    """Hosts start the server in any folder, so a relative path is relative to the config file."""
    return str(folder / parse_path(path)) if path else None


def _complete(name: str, target: Target, environment: Environment, folder: Path) -> Target:
    check_target_name(name)
    if not target.url:
        raise bad_config(f"Target {name} has no address.", 'Set url = "https://HOST:8006", or PROXMOX_URL.')
    token_id, user = target.token_id, (target.user or "").strip() or None
    where = f"targets.{name}"
    token_file, password_file = _beside(folder, target.token_secret_file), _beside(folder, target.password_file)
    secret = read_secret(f"{where}.token_secret", target.token_secret, target.token_secret_env, token_file, environment)
    password = read_secret(f"{where}.password", target.password, target.password_env, password_file, environment)
    if token_id or secret:
        token_id, secret = parse_token(token_id, secret)
    elif not (user and password):
        raise bad_config(
            f"Target {name} has no credentials beside its address; both must come from the same source.",
            "Set PROXMOX_TOKEN_ID and PROXMOX_TOKEN_SECRET with PROXMOX_URL, or token_id and token_secret with url.",
        )
    if target.ssh:
        target.ssh.key_file = _beside(folder, target.ssh.key_file)
        target.ssh.known_hosts = _beside(folder, target.ssh.known_hosts) or ""
    return replace(
        target,
        url=[parse_address(address) for address in target.url],
        token_id=token_id,
        token_secret=secret,
        token_secret_file=token_file,
        user=user,
        password=password,
        password_file=password_file,
        fingerprint=[parse_fingerprint(pin) for pin in target.fingerprint],
        ca_file=_beside(folder, target.ca_file),
        schema_file=_beside(folder, target.schema_file),
    )
