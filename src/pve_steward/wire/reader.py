"""The client that tools are given. It can only read."""

import contextlib
from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from pve_steward.wire.connection import Connection
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.loose_types import in_shape

T = TypeVar("T")
Json = dict[str, Any]


class Envelope(msgspec.Struct, Generic[T]):
    data: T
    total: int | None = None
    changes: str | None = None


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    # Not strict: Proxmox sends numbers as strings and booleans as numbers.
    return msgspec.json.Decoder(Envelope[shape], strict=False)


def decode(body: bytes, shape: Any, path: str) -> Envelope[Any]:
    try:
        return _decode(body, shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise not_proxmox(f"{path}: {error}") from None


def _decode(body: bytes, shape: Any) -> Envelope[Any]:
    envelope: Envelope[Any]
    try:
        envelope = _decoder(shape).decode(body)
    except msgspec.ValidationError:
        # Several times slower, so only for the rare answer with an odd field.
        envelope = in_shape(msgspec.json.decode(body), Envelope[shape])
    return envelope


def recover_utf8(text: str) -> str:
    """Proxmox serialises raw bytes (logs, agent output, file names) as if they were Latin-1."""
    with contextlib.suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


class Reader:
    """Build paths with `api_path`. `shape` is a msgspec type; an answer that does not fit it is `bad_answer`."""

    def __init__(
        self, connection: Connection, cache_seconds: float = 0, assumed: Mapping[str, Json] | None = None
    ) -> None:
        self._assumed = assumed or {}
        self._connection = connection
        self._cache_seconds = cache_seconds
        self.principal = connection.principal
        self.origin: object = connection
        """The same for all readers of one target, so what is kept for that target can be filed under it."""

    def accepting_age(self, seconds: float) -> "Reader":
        return Reader(self._connection, seconds)

    def assuming(self, values: Mapping[str, Json]) -> "Reader":
        """One that lays these values over the objects at their paths. None removes a key."""
        return Reader(self._connection, self._cache_seconds, values)

    async def envelope(
        self, path: str, shape: Any, params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Envelope[Any]:
        # A node's clock is compared with ours, and a read with its own deadline asks whether it is alive.
        if self._cache_seconds and timeout is None and not path.endswith("/time"):
            body = await self._connection.read_recent(path, params or {}, self._cache_seconds)
        else:
            body = await self._connection.read(path, params or {}, timeout)
        if path in self._assumed and "snapshot" not in (params or {}):
            merged = decode(body, Json, path).data | self._assumed[path]
            body = msgspec.json.encode({"data": {key: value for key, value in merged.items() if value is not None}})
        return decode(body, shape, path)

    async def get(
        self, path: str, shape: type[T], params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> T:
        data: T = (await self.envelope(path, shape, params, timeout=timeout)).data
        return data

    async def rows(
        self, path: str, row: type[T], params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> list[T]:
        """A list. Null is not an empty one: it would pass for "there are none"."""
        return await self.get(path, list[row], params, timeout=timeout)  # type: ignore[valid-type]

    async def probe_agent(self, guest_path: str, command: str = "ping") -> Any:
        """`ping` and `fsfreeze-status` are the two POSTs that change nothing."""
        if command not in ("ping", "fsfreeze-status"):
            raise ValueError(f"{command} is not a read")
        path = f"{guest_path}/agent/{command}"
        return decode(await self._connection.write("POST", path, {}), Any, path).data

    async def api_viewer(self) -> bytes:
        """The script in which the node publishes its API schema."""
        return await self._connection.download(self._connection.dialect.api_viewer)
