"""What a product tells the connection about itself."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import httpx2

from pve_steward.wire.failures import ProxmoxError

Params = Mapping[str, Any]
Read = Callable[[str], Awaitable[bytes]]


class Work(NamedTuple):
    """What a privileged call occupies."""

    node: str | None
    """Whose worker it holds. None is the node that we talk to."""
    storage: str = ""
    """One that it touches, and so may hang on."""
    is_shared: bool = False


class Workload(Protocol):
    """Which calls hold a worker on one target, and which of ours are stuck there."""

    entry_node: str | None
    """The node that we talk to, once an answer has named it."""

    def work_of(self, method: str, path: str, params: Params) -> Work | None: ...

    def learn_from(self, path: str, body: bytes) -> None:
        """Is given the answer to every read."""

    def check(self, work: Work) -> None:
        """Raises where this work would only get stuck too."""

    def stuck(self) -> list[Work]: ...

    def note_stuck(self, work: Work, seconds: float) -> None:
        """Its storage gave no answer for so long, and none will reach us now."""

    def note_answered(self, work: Work) -> None: ...


class Dialect(NamedTuple):
    """How one product takes a login, words its errors, and shares out its work."""

    token_header: str
    """With {id} and {secret} in their places."""
    ticket_cookie: str
    api_viewer: str
    """The path of the script in which it publishes its API schema."""
    error_in: Callable[[httpx2.Response, str, str], ProxmoxError]
    """From a response other than 200, the path that was asked for, and who asked."""
    workload: Callable[[Path | None], Workload]
    """From the file in which processes tell each other what is stuck."""
    names_entry_node: str
    """The path of a read that needs no worker, and whose answer names the node that we talk to."""
    casts_doubt_on_quorum: Callable[[str, bytes], bool]
    """From the path of a read, and its answer."""
    has_quorum: Callable[[Read], Awaitable[bool]]
    """Asks one address, without holding a worker."""
