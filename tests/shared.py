"""Proxmox's schemas and recordings. They are AGPL, so they lie beside the project and are never copied into it."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
CHECKS_THAT_ARE_OFF = (
    "../shared is absent, so these checks are off: every request against Proxmox's schema, the simulator and the "
    "parsers against recordings, and the tests that go through a whole schema (golden risks, raw API, search)."
)


def shared_path(name):
    path = SHARED / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"../shared/{name} is absent")
    return path


@cache
def shared_json(name):
    return json.loads(shared_path(name).read_text())


@cache
def shared_lines(name):
    return [json.loads(line) for line in shared_path(name).read_text().splitlines()]
