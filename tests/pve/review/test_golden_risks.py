"""No rating changes without showing in a diff. To accept a change: python -m tests.pve.review.golden_risks"""

import pytest

from pve_steward.pve.client.options import BARE_NAMES, NIC_MODEL
from pve_steward.pve.guests.decisions.known_options import KNOWN_OPTIONS
from pve_steward.pve.review.risk import effect_of
from tests.api_schema import operations
from tests.pve.review.golden_risks import VERSIONS, golden_file, rating, text_for


@pytest.mark.parametrize("version", VERSIONS)
def test_every_pinned_rating_holds(version):
    """The golden file names its own requests, so this needs no schema."""
    lines = [line for line in golden_file(version).read_text().splitlines() if not line.startswith("#")]
    wrong, request = [], None
    for line in lines:
        left, pinned = line.split(" -> ")
        is_variation = line.startswith(" ")
        request = request if is_variation else left
        for parameters in [[each] for each in left.split()] if is_variation else [[]]:
            if (found := rating(request, *parameters)) != pinned:
                wrong.append(f"{request} {parameters}: {found}, pinned as {pinned}")
    assert len(lines) > 600
    assert wrong == []


@pytest.mark.parametrize("version", VERSIONS)
def test_every_operation_and_parameter_of_the_schema_is_pinned(version):
    assert golden_file(version).read_text().splitlines() == text_for(version).splitlines()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", ["qemu", "lxc"])
def test_every_option_of_a_property_string_has_been_judged(version, kind):
    declared = operations(version)["PUT", f"/nodes/{{node}}/{kind}/{{vmid}}/config"]["parameters"]["properties"]
    unjudged = []
    for name, rule in declared.items():
        key = name.replace("[n]", "0")
        if effect_of("PUT", f"/nodes/n/{kind}/100/config", {key: "1"}).risk == "destructive":
            continue
        if isinstance(rule.get("format"), dict):
            options = set(rule["format"])
        else:
            parts = rule.get("typetext", "").replace("[", "").replace(" ", "").split(",")
            options = {part.partition("=")[0] for part in parts if "=" in part}
        family = key.rstrip("0123456789")
        known = {*KNOWN_OPTIONS.get(family, ()), *BARE_NAMES.get(family, ())}
        unjudged += [f"{key} {option}" for option in options - known if not NIC_MODEL.fullmatch(option)]
    assert unjudged == []
