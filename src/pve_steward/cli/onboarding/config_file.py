"""The config file as `init` writes it: anew, or with one more cluster and all else kept."""

import contextlib
import os
import stat
import sys
import tempfile
import tomllib
from collections.abc import Set
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Table

from pve_steward.cli.onboarding.store_place import choose_state_folder
from pve_steward.config.loading import CONNECTION_KEYS, load_settings, settings_in_file, target_from
from pve_steward.config.settings import ACCESS_ORDER, Access, Settings, Target, lowest_access
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError

ADDRESS_VARIABLES = "PROXMOX_URL (or PROXMOX_HOST, PROXMOX_API_URL)"


def write_new_file(path: Path, name: str, access: Access, target: Target) -> None:
    document = _new_document(access)
    table = tomlkit.table().add(tomlkit.comment('protect = { guests = ["tag:prod"] }'))
    table.update(_connection(target))
    document["targets"] = {name: table}
    _write(path, tomlkit.dumps(document))


def environment_has_another_cluster(urls: list[str]) -> bool:
    addresses = target_from(os.environ).get("url", [])
    return bool(addresses) and set(addresses).isdisjoint(urls)


class Addition:
    """Adds a cluster, and leaves what may be done on the others as it was."""

    def __init__(self, path: Path, urls: list[str]) -> None:
        """Refuses a file that cannot take another cluster."""
        self._path = path
        self._settings = settings_in_file(path) if path.exists() else Settings()
        targets = self._settings.targets
        # The environment can give only a lone cluster its address, so that cluster has to move into the file.
        lacks_an_address = [name for name, target in targets.items() if not target.url]
        self._moving_in = None
        if (lacks_an_address or not targets) and environment_has_another_cluster(urls):
            [self._moving_in] = load_settings().targets
        elif lacks_an_address:
            raise bad_config(
                f"Target {lacks_an_address[0]} takes its address from the environment, which serves one cluster only.",
                "Set its PROXMOX_ variables in this shell and run this again, which copies them into the file.",
            )

    def has(self, name: str) -> bool:
        """A call's `target` is matched in any case."""
        return name.lower() in {each.lower() for each in [*self._settings.targets, self._moving_in] if each}

    def write(self, name: str, access: Access, target: Target) -> list[str]:
        """Returns what the user should know."""
        exists, server_access = self._path.exists(), self._settings.access
        old = self._path.read_bytes().decode("utf-8-sig") if exists else tomlkit.dumps(_new_document("read"))
        text, notes = old.replace("\r\n", "\n"), []
        levels = {each: lowest_access(own.access, server_access) for each, own in self._settings.targets.items()}
        if self._moving_in:
            # A variable may have decided what is allowed there.
            current = load_settings()
            levels[self._moving_in] = level = lowest_access(current.access, current.targets[self._moving_in].access)
            text = _with_target(text, self._moving_in, target_from(os.environ) | {"access": level}, CONNECTION_KEYS)
            notes.append(f"Copied the cluster of your PROXMOX_ variables into the file, as {self._moving_in}.")

        # The server's `access` caps every target's. Raising it must not raise theirs.
        highest = max(access, server_access, *levels.values(), key=ACCESS_ORDER.index)
        if highest != server_access:
            text = _with_access(text, highest)
            notes.append(f"The server's access is now {highest}.")
            for each, level in levels.items():
                text = _with_target(text, each, {"access": level})
                notes.append(f"Target {each} keeps {level}, by its own `access`.")
        text = _with_target(text, name, _connection(target) | {"access": access})

        if exists and _is_open_to_all(self._path):
            notes.append("Every user could read the file. It holds a secret, so now only its owner can.")
        _write(self._path, text, newline="\r\n" if "\r\n" in old else "\n", keep_rights=True)
        return notes + self._consequences(name)

    def secret_variables(self) -> dict[str, str]:
        """Those that the other clusters' settings name."""
        names = {
            name for each in self._settings.targets.values() for name in (each.token_secret_env, each.password_env)
        }
        return {name: value for name, value in os.environ.items() if name in names}

    def _consequences(self, name: str) -> list[str]:
        notes = []
        if callers := [where for where, grant in self._settings.grants().items() if grant.targets is None]:
            notes.append(f"These have no `targets` list, so they reach {name} too: {', '.join(callers)}.")
        if target_from(os.environ) or not self._settings.targets:
            notes.append(f"Remove {ADDRESS_VARIABLES} from your shell and your host's settings: the file has it all.")
        return [*notes, "Restart your MCP host, or the service."]


def _with_access(text: str, access: Access) -> str:
    document = tomlkit.parse(text)
    if "access" not in document:
        return f"{tomlkit.dumps({'access': access})}\n{text}"
    document["access"] = access
    return tomlkit.dumps(document)


def _with_target(text: str, name: str, values: dict[str, Any], dropping: Set[str] = frozenset()) -> str:
    """TOML has many ways to write a table, so the parser that the server uses checks the result."""
    wanted = tomllib.loads(text)
    own = wanted.setdefault("targets", {}).get(name, {})
    wanted["targets"][name] = {key: value for key, value in own.items() if key not in dropping} | values
    with contextlib.suppress(ValueError, TOMLKitError):
        edited = _edited(text, name, values, dropping)
        if tomllib.loads(edited) == wanted:
            return edited
    raise bad_config(
        f"Target {name} cannot be edited as the file is laid out, so nothing was written.",
        "Give each target a [targets.NAME] section, and run this again.",
    )


def _edited(text: str, name: str, values: dict[str, Any], dropping: Set[str]) -> str:
    """tomlkit counts the comment above a section as the end of the one before, so nothing may be put behind that."""
    document = tomlkit.parse(text)
    targets = document.get("targets", {})
    if name in targets:
        table = targets[name]
        comments: list[Any] = []
        while isinstance(table, Table) and table.value.body and table.value.body[-1][0] is None:
            comments.insert(0, table.value.body.pop()[1])
        for key in dropping & set(table):
            del table[key]
        table.update(values)
        for comment in comments:
            table.add(comment)
    elif isinstance(targets, InlineTable):
        targets[name] = values
    else:
        return f"{text.rstrip()}\n\n{tomlkit.dumps({'targets': {name: values}})}"
    return tomlkit.dumps(document)


def _new_document(access: Access) -> tomlkit.TOMLDocument:
    document = tomlkit.document()
    document["access"] = tomlkit.string(access).comment("read, operate or full")
    document["state_dir"] = tomlkit.string(str(choose_state_folder())).comment("plans, jobs and the audit trail")
    return document


def _connection(target: Target) -> dict[str, Any]:
    keys = ("url", "fingerprint", "ca_file", "token_id", "token_secret")
    return {key: value for key in keys if (value := getattr(target, key))}


def _is_open_to_all(path: Path) -> bool:
    return sys.platform != "win32" and bool(path.stat().st_mode & stat.S_IROTH)


def _write(path: Path, text: str, *, newline: str = "\n", keep_rights: bool = False) -> None:
    """Whole or not at all, and at no moment readable by all."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            draft = Path(folder) / path.name
            draft.touch(0o600)
            draft.write_text(text, encoding="utf-8", newline=newline)
            if sys.platform != "win32" and keep_rights and path.exists():
                # A service may read the file as its owner or through its group.
                old = path.stat()
                os.chown(draft, old.st_uid, old.st_gid)
                draft.chmod(0o600 if _is_open_to_all(path) else stat.S_IMODE(old.st_mode))
            draft.replace(path.resolve())
    except OSError as error:
        next = "Set PVE_STEWARD_CONFIG to a file that you may write."
        raise StewardError("bad_config", f"Cannot write {path}: {error.strerror}.", next) from None
