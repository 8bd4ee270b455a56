"""A tool with a new kind of write takes one new folder, and no edit anywhere else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pve_steward

REPOSITORY = Path(__file__).parents[3]

ENDPOINTS = """
from pve_steward.gate.plan import EndState, Fact
from pve_steward.pve.review.endpoint import Effect, Endpoint
from pve_steward.pve.review.reach import guest_ids


async def _its_guest(reach, asked):
    reach.others |= guest_ids(asked.params.get("guest"))


async def _until_lit(cluster, step):
    return EndState([Fact("the beacon is lit", step.path, {"lit": True})], patience=0)


LIGHT = Endpoint(
    ["POST /nodes/{node}/beacons/{name}"],
    effect=Effect("disruptive", "configure"),
    reach=_its_guest,
    end_state=_until_lit,
    tool="light_beacon",
)
"""
TOOLS = '''
from pve_steward.gate.plan import Plan, Step
from pve_steward.pve.beacons.endpoints import LIGHT
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.registry import tool


@tool("guests", "Light a beacon", risks=("disruptive",))
async def light_beacon(cluster: Cluster, *, guest: int) -> Plan:
    """Light a guest's beacon."""
    step = Step("light the beacon", "POST", "/nodes/pve1/beacons/front", {"guest": guest})
    step.end = await LIGHT.end_state(cluster, step)
    return Plan(step.summary, [step])
'''
CHECKS = """
import pytest

from pve_steward.simulator import Fault
from tests.harness import writes

BEACON = "/nodes/pve1/beacons/front"
PROTECTED = {"protect": {"guests": ["100"]}}
pytestmark = [pytest.mark.anyio, pytest.mark.invalid_requests]


@pytest.mark.parametrize(("lit", "status"), [(1, "done"), (0, "failed")])
async def test_risk_and_end_state(connect, sim, lit, status):
    sim.faults.append(Fault(method="POST", path=BEACON, body=b'{"data":null}'))
    sim.faults.append(Fault(method="GET", path=BEACON, body=b'{"data":{"lit":%d}}' % lit))
    assistant = await connect(sim, target=PROTECTED)
    assert (await assistant.call("light_beacon", guest=102, dry_run=True))["risk"] == "disruptive"
    assert (await assistant.attempt("light_beacon", guest=102))["status"] == status
    assert writes(sim) == [f"POST {BEACON}"]


async def test_reach(connect, sim):
    assistant = await connect(sim, target=PROTECTED)
    assert (await assistant.error("light_beacon", guest=100))["code"] == "protected"
    assert not writes(sim)
"""


def test_a_new_subject_brings_its_tool_with_risk_reach_and_end_state(tmp_path):
    """In a copy of the package and a process of its own, since tools and records are declared once for a process."""
    package = shutil.copytree(Path(pve_steward.__file__).parent, tmp_path / "src" / "pve_steward")
    subject = package / "pve" / "beacons"
    subject.mkdir()
    (subject / "__init__.py").touch()
    (subject / "endpoints.py").write_text(ENDPOINTS)
    (subject / "tools.py").write_text(TOOLS)
    (tmp_path / "test_beacons.py").write_text(CHECKS)
    (tmp_path / "conftest.py").write_text("from tests.conftest import *\n")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_beacons.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(package.parent), str(REPOSITORY)])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "3 passed" in run.stdout, run.stdout + run.stderr
