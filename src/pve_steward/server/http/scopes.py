"""Which OAuth scopes clients are told to ask for.

A token gets the first grant that it has, and an owner may rely on that to restrict it. So only the owner changes what
clients ask for: leaving out a scope could lift a restriction.
"""

import logging
import re
from itertools import combinations

from pve_steward.config.settings import ACCESS_ORDER, Grant, OAuth
from pve_steward.config.typed import bad_config

log = logging.getLogger(__name__)

SCOPE = re.compile(r"[!#-\[\]-~]+")  # RFC 6749: printable ASCII, less the space, the quote and the backslash.
LIMITS = ("targets", "tools", "allow", "protect")


def scopes_to_ask_for(settings: OAuth) -> list[str]:
    if settings.scopes is not None:
        for scope in settings.scopes:
            if not SCOPE.fullmatch(scope):
                raise bad_config(f"{scope!r} in `oauth.scopes` is no scope.", 'List each by itself: ["openid", "pve"].')
        return settings.scopes
    if settings.claim != "scope":
        return []
    _warn_of_hidden_grants(settings.grants)
    return list(settings.grants)


def _warn_of_hidden_grants(grants: dict[str, Grant]) -> None:
    for first, later in combinations(grants, 2):
        if _withholds(grants[first], grants[later]):
            log.warning(
                f"OAuth clients ask for both '{first}' and '{later}', and a token with both gets only '{first}', which "
                f"comes first and allows less. Move [oauth.grants] '{later}' above it, or name in `oauth.scopes` what "
                "clients should ask for. If the order is meant, name both there."
            )


def _withholds(first: Grant, later: Grant) -> bool:
    """Whether the first has less access, or a kind of limit from which the later is free."""
    if ACCESS_ORDER.index(first.access) < ACCESS_ORDER.index(later.access):
        return True
    unlimited = Grant()
    return any(getattr(later, limit) == getattr(unlimited, limit) != getattr(first, limit) for limit in LIMITS)
