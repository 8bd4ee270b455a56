"""What the paths of Proxmox VE tell."""

import re

from pve_steward.gate.plan import Step

GUEST_PATH = re.compile(r"/nodes/(?P<node>[^/]+)/(?P<kind>qemu|lxc)/(?P<vmid>[0-9]{1,9})(?=/|$)")
GUESTS_FOLDER = re.compile(r"/nodes/[^/]+/(qemu|lxc)/")
LATE_DIGEST = "late"
"""As the `digest` of a guest that the plan itself creates."""


STORAGE_PATH = re.compile(r"/nodes/[^/]+/storage/(?P<storage>[^/]+)(?:/content/(?P<volume>.+))?")


def guest_id_of(step: Step) -> int | None:
    """The guest in its path."""
    found = GUEST_PATH.match(step.path)
    return int(found["vmid"]) if found else None


def subject_of_step(step: Step) -> str:
    """The ID of the guest that it creates or works on, or else its path."""
    return str(step.params.get("newid") or guest_id_of(step) or step.params.get("vmid") or step.path)


def config_path_of(step: Step) -> str | None:
    found = GUEST_PATH.match(step.path)
    return f"{found[0]}/config" if found else None
