"""What a server and its worker process say to each other: a line of JSON each, through a pipe.

The first line holds the settings. So credentials and a plan's secrets touch neither the disk nor a command line.
"""

from msgspec import Struct, json

from pve_steward.errors import ErrorDict
from pve_steward.gate.callers import Caller
from pve_steward.gate.read_back import decode_read_back
from pve_steward.gate.records import PlanRecord


class _Request(Struct, tag=True):
    plan: PlanRecord
    caller: Caller
    client: str


class Run(_Request):
    approver: str
    has_waited: bool


class Hold(_Request):
    """The plan waits for its approval, and its secrets must outlive the server."""


class Reply(Struct, omit_defaults=True):
    error: ErrorDict | None = None


Request = Run | Hold
REQUESTS: json.Decoder[Request] = json.Decoder(Request, dec_hook=decode_read_back)


def as_line(message: Struct) -> bytes:
    return json.encode(message) + b"\n"
