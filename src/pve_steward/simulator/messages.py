"""A request, its answer, and the record that the simulator keeps of them."""

import gzip
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Request:
    method: str
    target: str  # path and query, as sent
    headers: Mapping[str, str]  # by lower-case name
    body: bytes = b""


@dataclass
class Response:
    status: int
    reason: str
    body: bytes = b""
    content_type: str | None = None
    always_gzip: bool = False
    _packed: dict[str, bytes] = field(default_factory=dict)

    def encode(self, request: Request) -> tuple[list[tuple[str, str]], bytes]:
        """The headers and the body, compressed if the client asked."""
        headers = [("Server", "pve-api-daemon/3.0"), ("Cache-Control", "max-age=0")]
        if self.content_type:
            headers.append(("Content-Type", self.content_type))
        body = self.body
        coding = next((c for c in ("gzip", "deflate") if c in request.headers.get("accept-encoding", "")), None)
        if self.always_gzip:
            coding = "gzip"
        elif len(body) <= 1024:
            coding = None
        if coding:
            if coding not in self._packed:
                self._packed[coding] = gzip.compress(body, 1) if coding == "gzip" else zlib.compress(body, 1)
            body = self._packed[coding]
            headers.append(("Content-Encoding", coding))
        return [*headers, ("Content-Length", str(len(body)))], body


@dataclass
class Received:
    """One request, as the cluster saw it."""

    method: str
    path: str
    time: float
    params: dict[str, Any] = field(default_factory=dict)  # as sent, without those in the path
    user: str | None = None
    status: int | None = None  # None if it was never answered
    acted: bool = False  # its handler ran to the end, whatever became of the answer
    template: str | None = None  # the path of its route
    upid: str | None = None
