"""The parsers that we wrote give a value or a clear error on any text."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from pve_steward.errors import StewardError
from pve_steward.pve.client.devices import parse_size, print_size
from pve_steward.pve.client.tasks import parse_upid
from pve_steward.pve.inventory.decisions.selectors import select
from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.inventory.reads import Container, Inventory, Node, Vm
from pve_steward.store.cursors import Cursors
from pve_steward.toolkit.paging import find_position
from pve_steward.units import typed_size
from pve_steward.wire.paths import api_path, normalise
from pve_steward.wire.properties import parse_properties, print_properties

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)


def texts(*pieces):
    """Any text, but mostly made of the pieces that the parser cares about."""
    return st.lists(st.sampled_from([*pieces, " ", "\n", "²", "٣"]) | st.text(max_size=3), max_size=10).map("".join)


INVENTORY = Inventory(
    [Vm(vmid=100, name="web", node="a", tags="x;y", pool="p"), Container(vmid=101, node="a"), Vm(vmid=102, name="db")],
    [Node(node="a")],
    [],
    ["p"],
)
SELECTORS = texts("web", "db", "100", "102", "-", "*", "?", "[", "tag:", "x", "pool:", "p", "node:", "a", ",")


@seeded
@given(st.lists(SELECTORS, max_size=3))
def test_an_exclusion_removes_its_guest_from_any_selection_and_nothing_else(selectors):
    with contextlib.suppress(StewardError):
        selected = select(INVENTORY, selectors)
        assert select(INVENTORY, ["-100", *selectors]) == [guest for guest in selected if guest.vmid != 100]


@seeded
@given(texts("1", "5", "0", ".", "+", "-", "G", "g", "M", "iB", "e9", "inf", ","))
def test_a_typed_size_always_has_a_unit(text):
    with contextlib.suppress(StewardError):
        size, relative = typed_size(text, "size")
        assert size >= 0
        assert relative == ("+" in text)
        assert set(text.upper()) & set("KMGT")
    assert parse_size(text) is None or parse_size(text) >= 0


@seeded
@given(st.integers(1, 2**50))
def test_a_size_survives_printing(size):
    assert parse_size(print_size(size)) == size


@seeded
@given(texts("a", "size", "=", ",", "1G", "local:x"))
def test_a_property_string_survives_printing(text):
    with contextlib.suppress(StewardError):
        properties = parse_properties(text)
        assert parse_properties(print_properties(properties)) == properties


@seeded
@given(st.sampled_from(range(9)), texts(":", "/", "..", "0000ABCD", "pve1", "%2F"))
def test_a_task_id_never_leads_to_another_path(field, text):
    fields = "UPID:pve1:0000089D:0001F415:6B38CDEC:vzdump:100:root@pam:".split(":")
    fields[field] = text
    if upid := parse_upid(":".join(fields)):
        with contextlib.suppress(StewardError):
            assert upid.path("log").split("/") == ["", "nodes", upid.node, "tasks", upid.text, "log"]


@seeded
@given(texts("/", ".", "..", "%2F", "%2e", "%25", "?", "#", "nodes", "api2", "json", "\\"))
def test_a_path_has_one_meaning(text):
    with contextlib.suppress(StewardError):
        assert api_path("nodes", text, "status").split("/") == ["", "nodes", text, "status"]
    with contextlib.suppress(StewardError):
        path = normalise(text)
        assert path == "/" or not {"", ".", ".."} & set(path.split("/")[1:])
        assert not any(part in path for part in ("%2F", "?", "#"))


@seeded
@given(texts("local:", "backup/", "vzdump-qemu-", "vm-", "base-", "100", "-", "/", "disk-0", "iso/"))
def test_a_volumes_owner_is_a_number_in_its_name(text):
    owner = owner_of(text)
    assert owner is None or str(owner) in text


@seeded
@given(st.text() | st.just("\ud800") | st.integers() | st.lists(st.text()))
def test_a_made_up_cursor_is_refused(tmp_path_factory, cursor):
    try:
        find_position(Cursors(tmp_path_factory.getbasetemp()), cursor, "caller")
    except StewardError as error:
        assert error.code == "bad_cursor"
    else:
        raise AssertionError(cursor)
