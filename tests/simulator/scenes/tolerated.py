"""Where the simulator may differ from the recordings, and why. An entry that no exchange needs fails the test."""

import re
from typing import NamedTuple


class Tolerance(NamedTuple):
    exchanges: str
    places: str
    reason: str


TOLERATED = [
    Tolerance(r".*", r".*\.(blockstat|proxmox-support)", "QEMU's own counters and build flags, which no tool reads."),
    Tolerance(
        r"(create/cloud-image|power/start|power/reboot)/read-status-current",
        r"data\.(freemem|ballooninfo\.\w+)",
        "The guest had not loaded its balloon driver yet. A simulated one boots at once.",
    ),
    Tolerance(r"drill/get-fsinfo-mounted", r"data\.result\.row\.type", "The file system is the guest's own choice."),
    Tolerance(
        r"state/nodes/pve2/status", r"data\.boot-info\..*", "Simulated nodes boot by UEFI, and that one did not."
    ),
    Tolerance(
        r"(healthy|dead-node-(early|t33|t74))/ha-status",
        r"data\.lrm:pve1\.status",
        "A real node's manager stays active for minutes after its last guest has left.",
    ),
    Tolerance(
        r"ha/status-right-after-migration",
        r"data\.lrm:pve3\.status",
        "That node's manager was still active from an earlier guest.",
    ),
    Tolerance(
        r"maintenance/on/manager-status",
        r"data\.lrm_status\.pve3\.results\.row",
        "The simulator forgets a node's last result once the guest has left.",
    ),
    Tolerance(r"scheduled-backup/.*", r"data\.tokenid", "The scene starts the run with a token, not the scheduler."),
    Tolerance(r"rrddata/vm-week", r"data\.row\.\w+", "The VM was too young for a half hour's figures."),
    Tolerance(
        r"drill-ct/overwrite/config",
        r"data\.(rootfs|mp0)",
        "Only the volumes' numbers differ: Proxmox frees the old ones after it has made the new.",
    ),
]


def tolerance_for(name, place):
    matching = (each for each in TOLERATED if re.fullmatch(each.exchanges, name) and re.fullmatch(each.places, place))
    return next(matching, None)
