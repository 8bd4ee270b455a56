"""A guest's config: the present one, its pending changes, a snapshot's, or the one saved in a backup."""

import ipaddress
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from pve_steward.errors import invalid, shorten
from pve_steward.pve.client.devices import DISK_KEY, MAC, NIC_KEY, parse_size, storage_of, volume_of
from pve_steward.pve.client.options import merge_option
from pve_steward.units import UNITS
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.numbers import whole
from pve_steward.wire.properties import BARE, is_on, parse_properties, split_list

ConfigValue = str | int | float | list[list[str]]
"""A number may come as text. The only list is `lxc`, a container's raw lines as pairs of key and value."""

DEFAULT_MEMORY_MIB = 512


class Disk(Struct):
    key: str
    volume: str
    properties: dict[str, str]

    @property
    def storage(self) -> str | None:
        return storage_of(self.volume)

    @property
    def size(self) -> int | None:
        return parse_size(self.properties.get("size", ""))

    @property
    def is_cdrom(self) -> bool:
        return self.properties.get("media") == "cdrom"

    @property
    def is_unused(self) -> bool:
        return self.key.startswith("unused")

    @property
    def is_backed_up(self) -> bool:
        """A VM's disks are in a backup unless they opt out; a container's mount points only if they opt in."""
        if self.is_unused:
            return False
        by_default = not self.key.startswith("mp")
        return is_on(self.properties.get("backup", by_default))

    @property
    def is_cloud_init(self) -> bool:
        return re.search(r"[:-]cloudinit(\.\w+)?$", self.volume) is not None

    @property
    def is_data(self) -> bool:
        """An attached disk or mount point, unlike a CD drive or the firmware's small stores."""
        return not (self.is_cdrom or self.is_cloud_init or self.key.startswith(("unused", "efidisk", "tpmstate")))


class GuestConfig(Mapping[str, ConfigValue]):
    """Read-only. A value is parsed only when it is asked for, so building one costs next to nothing."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, ConfigValue]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> ConfigValue:
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def with_values(self, changes: Mapping[str, ConfigValue | None]) -> "GuestConfig":
        """None deletes a key."""
        merged = {**self._values, **changes}
        return GuestConfig({key: value for key, value in merged.items() if value is not None})

    def without(self, keys: Container[str]) -> "GuestConfig":
        return GuestConfig({key: value for key, value in self._values.items() if key not in keys})

    def only(self, keys: Container[str]) -> "GuestConfig":
        return GuestConfig({key: value for key, value in self._values.items() if key in keys})

    def with_new_macs(self) -> "GuestConfig":
        """Its NICs name no MAC, so Proxmox makes up ones that no other guest has."""
        no_mac = {"hwaddr": None, "macaddr": None}
        return self.with_values({key: merge_option(key, nic, no_mac) for key, nic in self.nics.items()})

    @property
    def digest(self) -> str:
        """Empty for a config that was not read from a guest, such as a backup's."""
        return self._text("digest") or ""

    @property
    def name(self) -> str | None:
        """A VM's name, or a container's hostname."""
        return self._text("name" if "name" in self._values else "hostname")

    @property
    def lock(self) -> str | None:
        return self._text("lock")

    @property
    def parent(self) -> str | None:
        """The snapshot that was last taken, or rolled back to."""
        return self._text("parent")

    @property
    def has_snapshots(self) -> bool:
        return "parent" in self._values

    @property
    def vmstate(self) -> str | None:
        """The volume that holds the RAM of a hibernated VM, or of a snapshot."""
        return self._text("vmstate")

    @property
    def ostype(self) -> str:
        return self._text("ostype") or ""

    @property
    def is_template(self) -> bool:
        return is_on(self._values.get("template"))

    @property
    def has_protection(self) -> bool:
        """Proxmox's own flag, which has nothing to do with the `protect` setting."""
        return is_on(self._values.get("protection"))

    @property
    def starts_at_boot(self) -> bool:
        return is_on(self._values.get("onboot"))

    @property
    def is_privileged(self) -> bool:
        """Of a container."""
        return not is_on(self._values.get("unprivileged"))

    @property
    def has_agent(self) -> bool:
        agent = parse_properties(self._values.get("agent", ""))
        return is_on(agent.get(BARE) or agent.get("enabled"))

    @property
    def cores(self) -> int:
        """For each of a VM's sockets."""
        return whole(self._values.get("cores")) or 1

    @property
    def total_cores(self) -> int:
        """Of a VM, over all its sockets."""
        sockets = whole(self._values.get("sockets")) or 1
        return self.cores * sockets

    @property
    def memory(self) -> int:
        """In bytes."""
        properties = parse_properties(self._values.get("memory", DEFAULT_MEMORY_MIB))
        mib = properties.get(BARE) or properties.get("current", "")
        if whole(mib) is None:
            raise invalid(f"memory '{shorten(mib, 40)}' is not a number of MiB.", "Use the `memory` argument.")
        return int(mib) * UNITS["M"]

    @property
    def disks(self) -> list[Disk]:
        """Disks, mount points, CD drives and unused volumes."""
        return [Disk(key, volume_of(line), parse_properties(line)) for key, line in self._lines(DISK_KEY).items()]

    @property
    def main_disk(self) -> Disk | None:
        """The one that it boots from, as far as the config tells."""
        boot_order = split_list(parse_properties(self._values.get("boot", "")).get("order"))
        disks = {disk.key: disk for disk in self.disks if disk.is_data}
        candidates = ["rootfs", *boot_order, self._text("bootdisk"), *disks]
        return next((disks[key] for key in candidates if key in disks), None)

    @property
    def nics(self) -> dict[str, str]:
        """Each NIC's property string, by its key."""
        return self._lines(NIC_KEY)

    @property
    def bridges(self) -> set[str]:
        return {bridge for nic in self.nics.values() if (bridge := parse_properties(nic).get("bridge"))}

    @property
    def macs(self) -> list[str]:
        return [found[0].upper() for nic in self.nics.values() if (found := MAC.search(nic))]

    @property
    def static_addresses(self) -> list[str]:
        """From a container's NICs or a VM's cloud-init."""
        addresses = []
        for key, line in self._values.items():
            if NIC_KEY.fullmatch(key) or "ipconfig" in key:
                properties = parse_properties(line)
                addresses += [properties.get("ip", ""), properties.get("ip6", "")]
        return reachable_addresses(addresses)

    def _text(self, key: str) -> str | None:
        value = self._values.get(key)
        return None if value is None else str(value)

    def _lines(self, keys: re.Pattern[str]) -> dict[str, str]:
        return {key: str(self._values[key]) for key in sorted(filter(keys.fullmatch, self._values))}


EMPTY_CONFIG = GuestConfig({})


class Setting(Struct):
    """A row of a guest's `pending` list: a key's value, and what it becomes at the next start."""

    key: str
    value: Any = None
    pending: Any = None
    delete: int = 0


def config_in_force(settings: Iterable[Setting]) -> GuestConfig:
    return GuestConfig({row.key: row.value for row in settings if row.value is not None})


def pending_values(settings: Iterable[Setting]) -> GuestConfig:
    return GuestConfig({row.key: row.pending for row in settings if row.pending is not None})


def checked_config(answer: Mapping[str, ConfigValue] | None, path: str) -> GuestConfig:
    """Every config has a digest. Anything else would pass for a guest without disks, locks or protection."""
    if answer is None or not isinstance(answer.get("digest"), str):
        raise not_proxmox(f"{path} is not a guest's config")
    for key, value in answer.items():
        if not isinstance(value, str) and DISK_KEY.fullmatch(key):
            raise not_proxmox(f"{path}: {key} is not text")
    return GuestConfig(answer)


def reachable_addresses(texts: list[str]) -> list[str]:
    """Without loopback, link-local and words such as `dhcp`. IPv4 comes first."""
    found = {}
    for text in texts:
        try:
            address = ipaddress.ip_address(text.partition("/")[0])
        except ValueError:
            continue
        if not address.is_loopback and not address.is_link_local:
            found[str(address)] = address.version
    return sorted(found, key=found.__getitem__)
