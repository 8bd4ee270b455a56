"""Downloads of ISOs, templates and images. No address is ever contacted: `remote_files` stands for the internet."""

import hashlib
import re
from typing import Any
from urllib.parse import urlsplit

from ...call import Call
from ...endpoints import route
from ...errors import ApiError, bad_param, denied
from ...formats import STORAGE
from ...guests.copying import copying, download_line
from ...params import boolean, choice, required, string
from ...privileges import needs
from ...state.extras import RemoteFile
from ...state.guests import MIB
from ...state.storage import FILE_TYPES, Storage
from ...tasks import Steps, Task
from ...volume_names import SUFFIXES

_TEMPLATE_RIGHT = needs("/storage/{storage}", "Datastore.AllocateTemplate")
_SOURCE = {
    "url": string("Address of the file.", required=True, pattern=r"https?://.*"),
    "verify-certificates": boolean("Check the server's certificate; on by default."),
}
_APPLIANCES = {
    "alpine-3.22-default_20250617_amd64.tar.xz": "Alpine Linux 3.22",
    "debian-12-standard_12.12-1_amd64.tar.zst": "Debian 12",
    "debian-13-standard_13.1-2_amd64.tar.zst": "Debian 13",
    "rockylinux-9-default_20240912_amd64.tar.xz": "Rocky Linux 9",
    "ubuntu-22.04-standard_22.04-1_amd64.tar.zst": "Ubuntu 22.04",
    "ubuntu-24.04-standard_24.04-2_amd64.tar.zst": "Ubuntu 24.04",
}
_MIRROR = "http://images.example/system"


def _require_network(call: Call) -> None:
    rights = call.rights
    if not rights.has("/", "Sys.Audit", "Sys.Modify") and not rights.has(
        f"/nodes/{call.node.name}", "Sys.AccessNetwork"
    ):
        raise denied()


def _download(call: Call, storage: Storage, name: str, url: str, checksum: str | None, size: int | None = None) -> Task:
    node, path = call.node.name, storage.path_of(name)
    remote = call.sim.remote_files.get(url, RemoteFile(size) if size else RemoteFile())
    storage.activate(node)

    def work(task: Task) -> Steps:
        if name in storage.on(node) or not remote.status.startswith("200"):
            yield 1
        if existing := storage.on(node).get(name):
            if not checksum:
                raise ApiError(f"refusing to override existing file '{path}'")
            if existing.checksum not in (None, checksum.lower()):
                raise ApiError(f"checksum mismatch: got '{existing.checksum}' != expect '{checksum}', aborting")
            task.log.append("calculating checksum of existing file...OK, got correct file already, no need to download")
            return
        task.log.append(f"downloading {url} to {path}")
        if not remote.status.startswith("200"):
            task.log.append(f"ERROR {remote.status.replace(' ', ': ', 1)}.")
            raise ApiError("download failed: exit code 8")
        yield from copying(task, 1, remote.size, download_line)
        if remote.size > storage.total - storage.used(node):
            task.log.append(f"Cannot write to '{path}.tmp_dwnl' (No space left on device).")
            raise ApiError("download failed: exit code 3")
        if checksum:
            if remote.checksum not in (None, checksum.lower()):
                raise ApiError(f"checksum mismatch: got '{remote.checksum}' != expect '{checksum}'")
            task.log.append("calculating checksum...OK, checksum verified")
        known = remote.checksum or (checksum and checksum.lower())
        call.sim.add_volume(f"{storage.name}:{name}", remote.size, node=node, checksum=known)
        task.log.append(f"download of '{url}' to '{path}' finished")

    return call.task("download", name.partition("/")[2], work)


@route(
    "POST",
    "/nodes/{node}/storage/{storage}/download-url",
    "Download an ISO, a container template or a disk image from a URL.",
    _TEMPLATE_RIGHT,
    _SOURCE
    | {
        "content": choice("iso vztmpl import", "What the file is.", required=True),
        "filename": string("Name to store it under.", required=True, max_length=255),
        "checksum": string("Expected checksum."),
        "checksum-algorithm": choice("md5 sha1 sha224 sha256 sha384 sha512", "Kind of checksum."),
        "compression": string("Unpack an ISO from this format."),
    },
    returns="task",
)
def download_url(call: Call) -> Task:
    _require_network(call)
    for key, partner in (("checksum", "checksum-algorithm"), ("checksum-algorithm", "checksum")):
        if call.get(key) and not call.get(partner):
            raise bad_param(partner, f"missing property - '{key}' requires this property")
    storage, content = call.sim.storage(call["storage"]), call["content"]
    storage.check_enabled(call.node.name)
    if storage.type not in FILE_TYPES:
        raise ApiError(f"can't upload to storage type '{storage.type}', not a file based storage!")
    if content not in storage.content:
        raise ApiError(f"storage '{storage.name}' is not configured for content-type '{content}'")
    filename = re.sub(r"[^a-zA-Z0-9_.-]", "_", re.split(r"[/\\]", call["filename"])[-1])
    if not re.fullmatch(f".+{SUFFIXES[content]}", filename):
        raise bad_param(
            "filename", "invalid filename or wrong extension" if content == "import" else "wrong file extension"
        )
    return _download(call, storage, f"{content}/{filename}", call["url"], call.get("checksum"))


@route("GET", "/nodes/{node}/query-url-metadata", "Ask a web server about a file.", "all", _SOURCE, returns="object")
def url_metadata(call: Call) -> dict[str, Any]:
    _require_network(call)
    remote = call.sim.remote_files.get(call["url"], RemoteFile())
    if not remote.status.startswith("200"):
        raise ApiError(f"invalid server response: '{remote.status}'")
    filename = urlsplit(call["url"]).path.rpartition("/")[2]
    return {"filename": filename, "size": remote.size, "mimetype": "application/octet-stream"}


def _appliance(template: str) -> dict[str, str]:
    package, version, _ = template.split("_")
    return {
        "template": template,
        "package": package,
        "version": version,
        "os": package.rpartition("-")[0],
        "type": "lxc",
        "section": "system",
        "architecture": "amd64",
        "headline": _APPLIANCES[template],
        "description": f"A small {_APPLIANCES[template]} system.",
        "location": f"{_MIRROR}/{template}",
        "sha512sum": hashlib.sha512(template.encode()).hexdigest(),
    }


@route("GET", "/nodes/{node}/aplinfo", "List the container templates that can be downloaded.", "all", returns="array")
def appliances(call: Call) -> list[dict[str, str]]:
    return [_appliance(template) for template in _APPLIANCES]


@route(
    "POST",
    "/nodes/{node}/aplinfo",
    "Download a container template from the appliance index.",
    _TEMPLATE_RIGHT,
    {"storage": required(STORAGE), "template": string("Its file name.", required=True, max_length=255)},
    returns="task",
)
def download_appliance(call: Call) -> Task:
    if call["template"] not in _APPLIANCES:
        raise bad_param("template", "no such template")
    appliance, storage = _appliance(call["template"]), call.sim.storage(call["storage"])
    storage.check_enabled(call.node.name)
    if "vztmpl" not in storage.content:
        raise ApiError(f"storage '{storage.name}' does not support templates")
    name = f"vztmpl/{call['template']}"
    return _download(call, storage, name, appliance["location"], appliance["sha512sum"], 120 * MIB)
