"""What a server and its worker process say to each other: a line of JSON each, through a pipe.

The first line holds the settings. So credentials and a plan's secrets touch neither the disk nor a command line.
"""

from msgspec import Struct, json

from pve_steward.errors import ErrorDict
from pve_steward.gate.callers import Caller
from pve_steward.gate.read_back import decode_read_back
from pve_steward.gate.records import PlanRecord


class _Request(Struct, tag=True):
    caller: Caller
    client: str


class Run(_Request):
    plan: PlanRecord
    approver: str
    has_waited: bool
    is_unattended: bool


class Hold(_Request):
    """The plan waits for its approval, and its secrets must outlive the server."""

    plan: PlanRecord


class Show(_Request):
    """The plan waits for its approval, and its page must outlive the server."""

    plan_id: str
    in_browser: bool
    """Otherwise the reply has the page's address."""


class Reply(Struct, omit_defaults=True):
    error: ErrorDict | None = None
    link: str | None = None


Request = Run | Hold | Show
REQUESTS: json.Decoder[Request] = json.Decoder(Request, dec_hook=decode_read_back)


def as_line(message: Struct) -> bytes:
    return json.encode(message) + b"\n"
