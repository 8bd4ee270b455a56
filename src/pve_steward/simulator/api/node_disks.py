"""A node's physical disks, and the ZFS and thin pools behind its storages."""

import zlib
from typing import Any

from ..call import Call
from ..endpoints import route
from ..errors import ApiError, denied
from ..params import boolean, choice, string
from ..privileges import needs
from ..state.nodes import GIB, PhysicalDisk
from ..state.storage import Storage

_AUDIT = needs("/", "Sys.Audit")


def _storages(call: Call, type: str) -> list[Storage]:
    return [each for each in call.sim.storages.values() if each.type == type and each.available_on(call.node.name)]


def _zfs_pools(call: Call) -> dict[str, Storage]:
    if not call.node.has_zfs_tools:
        raise ApiError("zfsutils-linux not installed")
    return {each.definition()["pool"].partition("/")[0]: each for each in _storages(call, "zfspool")}


@route(
    "GET",
    "/nodes/{node}/disks/list",
    "List a node's physical disks with their health and wear.",
    "all",
    {
        "include-partitions": boolean("List partitions too."),
        "skipsmart": boolean("Leave out health and wear."),
        "type": choice("unused journal_disks", "Only disks of this kind."),
    },
    returns="array",
)
def disks(call: Call) -> list[dict[str, Any]]:
    if not call.rights.has("/", "Sys.Audit") and not call.rights.has(f"/nodes/{call.node.name}", "Sys.Audit"):
        raise denied()
    smart = not call.get("skipsmart")

    def row(disk: PhysicalDisk) -> dict[str, Any]:
        serial = f"{zlib.crc32(f'{call.node.name}{disk.devpath}'.encode()):08X}"
        return {
            "devpath": disk.devpath,
            "type": disk.type,
            "model": disk.model.replace(" ", "_"),
            "vendor": "unknown",
            "serial": serial,
            "wwn": f"0x50000000{serial.lower()}",
            "size": disk.size,
            "gpt": int(bool(disk.used)),
            "rpm": 7200 if disk.type == "hdd" else 0,
            "osdid": -1,
            "osdid-list": None,
            "health": disk.health if smart else "UNKNOWN",
            "wearout": disk.life_left if smart and disk.type != "hdd" else "N/A",
        } | ({"used": disk.used} if disk.used else {})

    if call.get("type") == "unused":
        return [row(disk) for disk in call.node.disks if not disk.used]
    return [row(disk) for disk in call.node.disks]


@route(
    "GET",
    "/nodes/{node}/disks/smart",
    "Show a disk's SMART health and attributes.",
    _AUDIT,
    {
        "disk": string("Device, such as /dev/sda.", required=True, pattern=r"/dev/[a-zA-Z0-9/]+"),
        "healthonly": boolean("Only the verdict."),
    },
    returns="object",
)
def smart(call: Call) -> dict[str, Any]:
    disk = next((each for each in call.node.disks if each.devpath == call["disk"]), None)
    if not disk:
        raise ApiError(f"{call['disk']}: No such file or directory")
    if call.get("healthonly"):
        return {"health": disk.health}
    if disk.type == "nvme":
        lines = {
            "Critical Warning": "0x00" if disk.health == "PASSED" else "0x04",
            "Temperature": "41 Celsius",
            "Available Spare": "100%",
            "Percentage Used": f"{100 - disk.life_left}%",
            "Media and Data Integrity Errors": disk.bad_sectors,
        }
        text = "".join(f"{name + ':':<36}{value}\n" for name, value in lines.items())
        return {"health": disk.health, "type": "text", "wearout": disk.life_left, "text": text}
    figures = [(5, "Reallocated_Sector_Ct", 100, disk.bad_sectors), (9, "Power_On_Hours", 80, 17520)]
    if disk.type == "ssd":
        figures.append((177, "Wear_Leveling_Count", disk.life_left, 30 * (100 - disk.life_left)))
    usual = {"flags": "PO--CK", "fail": "-", "threshold": 0}
    attributes = [
        usual | {"id": f"{id:3}", "name": name, "value": value, "normalized": value, "worst": value, "raw": str(raw)}
        for id, name, value, raw in figures
    ]
    return {"health": disk.health, "type": "ata", "attributes": attributes}


@route("GET", "/nodes/{node}/disks/zfs", "List a node's ZFS pools.", _AUDIT, returns="array")
def zfs_pools(call: Call) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "health": call.node.zfs_health.get(name, "ONLINE"),
            "size": storage.total,
            "alloc": (used := storage.used(call.node.name)),
            "free": storage.total - used,
            "frag": 7,
            "dedup": 1,
        }
        for name, storage in _zfs_pools(call).items()
    ]


@route("GET", "/nodes/{node}/disks/zfs/{name}", "Show a ZFS pool's state and devices.", _AUDIT, returns="object")
def zfs_pool(call: Call) -> dict[str, Any]:
    name = call["name"]
    if name not in _zfs_pools(call):
        raise ApiError(f"command '/sbin/zpool status -P {name}' failed: exit code 1")
    state = call.node.zfs_health.get(name, "ONLINE")
    counters = {"read": 0, "write": 0, "cksum": 0, "msg": ""}

    def device(disk: PhysicalDisk) -> dict[str, Any]:
        own_state = "ONLINE" if disk.health == "PASSED" else "FAULTED"
        return counters | {"name": disk.devpath, "state": own_state, "cksum": disk.checksum_errors, "leaf": 1}

    members = [device(disk) for disk in call.node.disks if disk.used == "ZFS" and disk.spare != "AVAIL"]
    spares = [
        {"name": disk.devpath, "state": disk.spare, "msg": "", "leaf": 1} for disk in call.node.disks if disk.spare
    ]
    sections = [counters | {"name": name, "state": state, "leaf": 0, "children": members}]
    if spares:
        sections.append({"name": "spares", "msg": "", "leaf": 0, "children": spares})
    return {"name": name, "state": state, "errors": call.node.zfs_errors, "leaf": 0, "children": sections}


@route("GET", "/nodes/{node}/disks/lvmthin", "List a node's thin LVM pools.", _AUDIT, returns="array")
def thin_pools(call: Call) -> list[dict[str, Any]]:
    return [
        {
            "lv": storage.definition()["thinpool"],
            "vg": storage.definition()["vgname"],
            "lv_type": "t",
            "lv_size": storage.total,
            "used": storage.used(call.node.name),
            "metadata_size": 4 * GIB,
            "metadata_used": int(4 * GIB * call.node.thin_metadata_used),
        }
        for storage in _storages(call, "lvmthin")
    ]
