"""What the paths of Proxmox VE tell."""

import re

GUEST_PATH = re.compile(r"/nodes/(?P<node>[^/]+)/(?P<kind>qemu|lxc)/(?P<vmid>[0-9]{1,9})(?=/|$)")
LATE_DIGEST = "late"
"""As the `digest` of a guest that the plan itself creates."""


STORAGE_PATH = re.compile(r"/nodes/[^/]+/storage/(?P<storage>[^/]+)(?:/content/(?P<volume>.+))?")
