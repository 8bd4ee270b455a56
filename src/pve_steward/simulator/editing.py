"""What endpoints that edit a set of settings have in common."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .call import Call
from .errors import ApiError, bad_param
from .params import Param, Params, split_list


def each(names: str, param: Param) -> dict[str, Param]:
    return dict.fromkeys(names.split(), param)


def digest_of(state: object) -> str:
    return hashlib.sha1(repr(state).encode()).hexdigest()


def check_digest(call: Call, state: object) -> None:
    if call.get("digest") and call["digest"] != digest_of(state):
        raise ApiError("detected modified configuration - file changed by other user? Try again.")


def given(call: Call, declared: Params) -> dict[str, Any]:
    return {key: value for key, value in call.params.items() if key in declared}


def edited(call: Call, settings: dict[str, Any], declared: Params) -> dict[str, Any]:
    """The settings, less those named in `delete`, with the declared ones that the call gives."""
    deleted = split_list(call.get("delete"))
    for key in deleted:
        if key not in declared:
            raise bad_param("delete", f"unknown option '{key}'")
    return {key: value for key, value in settings.items() if key not in deleted} | given(call, declared)


def present(**fields: Any) -> dict[str, Any]:
    """Proxmox leaves out what is empty."""
    return {key: value for key, value in fields.items() if value}


@contextmanager
def locked(call: Call, file: str, failure: str) -> Iterator[None]:
    """A write under a cluster lock. Any refusal inside turns into a 500 that starts with `failure`."""
    call.sim.check_quorum(f"file-{file}", f"{failure}: ")
    try:
        yield
    except ApiError as error:
        status = "" if error.status == 500 else f"{error.status} "
        details = "".join(f"\n{name}: {text}" for name, text in (error.errors or {}).items())
        raise ApiError(f"{failure}: {status}{error.message}{details}") from None
