"""What the tests that replay recordings of the real server have in common."""

import json
import re
from functools import cache
from urllib.parse import quote, unquote

from tests.shared import shared_lines

# Where in Perl something failed, and at which character.
PERL_DETAIL = re.compile(r"(, at character offset.*| at /usr/share/perl5.*)")
GENERATED = re.compile(r"BC:24:11(:\w\w){3}|[0-9a-f]{8}-[0-9a-f-]{27}|ctime=\d+|^[0-9a-f]{40}$")


@cache
def running_exchanges():
    """Both recordings of the running cluster, by name and in their order."""
    files = ("pve/wire-running.jsonl", "pve/wire-operations.jsonl")
    return {each["name"]: each for file in files for each in shared_lines(file)}


def recorded_data(name):
    return document(running_exchanges()[name]["response"]["body"])["data"]


def document(body):
    return json.loads(body) if body and body.startswith("{") else {}


def learn(ours, recorded, own):
    """Later requests quote task IDs, digests and tickets from earlier answers."""
    if isinstance(recorded, str) and recorded.startswith("UPID:") and isinstance(own, str):
        ours[recorded] = own
    elif isinstance(recorded, dict) and isinstance(own, dict):
        ours |= {
            recorded[key]: own[key]
            for key in ("digest", "ticket", "CSRFPreventionToken")
            if key in recorded and key in own
        }


def translated(text, ours):
    for recorded, own in ours.items():
        text = text.replace(recorded, own).replace(quote(recorded, safe=""), quote(own, safe=""))
    return text


def read_config(text):
    """One section of a guest's configuration file."""
    lines = text.strip().splitlines()
    config = dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))
    config = {key: int(value) if key == "cores" else value for key, value in config.items()}
    return config | ({"description": unquote(lines[0][1:])} if lines[0].startswith("#") else {})
