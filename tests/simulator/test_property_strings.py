from pve_steward.simulator.errors import ApiError
from pve_steward.simulator.params import validate
from pve_steward.simulator.routing import find_route
from tests.shared import shared_lines


def test_config_values_are_refused_in_the_real_words():
    mismatches = []
    for case in (case for case in shared_lines("pve/property-strings.jsonl") if "api_error" in case):
        route, in_path = find_route(9, "PUT", f"/nodes/pve1/{case['guest']}/100/config")
        try:
            validate(route.params, in_path | {case["key"]: case["input"]})
            complaint = None
        except ApiError as error:
            complaint = error.errors[case["key"]]
        # Proxmox lists several complaints in hash order.
        if sorted(str(complaint).splitlines()) != sorted(str(case["api_error"]).splitlines()):
            mismatches.append((case["key"], case["input"], case["api_error"], complaint))
    assert not mismatches
