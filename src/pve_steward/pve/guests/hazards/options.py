"""Options inside a guest's property strings that do more than their request suggests. What a guest keeps is no news."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pve_steward.config.settings import Risk
from pve_steward.pve.client.devices import DISK_KEY
from pve_steward.pve.client.options import is_property_string, parse_option
from pve_steward.pve.guests.decisions.known_options import KNOWN_OPTIONS
from pve_steward.pve.guests.decisions.settings import is_new_volume
from pve_steward.pve.guests.guest_config import Disk
from pve_steward.pve.guests.hazards.guest_changes import GuestChange
from pve_steward.pve.review.proposal import Hazard
from pve_steward.wire.properties import BARE, is_on, parse_properties

Options = dict[str, str]


class Rule(NamedTuple):
    """Applies when an edit makes `holds` true."""

    holds: Callable[[Options], bool]
    risk: Risk
    effect: str
    reaches_host: bool = False


def _on(name: str) -> Callable[[Options], bool]:
    return lambda options: is_on(options.get(name))


def _off(*names: str) -> Callable[[Options], bool]:
    return lambda options: any(not is_on(options.get(name, 1)) for name in names)


def _is(name: str, value: str) -> Callable[[Options], bool]:
    return lambda options: options.get(name) == value


_DISK_RULES = (
    Rule(_on("snapshot"), "destructive", "all that is written to it will be discarded when the VM stops"),
    Rule(_off("replicate"), "destructive", "it will be left out of replication, and so be lost with its node"),
    Rule(_on("shared"), "destructive", "a migration will leave its data behind, unless the other node has it already"),
    Rule(_is("cache", "unsafe"), "destructive", "flushes will be ignored, so a crash of the node can corrupt it"),
    Rule(_is("werror", "ignore"), "destructive", "writes that fail will be lost without a word"),
    Rule(_is("rerror", "ignore"), "destructive", "reads that fail will return wrong data without a word"),
    Rule(_on("scsiblock"), "destructive", "SCSI commands will go straight to the host's device, which can lose writes"),
    Rule(_on("ro"), "safe", "it will be read-only"),
)
# The request is disruptive anyway, so a rule that is `safe` only puts its effect into words.
RULES: dict[str, Sequence[Rule]] = {
    **dict.fromkeys(("ide", "sata", "scsi", "virtio", "mp", "rootfs"), _DISK_RULES),
    "net": (
        Rule(_on("link_down"), "safe", "it will be off the network"),
        Rule(lambda options: not is_on(options.get("firewall")), "safe", "the firewall will no longer filter it"),
    ),
    "agent": (
        Rule(
            _off(BARE, "freeze-fs", "freeze-fs-on-backup", "guest-fsfreeze"),
            "safe",
            "its filesystems will not be frozen for a backup, which will then be like the disk after a crash",
        ),
    ),
    "rng": (Rule(_is(BARE, "/dev/hwrng"), "destructive", "it gets a device of the host", reaches_host=True),),
    "startup": (Rule(lambda options: "down" in options, "safe", "when its node shuts down, `down` limits its time"),),
    "watchdog": (
        Rule(
            lambda options: bool(options) and options.get("action") not in ("none", "debug"),
            "safe",
            "the VM will be reset, stopped or paused whenever it does not answer the watchdog",
        ),
    ),
}
# These describe what a volume holds, and changing them does not convert it.
LAYOUT = ("format", "efitype", "version")


def risky_options(changes: Sequence[GuestChange]) -> list[Hazard]:
    alike: defaultdict[tuple[str, Risk, str, bool], list[GuestChange]] = defaultdict(list)
    for change in changes:
        for key in sorted(_written(change)):
            was, now = _options(key, change.before.get(key, "")), _options(key, change.after[key])
            if change.event == "restore" and BARE in was and BARE in now:
                was[BARE] = now[BARE]  # Every volume is made anew, and takes the place of the saved one.
            for risk, effect, reaches_host in _effects(key, was, now):
                alike[key, risk, effect, reaches_host].append(change)
    hazards = []
    for (key, risk, effect, reaches_host), found in alike.items():
        says = f"{key} of {', '.join(dict.fromkeys(change.guest.label for change in found))}: {effect}."
        hazards += [Hazard(change.step, risk, says, reaches_host=reaches_host) for change in found]
    return hazards


def _written(change: GuestChange) -> list[str]:
    if change.event not in ("create", "restore", "edit"):
        return []
    keys = (key for key in change.after if _family(key) in KNOWN_OPTIONS)
    return [key for key in keys if change.after[key] != change.before.get(key)]


def _effects(key: str, was: Options, now: Options) -> Iterator[tuple[Risk, str, bool]]:
    for name in sorted(now.keys() - KNOWN_OPTIONS[_family(key)] - {BARE}):
        if now[name] != was.get(name):
            yield "destructive", f"this server does not know what the option {name} does", False
    is_disk = DISK_KEY.fullmatch(key)
    # What held for another volume in the same slot says nothing about this one.
    kept = {} if is_disk and was.get(BARE) != now.get(BARE) else was
    for rule in RULES.get(_family(key), ()):
        if rule.holds(now) and not rule.holds(kept):
            yield rule.risk, rule.effect, rule.reaches_host
    if is_disk:
        yield from ((risk, effect, False) for risk, effect in _disk_effects(key, was, now))


def _disk_effects(key: str, was: Options, now: Options) -> Iterator[tuple[Risk, str]]:
    old, new = Disk(key, was.get(BARE, ""), was), Disk(key, now.get(BARE, ""), now)
    is_same_volume = old.volume == new.volume
    if not new.is_cdrom and not new.is_backed_up and not (is_same_volume and not old.is_backed_up):
        # A new mount point that says nothing is Proxmox's default, and takes nothing out of the backups.
        is_default = "backup" not in now and not old.is_backed_up
        yield "safe" if is_default else "destructive", "it will be left out of backups, so no restore brings it back"
    if not is_same_volume:
        if old.volume and old.is_data:
            yield "safe", f"{old.volume} will be detached"
        return
    if is_new_volume(new.volume):
        return
    if new.is_cdrom and not old.is_cdrom:
        yield "destructive", "as a CD drive it will be left out of backups and snapshots"
    for name in LAYOUT:
        # Without `format`, Proxmox asks the storage. The others have defaults, which may differ from the volume.
        if was.get(name) != now.get(name) and (name in now or name != "format"):
            yield "destructive", f"its {name} changes but its contents are not converted, so it may become unusable"
    if _family(key) in ("mp", "rootfs") and old.size and (new.size or 0) < old.size:
        yield "destructive", "its size is understated, so a restore will make it too small for its data"


def _options(key: str, value: object) -> Options:
    return parse_option(key, value) if is_property_string(key) else parse_properties(value)


def _family(key: str) -> str:
    return key.rstrip("0123456789")
