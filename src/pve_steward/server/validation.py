"""Settings that only the upper layers can judge: tool names and selectors."""

from collections.abc import Mapping

from pve_steward.config.settings import Allow, Grant, Protect, Settings
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError, did_you_mean, some
from pve_steward.pve.health.settings import HealthSettings
from pve_steward.pve.inventory.decisions.selectors import Selector, check_not_backwards
from pve_steward.toolkit.registry import Tool
from pve_steward.toolkit.selection import pick


def check_settings(settings: Settings, catalogue: Mapping[str, Tool]) -> None:
    pick(catalogue, settings.tools)
    HealthSettings(settings.health)
    for name, target in settings.targets.items():
        check_scope(f"targets.{name}", target.allow, target.protect)
        for rule in target.commands:
            _check_selectors(f"targets.{name}.commands", rule.guests)
    for where, grant in settings.grants().items():
        _check_grant(where, grant, settings, catalogue)


def _check_grant(where: str, grant: Grant, settings: Settings, catalogue: Mapping[str, Tool]) -> None:
    try:
        pick(catalogue, grant.tools)
    except StewardError as error:
        raise bad_config(f"In `{where}`: {error.message}", error.next) from None
    check_scope(where, grant.allow, grant.protect)
    for name in grant.targets or []:
        if name not in settings.targets:
            hint = did_you_mean(name, settings.targets)
            raise bad_config(f"`{where}.targets` names no target '{name}'.{hint}", f"Use {some(settings.targets)}.")
    if grant.approver and (grant.allow != Allow() or grant.protect != Protect()):
        raise bad_config(
            f"`{where}` is an approver, who sees and decides on every plan on its targets; a scope would not hold.",
            "Give the approver right to a caller without `allow` and `protect`.",
        )


def check_scope(where: str, allow: Allow, protect: Protect) -> None:
    _check_selectors(f"{where}.allow", allow.guests or [])
    _check_selectors(f"{where}.protect", protect.guests)


def _check_selectors(where: str, selectors: list[str]) -> None:
    try:
        terms = Selector(selectors).terms
        for term in terms:
            check_not_backwards(term.removeprefix("-"))
    except StewardError as error:
        raise bad_config(f"In `{where}`: {error.message}", error.next) from None
    if terms and all(term.startswith("-") for term in terms):
        raise bad_config(f"`{where}` only excludes, so it matches nothing.", 'Add "*" to start from all guests.')
