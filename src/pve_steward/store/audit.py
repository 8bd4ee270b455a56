"""The audit trail. Each entry's hash covers the one before it, so an edit, a removal or a swap breaks the chain."""

import hashlib
import time
from typing import Any

import msgspec

from pve_steward.errors import StewardError
from pve_steward.store.database import Store
from pve_steward.wire.secrets import redact_text, scrub


def _link(previous: str, number: int, entry: str) -> str:
    return hashlib.sha256(f"{previous}\n{number}\n{entry}".encode()).hexdigest()


class AuditTrail:
    def __init__(self, store: Store, secrets: list[str]) -> None:
        self._store = store
        self._secrets = [msgspec.json.encode(secret).decode()[1:-1] for secret in secrets]  # As JSON spells them.

    def record(self, event: str, caller: str, **details: Any) -> None:
        given = {name: value for name, value in details.items() if value not in (None, "", {}, [])}
        if "detail" in given:
            given["detail"] = redact_text(given["detail"])  # A refusal may quote the caller's arguments.
        entry = {"time": round(time.time(), 3), "event": event, "caller": caller, **given}
        text = scrub(msgspec.json.encode(entry).decode(), self._secrets)
        with self._store.transaction() as db:
            last, previous = db.execute("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1").fetchone() or (
                0,
                "",
            )
            db.execute("INSERT INTO audit VALUES (?, ?, ?)", (last + 1, text, _link(previous, last + 1, text)))

    def latest(self, limit: int, containing: str = "") -> list[dict[str, Any]]:
        """Oldest first."""
        sql = "SELECT number, entry FROM audit WHERE instr(entry, ?) ORDER BY number DESC LIMIT ?"
        rows = reversed(list(self._store.query(sql, containing, limit)))
        return [{"number": row["number"], **msgspec.json.decode(row["entry"])} for row in rows]

    def verify(self, earlier_head: str = "") -> tuple[int, str]:
        """The number of entries and the head. Only a head noted earlier, elsewhere, shows a cut or rewritten end."""
        lost_heads = self._store.lost_heads()
        newest_plan = self._store.one("SELECT id FROM plans ORDER BY rowid DESC LIMIT 1")
        total, head, head_found, plan_found = 0, "", not earlier_head, newest_plan is None
        for row in self._store.query("SELECT * FROM audit ORDER BY number"):
            total += 1
            if row["number"] != total or row["hash"] != _link(head, total, row["entry"]):
                raise _broken(f"Entry {total} of the audit trail was edited, removed or moved.")
            head = row["hash"]
            head_found |= head == earlier_head
            plan_found |= newest_plan is not None and newest_plan["id"] in row["entry"]
            lost_heads.discard(head)
        if not head_found:
            raise _broken("The earlier head is not in the audit trail: its end was cut off or rewritten.")
        if not plan_found:
            raise _broken("The store's newest plan is not in the audit trail: its end was cut off.")
        if lost_heads:
            raise StewardError(
                "audit_broken",
                "The audit trail lacks entries that a server wrote before its store was removed or replaced.",
                f"Put that store back. To accept the loss, delete {self._store.lost_heads_path}.",
            )
        return total, head


def _broken(message: str) -> StewardError:
    return StewardError("audit_broken", message, "Keep the file as evidence, and compare it with a backup.", "no")
