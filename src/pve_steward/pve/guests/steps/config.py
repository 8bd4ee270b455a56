"""Steps that write a guest's config or grow its disk, with what proves them and what takes them back."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from pve_steward.errors import StewardError, shorten
from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report
from pve_steward.pve.client.devices import DISK_KEY, NIC_KEY, print_size, volume_of
from pve_steward.pve.client.options import is_property_string, parse_option
from pve_steward.pve.client.paths import LATE_DIGEST
from pve_steward.pve.client.secrets import redact_params
from pve_steward.pve.guests.decisions.settings import is_new_volume
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_config
from pve_steward.pve.inventory.planning import locked
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.units import count, size_text
from pve_steward.wire.properties import BARE, split_list
from pve_steward.wire.reader import Json
from pve_steward.wire.secrets import MASK, redact

CLOUD_INIT_KEY = re.compile(r"ci(user|password|custom|type|upgrade)|sshkeys|ipconfig\d+|nameserver|searchdomain")
RESPELLED = ("size", "import-from", "format", "model", "macaddr", "hwaddr")
FLAGS = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}


async def unlocked_config(cluster: Cluster, guest: Guest) -> GuestConfig:
    if guest.node in (await cluster.scoped()).whole.down_nodes:
        raise node_offline(guest.node)
    config = await read_config(cluster.api, guest)
    if lock := config.lock:
        error = locked(guest, lock)
        raise StewardError(error.code, f"{guest.label} is {error.message}.", error.next, error.retry)
    return config


def config_step(guest: Guest, config: GuestConfig, changes: Json) -> Step:
    """Takes a guest from `config` through `changes`, in which None deletes."""
    step = _writing(guest, config, changes)
    step.params["digest"] = config.digest or LATE_DIGEST
    step.earlier = earlier = {key: config.get(key) for key in changes}
    step.guards = _holding(guest, "the values that were edited", {k: v for k, v in earlier.items() if _is_plain(k, v)})
    if all(_can_go_back(key, earlier[key], value) for key, value in changes.items()):
        back = _writing(guest, changes, earlier)
        left = {
            key: value if _is_stored_as_sent(key, config) else expected_value(key, value)
            for key, value in changes.items()
        }
        back.guards = _holding(guest, "the values that the change left", left)
        back.earlier = changes
        step.undo = [back]
    return step


def setup_step(guest: Guest, config: GuestConfig, changes: Json) -> Step:
    """The same for a guest that the plan creates. Nobody else has edited it, and nothing waits for a restart."""
    step = config_step(guest, config, changes)
    return replace(step, guards=[], end=EndState(expect=step.end.expect))


def resize_step(guest: Guest, key: str, old: int | None, size: int, digest: str = LATE_DIGEST) -> Step:
    growth = f"from {size_text(old)} to {size_text(size)}" if old else f"to {size_text(size)}"
    return Step(
        f"grow {key} of {guest.label} {growth}",
        "PUT",
        guest.path("resize"),
        {"disk": key, "size": print_size(size), "digest": digest},
        earlier={"size": print_size(old)} if old else {},
        end=EndState(
            expect=[Fact(f"{key} has {size_text(size)}", guest.path("config"), {key: {"size": print_size(size)}})]
        ),
    )


class AppliedOrPending(Struct, ReadBack, tag="applied_or_pending"):
    """Proxmox gives no sign that a running guest could not take a change."""

    async def read(self, finished: Finished[Cluster]) -> Report:
        api, step = finished.view.api, finished.step
        guest_path = step.path.removesuffix("/config")
        keys = [key for key in step.params if key not in ("digest", "delete")] + split_list(step.params.get("delete"))
        rows = await api.rows(f"{guest_path}/pending", Json)
        waiting = {str(row.get("key")) for row in rows if "pending" in row or row.get("delete")}
        at_boot = set(filter(CLOUD_INIT_KEY.fullmatch, keys)) if "/qemu/" in guest_path else set()
        if at_boot and (await api.get(f"{guest_path}/status/current", Json)).get("status") == "running":
            waiting |= at_boot
        result = {
            "applied": [k for k in keys if k not in waiting],
            "pending_restart": [k for k in keys if k in waiting],
        }
        return Report(result={name: listed for name, listed in result.items() if listed})


def _writing(guest: Guest, before: Mapping[str, object], changes: Json) -> Step:
    params = {key: value for key, value in changes.items() if value is not None} | {"digest": LATE_DIGEST}
    if deleted := [key for key, value in changes.items() if value is None]:
        params["delete"] = ",".join(deleted)
    # Allocating a disk can outlast a request, so a VM does it in a task. A container has no such call.
    in_task = guest.kind == "qemu" and any(_allocates(key, value) for key, value in changes.items())
    kept = {key: value for key, value in changes.items() if _is_plain(key, value) and not _is_replaced(key, value)}
    expected = {key: expected_value(key, value) for key, value in kept.items()}
    for key in filter(is_property_string, expected):
        if isinstance(expected[key], dict):
            dropped = parse_option(key, before.get(key) or "").keys() - parse_option(key, changes[key]).keys()
            expected[key] |= dict.fromkeys(dropped - {BARE, *RESPELLED})
    return Step(
        f"set {guest.label} " + "; ".join(_difference(key, before.get(key), value) for key, value in changes.items()),
        "POST" if in_task else "PUT",
        guest.path("config"),
        params,
        end=EndState(expect=_holding(guest, f"the new {', '.join(expected)}", expected), read_back=AppliedOrPending()),
    )


def _holding(guest: Guest, what: str, values: Json) -> list[Fact]:
    return [Fact(f"{guest.label} has {what}", guest.path("config"), values)] if values else []


def expected_value(key: str, value: Any) -> Any:
    """What the config must show for a value, which Proxmox may respell or complete."""
    if value is None:
        return None
    if key in ("tags", "nameserver", "searchdomain"):
        return split_list(value)
    if not _is_reprinted(key):
        return value
    properties = parse_option(key, value)
    unknown = (*RESPELLED, BARE) if _allocates(key, value) or "=" in properties.get(BARE, "") else RESPELLED
    return {name: FLAGS.get(text, text) for name, text in properties.items() if name not in unknown}


def _is_replaced(key: str, value: Any) -> bool:
    """Proxmox stores `cdrom` as ide2, and makes up a `vmgenid` for 1."""
    return key == "cdrom" or (key, str(value)) == ("vmgenid", "1")


def _is_reprinted(key: str) -> bool:
    return is_property_string(key) and bool(DISK_KEY.fullmatch(key) or NIC_KEY.fullmatch(key))


def _is_stored_as_sent(key: str, config: GuestConfig) -> bool:
    """An edited disk or NIC is complete, and in Proxmox's order. A CD drive gets the size of its ISO."""
    return _is_reprinted(key) and key in config and "media=cdrom" not in str(config[key])


def _is_plain(key: str, value: Any) -> bool:
    return value is None or (value != MASK and redact({key: value}) == {key: value})


def _allocates(key: str, value: Any) -> bool:
    volume = volume_of(value) if value is not None and DISK_KEY.fullmatch(key) else "none"
    return volume != "none" and is_new_volume(volume)


def _can_go_back(key: str, old: Any, new: Any) -> bool:
    loses_a_volume = key.startswith("unused") or key == "vmstate" or "cloudinit" in f"{old}{new}"
    if _is_replaced(key, new):
        return False
    return _is_plain(key, old) and _is_plain(key, new) and not _allocates(key, new) and not loses_a_volume


def _difference(key: str, old: Any, new: Any) -> str:
    if old is None or new is None or not is_property_string(key):
        return f"{key}: {shown(key, old)} → {shown(key, new)}"
    was, now = parse_option(key, old), parse_option(key, new)
    changed = [name for name in was | now if was.get(name) != now.get(name)]
    parts = (f"{name} {shown(name, was.get(name))} → {shown(name, now.get(name))}".strip() for name in changed)
    return f"{key}: {', '.join(parts)}"


def shown(key: str, value: Any) -> str:
    if value is None:
        return "unset"
    if key == "memory" and re.fullmatch(r"(current=)?[0-9]+", str(value)):
        return size_text(GuestConfig({key: value}).memory)
    if key == "sshkeys":
        return count(len(unquote(str(value)).strip().splitlines()), "key")
    return shorten(str(redact_params({key: value}, "")[key]).strip(), 120 if key == "description" else 1000)
