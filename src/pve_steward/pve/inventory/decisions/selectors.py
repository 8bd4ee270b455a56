"""Selectors: IDs, names, `tag:x`, `pool:x`, `node:x`, ranges and name globs, less those with a leading `-`."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence

from pve_steward.errors import StewardError, invalid, not_found, shorten
from pve_steward.pve.inventory.reads import LIST_GUESTS, Guest, Inventory, id_or_name

Test = Callable[[Guest], bool | None]
"""None where it cannot be told: the guest has no name yet, or the token cannot see the pool."""

MAX_PATTERNS = 200
"""Each is tried on each guest, whereas IDs and names are looked up."""
EXPLAINED_MISSES = 3
FORMS = "Use an ID, a name, a name glob, a range such as 100-110, tag:x, pool:x or node:x; a leading - excludes."


def split_terms(selectors: Iterable[str]) -> list[str]:
    """Each number among them is an ID. Only `select` knows whether it may be a name."""
    return [re.sub(r"^(-?)id:(?=[0-9]+(-[0-9]+)?$)", r"\1", term) for term in _as_typed(selectors)]


def _as_typed(selectors: Iterable[str]) -> list[str]:
    """No name holds a comma or a space, so `"web, db"` means two guests. But `VM 100` is how one without is listed."""
    joined = re.sub(r"(?<=:)\s+", "", ",".join(selectors))
    joined = re.sub(r"(?i)(^|[,;])\s*(-?)vm +(?=[0-9]+ *(?:$|[,;]))", r"\1\2id:", joined)
    joined = re.sub(r"(?<=[0-9]) - (?=[0-9])", "-", joined)
    return [term for term in re.split(r"[\s,;]+", joined.lower()) if term]


class Selector:
    def __init__(self, selectors: Iterable[str], pools: Sequence[str] = ()) -> None:
        self.terms = split_terms(selectors)
        self._included = _any_of([term for term in self.terms if not term.startswith("-")], pools)
        self._excluded = _any_of([term[1:] for term in self.terms if term.startswith("-")], pools)

    def matches(self, guest: Guest) -> bool | None:
        included = self._included(guest)
        if included is False:
            return False
        excluded = self._excluded(guest)
        if excluded is None:
            return None
        return False if excluded else included


def select(inventory: Inventory, selectors: Sequence[str], *, former_ids: bool = False) -> list[Guest]:
    """The guests that a caller means. A term that names nothing is an error: a misspelt exclusion must not widen it.

    With `former_ids`, a bare ID may be that of a guest that is gone.
    """
    selector = Selector(with_names_of_digits_as_ids(inventory, selectors, former_ids=former_ids), inventory.pools)
    if selector.terms and all(term.startswith("-") for term in selector.terms):
        raise invalid("The selector only excludes, so it selects nothing.", 'Add "*" to start from all guests.')
    for term in dict.fromkeys(selector.terms):
        try:
            if not (former_ids and _is_id(term.removeprefix("-"))):
                _check_exists(term, inventory)
        except StewardError as error:
            if error.code not in ("not_found", "node_unreachable") or inventory.missing_terms is None:
                raise
            inventory.missing_terms[term] = error
    if inventory.missing_terms:
        selector = Selector((term for term in selector.terms if term not in inventory.missing_terms), inventory.pools)
    return [guest for guest in inventory.guests if selector.matches(guest)]


def with_names_of_digits_as_ids(
    inventory: Inventory, selectors: Sequence[str], *, former_ids: bool = False
) -> list[str]:
    """The terms, with the guest's ID in place of a name such as `2031`. One that may also mean IDs is an error."""
    terms = []
    for signed in _as_typed(selectors):
        term = signed.removeprefix("-")
        if looks_like_ids(term) and (named := inventory.by_name.get(term)):
            ids = id_range(term) or range(int(term), int(term) + 1)
            means_others = any(guest.vmid in ids and guest not in named for guest in inventory.guests)
            may_mean_gone = former_ids and list(ids[:2]) != [named[0].vmid]
            if means_others or may_mean_gone:
                raise id_or_name(term, named)
            terms.append(f"{signed.removesuffix(term)}{inventory.guest(term).vmid}")
        else:
            terms += split_terms([signed])
    return terms


def uses_names(selectors: Sequence[str], inventory: Inventory) -> bool:
    terms = (term.removeprefix("-") for term in _as_typed(selectors))
    return any(term in inventory.by_name or not re.fullmatch(r"[0-9-]+|\*|.*:.*", term) for term in terms)


def looks_like_ids(term: str) -> bool:
    return _is_id(term) or bool(id_range(term))


def check_not_backwards(term: str) -> None:
    """`110-100` is taken for a name, such as `2024-01`. Where no guest has it, it is more likely a slip."""
    if id_range(term) == range(0):
        raise _not_a_selector(term)


def _not_a_selector(term: str) -> StewardError:
    return invalid(f"'{shorten(term, 80)}' is not a selector.", FORMS)


def names_one_guest(term: str) -> bool:
    return not term.startswith("-") and (_is_id(term) or _is_name(term))


def id_range(term: str) -> range | None:
    found = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", term)
    return range(int(found[1]), int(found[2]) + 1) if found else None


def _is_id(term: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", term) is not None


def _any_of(terms: list[str], pools: Sequence[str]) -> Test:
    ids = {int(term) for term in terms if _is_id(term)}
    names = {term for term in terms if _is_name(term)}
    patterns = dict.fromkeys(term for term in terms if not _is_id(term) and term not in names)
    if len(patterns) > MAX_PATTERNS:
        message = f"A selector takes at most {MAX_PATTERNS} globs, ranges, tags, pools and nodes."
        raise StewardError("too_large", message, "Use wider ones, or IDs and names, which have no such limit.")
    tests = [_test(term, pools) for term in patterns]

    def test(guest: Guest) -> bool | None:
        if guest.vmid in ids or (names and guest.name and guest.name.lower() in names):
            return True
        answers = [each(guest) for each in tests]
        if True in answers:
            return True
        lacks_its_name = bool(names) and not guest.name
        return None if None in answers or lacks_its_name else False

    return test


def _is_name(term: str) -> bool:
    return re.fullmatch(r"[\w.-]+", term) is not None and not looks_like_ids(term)


def _test(term: str, pools: Sequence[str]) -> Test:
    prefix, _, value = term.partition(":")
    if term == "*":
        return lambda guest: True
    if prefix == "tag" and value:
        return lambda guest: guest.tags is not None and value in map(str.lower, guest.tag_list)
    if prefix == "node" and value:
        return lambda guest: guest.node.lower() == value
    if prefix == "pool" and value:
        # Without Pool.Audit, Proxmox silently leaves out both the pool and its members' `pool`.
        elsewhere = False if value in map(str.lower, pools) else None
        # The slashes make `pool:a` match the nested pool a/b, but not the pool ab.
        return lambda guest: f"{guest.pool}/".lower().startswith(f"{value}/") if guest.pool else elsewhere
    span = id_range(term)
    if span:
        return lambda guest: guest.vmid in span
    if re.fullmatch(r"[\w.*?-]{1,100}", term):
        glob = re.compile(fnmatch.translate(term), re.IGNORECASE)
        return lambda guest: glob.match(guest.name) is not None if guest.name else None
    raise _not_a_selector(term)


def _check_exists(signed: str, inventory: Inventory) -> None:
    term = signed.removeprefix("-")
    prefix, _, value = term.partition(":")
    # Searching for near names takes a pass over all of them, and another cluster may have thousands of these terms.
    suggests = len(inventory.missing_terms or ()) < EXPLAINED_MISSES
    if _is_id(term) and int(term) not in inventory.by_id:
        raise not_found("guest with the ID", term, [], LIST_GUESTS)
    if _is_name(term):
        if term not in inventory.by_name:
            check_not_backwards(term)
            if not suggests:
                raise not_found("guest", term, [], LIST_GUESTS)
        inventory.guest(term)
    elif prefix == "node":
        inventory.node(value)
    elif prefix == "pool" and value not in map(str.lower, inventory.pools):
        next = "describe_cluster lists the pools; seeing one needs Pool.Audit."
        raise not_found("pool", value, inventory.pools if suggests else [], next)
    elif prefix == "tag":
        tags = {tag.lower() for guest in inventory.guests if guest.tags for tag in guest.tag_list}
        if value not in tags:
            next = 'list_guests(fields=["name","tags"]) shows the tags.'
            raise not_found("guest with the tag", value, tags if suggests else [], next)
