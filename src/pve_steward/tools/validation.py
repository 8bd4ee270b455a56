"""Settings that only the upper layers can judge: tool names and selectors."""

from collections.abc import Mapping

from pve_steward.cluster.selectors import Selector
from pve_steward.config.settings import Allow, Protect, Settings
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError
from pve_steward.tools.registry import Tool
from pve_steward.tools.selection import pick


def check_settings(settings: Settings, catalogue: Mapping[str, Tool]) -> None:
    pick(catalogue, settings.tools)
    for name, target in settings.targets.items():
        check_scope(f"targets.{name}", target.allow, target.protect)
        for rule in target.commands:
            _check_selectors(f"targets.{name}.commands", rule.guests)


def check_scope(where: str, allow: Allow, protect: Protect) -> None:
    _check_selectors(f"{where}.allow", allow.guests or [])
    _check_selectors(f"{where}.protect", protect.guests)


def _check_selectors(where: str, selectors: list[str]) -> None:
    try:
        terms = Selector(selectors).terms
    except StewardError as error:
        raise bad_config(f"In `{where}`: {error.message}", error.next) from None
    if terms and all(term.startswith("-") for term in terms):
        raise bad_config(f"`{where}` only excludes, so it matches nothing.", 'Add "*" to start from all guests.')
