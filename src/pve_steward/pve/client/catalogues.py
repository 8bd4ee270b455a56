"""Finds a cluster's catalogue: in memory, on disk, or at its node. Each is kept by version, so an upgrade shows."""

import asyncio
import contextlib
import hashlib
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec

from pve_steward import __version__
from pve_steward.config.loading import state_path
from pve_steward.errors import StewardError
from pve_steward.pve.inventory.view import Cluster
from pve_steward.wire.catalogue import Catalogue, Operation, parse_schema
from pve_steward.wire.reader import Json

KEEP_SECONDS = 86400  # The package that holds the schema can be upgraded on its own.
CURE = "Copy /usr/share/pve-docs/api-viewer/apidoc.js from a node, and name it in the target's `schema_file` setting."


@dataclass
class _Kept:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    version: str = ""
    catalogue: Catalogue | None = None


_KEPT: WeakKeyDictionary[object, _Kept] = WeakKeyDictionary()


async def read_catalogue(cluster: Cluster) -> Catalogue | None:
    """None, and a warning that names the cure, where there is no schema to be had."""
    try:
        return await _read(cluster)
    except (StewardError, OSError, ValueError) as error:
        cluster.warnings.add(
            f"No API schema, so endpoints are neither listed nor checked: {str(error).rstrip('.')}. {CURE}"
        )
        return None


async def _read(cluster: Cluster) -> Catalogue:
    file = Path(cluster.target.schema_file).expanduser() if cluster.target.schema_file else None
    version = str(file.stat().st_mtime if file else sorted((await cluster.api.get("/version", Json)).items()))
    kept = _KEPT.setdefault(cluster.api.origin, _Kept())
    async with kept.lock:
        if kept.catalogue is None or kept.version != version:
            operations = parse_schema(file.read_bytes()) if file else await _cached_or_fetched(cluster, version)
            kept.version, kept.catalogue = version, Catalogue(operations)
        return kept.catalogue


async def _cached_or_fetched(cluster: Cluster, version: str) -> list[Operation]:
    name = hashlib.sha256(f"{__version__} {min(cluster.target.url)} {version}".encode()).hexdigest()[:16]
    path = state_path(cluster.settings) / "schemas" / f"{name}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        if time.time() - path.stat().st_mtime < KEEP_SECONDS:
            return msgspec.json.decode(path.read_bytes(), type=list[Operation])
    operations = parse_schema(await cluster.api.api_viewer())
    with contextlib.suppress(OSError):
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as written:
            written.write(msgspec.json.encode(operations))
        Path(written.name).replace(path)
    return operations
