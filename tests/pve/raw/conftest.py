import pytest

from pve_steward.simulator import presets
from tests.shared import shared_path


@pytest.fixture
def real_schema():
    """Builds the demo cluster, whose node serves Proxmox's own schema."""

    def build(version=9):
        sim = presets.build("demo", version=version)
        sim.schema_file = str(shared_path(f"pve/api-schema-{version}.json"))
        return sim

    return build
