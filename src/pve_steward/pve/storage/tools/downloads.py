"""Downloading ISOs, container templates and disk images."""

import re
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from pve_steward.errors import StewardError, invalid, not_found, shorten, some
from pve_steward.gate.plan import EndState, Plan, Step
from pve_steward.pve.inventory.arguments import LocalNode
from pve_steward.pve.inventory.reads import Inventory, Storage
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.storage.reads.storages import storages_holding, unreadable
from pve_steward.pve.storage.reads.volumes import read_volumes
from pve_steward.pve.storage.steps import listed_fact
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.wire.numbers import wholes
from pve_steward.wire.paths import api_path

ENDINGS = {
    "iso": re.compile(r".+\.(iso|img)", re.IGNORECASE),
    "vztmpl": re.compile(r".+\.tar\.(gz|xz|zst|bz2)"),
    "import": re.compile(r".+\.(qcow2|raw|vmdk|ova)"),
}
ALGORITHMS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}


class _Appliance(Struct):
    template: str
    package: str = ""
    os: str = ""
    section: str = ""


@tool("storage", "Download an image", risks=("safe", "destructive"))
async def download_image(
    cluster: Cluster,
    *,
    source: Annotated[str, about("URL, or an appliance such as debian-13", max_length=2048)],
    storage: Annotated[str, about("Default: the only one that fits")] | None = None,
    node: LocalNode | None = None,
    checksum: Annotated[str, about("Hex, such as SHA-256; for a URL")] | None = None,
    filename: Annotated[str, about("Default from the URL", max_length=255)] | None = None,
) -> Plan:
    """Fetch an ISO, container template or cloud image for create_guest. list_volumes shows those at hand."""
    inventory = await cluster.inventory()
    source = source.strip()
    params: dict[str, Any]
    if "://" in source:
        host, name, content = _file_at(source, filename)
        place = _storage_for(inventory, content, storage, node)
        path = place.path("download-url")
        origin = f" from {host}"
        params = {"url": source, "content": content, "filename": name, **_checksum(checksum)}
    elif checksum or filename:
        raise invalid("An appliance comes with its own checksum and file name.", "Leave them out, or give a URL.")
    else:
        content = "vztmpl"
        origin = ""
        place = _storage_for(inventory, content, storage, node)
        path = api_path("nodes", place.node, "aplinfo")
        name = _appliance(source, await cluster.api.rows(path, _Appliance))
        params = {"storage": place.storage, "template": name}
    volid = f"{place.storage}:{content}/{name}"
    listed = await read_volumes(cluster, [content], storage=place.storage, node=place.node)
    if listed.unseen:
        raise unreadable(cluster, place)
    exists = any(volume.volid == volid for volume in listed.found)
    if exists and not checksum:
        return Plan(f"{place.label} already has a file of that name.", facts={"volume": volid})
    summary = f"download {name}{origin} to {place.label}"
    step = Step(
        summary,
        "POST",
        path,
        params,
        end=EndState(expect=[listed_fact(f"{volid} exists", place, volid, {"content": content})]),
    )
    notes = []
    if exists:
        notes.append("The file exists, so Proxmox only compares it with the checksum.")
    if origin and not checksum:
        notes.append("Without `checksum`, nothing proves that the file is the one you mean.")
    if name.endswith(".img"):
        notes.append("Proxmox files .img under ISOs. For a cloud image, give a `filename` ending in .qcow2.")
    return Plan(summary, [step], notes, {"volume": volid})


def _file_at(url: str, filename: str | None) -> tuple[str, str, str]:
    """The host, the name as Proxmox will store it, and the kind of content that its ending makes it."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # It fails if a `/` in a password makes the login look like a host.
    except ValueError:
        parts = None
    if not parts or parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", url):
        cure = "Give the file's whole URL, without spaces. Write a / in its password as %2F."
        raise invalid("`source` is not an http or https address.", cure)
    name = re.sub(
        r"[^A-Za-z0-9_.-]", "_", re.split(r"[/\\]", filename.strip() if filename else unquote(parts.path))[-1]
    )
    content = next((kind for kind, ending in ENDINGS.items() if ending.fullmatch(name)), None)
    if content is None:
        raise invalid(
            f"Proxmox cannot tell what '{shorten(name, 80)}' is from its ending.",
            "Give a `filename` ending in .iso, .tar.zst, .tar.xz, .tar.gz, .qcow2, .raw, .vmdk or .ova.",
        )
    return parts.hostname, name, content


def _checksum(typed: str | None) -> dict[str, str]:
    """Takes `sha256:…` and a line of a SHA256SUMS file too. The length tells the algorithm."""
    if not typed:
        return {}
    found = re.search(r"(?<![\w.-])[0-9a-f]{32,128}(?![\w.-])", typed.lower())
    if not found or len(found[0]) not in ALGORITHMS:
        raise invalid("`checksum` is no MD5, SHA-1 or SHA-2 sum.", "Paste all of it: SHA-256 has 64 hex digits.")
    return {"checksum": found[0], "checksum-algorithm": ALGORITHMS[len(found[0])]}


def _storage_for(inventory: Inventory, content: str, name: str | None, node: str | None) -> Storage:
    fitting = storages_holding(inventory, content, name, node)
    if not fitting:
        next = "Add it to a storage's content in Proxmox, under Datacenter > Storage."
        raise StewardError("not_found", f"No storage that this token sees is set up to hold {content}.", next)
    if len(fitting) > 1:
        needed = "`node`" if len({each.storage for each in fitting}) == 1 else "`storage`, and `node` for a local one"
        raise StewardError("ambiguous", f"It could go to {some(each.label for each in fitting)}.", f"Give {needed}.")
    if fitting[0].node in inventory.down_nodes:
        raise node_offline(fitting[0].node)
    return fitting[0]


def _appliance(typed: str, index: list[_Appliance]) -> str:
    """By file name, by package, or by system for its plain template. Of several versions, the newest."""
    wanted = re.sub(r"\s+", "-", typed.lower())
    plain = [each for each in index if each.section == "system"]
    found = [each for each in index if wanted in (each.template.lower(), each.package.lower())]
    found = found or [each for each in plain if each.os == wanted or each.package.startswith(f"{wanted}-")]
    if not found:
        next = f"The index has {some(sorted({each.package for each in plain}), 30)}. `pveam update` refreshes it."
        raise not_found("appliance", typed, (each.package for each in index), next)
    builds = sorted({f"{each.package} {each.template.rpartition('_')[2].partition('.')[0]}" for each in found})
    if len(builds) > 1:
        choices = some(sorted(each.template for each in found), 12)
        raise StewardError("ambiguous", f"Several appliances match: {choices}.", "Give one of these names.")
    return max((each.template for each in found), key=lambda name: wholes(re.findall(r"\d+", name)))
