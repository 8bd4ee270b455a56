"""Logs on standard error, one line for each event, without secrets."""

import json
import logging
from datetime import UTC, datetime

from pve_steward.toolkit.toolbox import Toolbox
from pve_steward.units import one_line
from pve_steward.wire.secrets import redact_text, scrub

log = logging.getLogger(__name__)


class Formatter(logging.Formatter):
    """Takes an event's figures from `extra={"fields": ...}`."""

    def __init__(self, secrets: list[str], as_json: bool) -> None:
        super().__init__()
        self._secrets = secrets
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level, message = record.levelname.lower(), self._masked(record.getMessage())
        fields = {
            # A caller's name, such as key:ann, only looks like a secret.
            name: self._masked(value) if isinstance(value, str) and name != "caller" else value
            for name, value in getattr(record, "fields", {}).items()
        }
        trace = self._masked(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            event = {"time": time, "level": level, "message": message, **fields}
            return json.dumps(event | {"exception": trace} if trace else event)
        line = " ".join([time, level, message, *(f"{name}={json.dumps(value)}" for name, value in fields.items())])
        return "\n  ".join(map(one_line, [line, *trace.splitlines()]))

    def _masked(self, text: str) -> str:
        return redact_text(scrub(text, self._secrets))


def start_logging(toolbox: Toolbox, level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(toolbox.settings.secrets(), as_json))
    # Below warnings, libraries log whole URLs and session IDs.
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]))
    logging.getLogger("pve_steward").setLevel(level.upper())
    toolbox.observers.append(_log_call)


def _log_call(tool: str, outcome: str, seconds: float) -> None:
    log.info("call", extra={"fields": {"tool": tool, "outcome": outcome, "ms": round(seconds * 1000, 1)}})
