import re

import pytest

from pve_steward.pve.client.privileged import holds_worker, working_node
from tests.api_schema import operations

COUNTED_THOUGH_FREE = {("GET", "/cluster/metrics/export"), ("POST", "/nodes/{node}/qemu/{vmid}/dbus-vmstate")}


@pytest.mark.parametrize("version", [8, 9])
def test_the_calls_that_hold_a_worker_are_those_that_the_schema_protects(version):
    wrong = []
    for (method, template), operation in operations(version).items():
        path = re.sub(r"{.+?}", "x", template.replace("{node}", "pve1").replace("{cidr}", "192.0.2.0/24"))
        is_protected = bool(int(operation.get("protected", 0)))
        if holds_worker(method, path) != (is_protected or (method, template) in COUNTED_THOUGH_FREE):
            wrong.append((method, template))
        elif (
            is_protected
            and template.startswith("/nodes/")
            and bool(working_node(path)) != bool(operation.get("proxyto"))
        ):
            wrong.append((method, template, "node"))
    assert not wrong
