"""Migration differs between Proxmox's versions."""

import pytest

from pve_steward.simulator import presets


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("guest", [100, 200])
async def test_a_migration_sends_only_what_that_version_knows(connect, version, guest):
    """The fixture holds each request against that version's own schema."""
    sim = presets.build("demo", version=version)
    await (await connect(sim)).change("migrate_guests", guests=[guest], node="pve2", storage="ceph-vm")
    assert sim.guests[guest].node == "pve2"
