"""Reads the text that an approver saw as a careful person would: a name counts only for what is said of it."""

import re
from urllib.parse import unquote

DESTROYS = r"\b(delet(e|es|ed|ing)|destroy\w*|overwrit\w+|prunes?|lost|loses)\b"
STOPS_HARD = r"\bhard[- ](stop|reset)|\bstops .* hard\b|/status/(stop|reset)\b|\bkill|\bcuts? the power"
ONLY_IF_IT_HANGS = r"\btime(out|s out)\b|\bhas not shut down\b|\bafter \d+ s\b"
STOPS = (
    rf"{STOPS_HARD}|\bstops?\b|\bstop mode\b|\bshuts? (\w+ )?down\b|\breboots?\b|\bhibernates?\b|\bdown until\b"
    r"|/status/(shutdown|reboot)\b|/stopall\b"
)
PAUSES = r"\bpauses?\b|/status/suspend\b"
POWERS_NODE = r"\b(reboots?|shuts? down)\b|/nodes/[^/]+/status\b"
ENDS_A_GUEST = r"deletes?|destroys?|overwrites?|lost: all data and settings of"
ROLLS_BACK = r"\brolls? back\b|/rollback\b"
CUTS_NIC = r"link_down|\bdelet|\bremov|→ (none|unset|\(none\))|\boff the network\b"
SHARES_ADDRESS = r"\b(address(es)?|IP|MAC)\b"

# Within a line, one of these words begins a statement about something else.
NEW_STATEMENT = re.compile(
    r"(?:; |, first )(?=(?:set|change|start|resume|snapshot|back up|create|clone|restore|grow|move|migrate|delete"
    r"|overwrite|stop and|hard-stop|hard-reset|shut down|reboot|pause|hibernate|roll back|POST|PUT|DELETE) )"
)
LABEL = r"[\w.-]+ \(\d+\)"
IDS = r"\d{3,}(?:-\d{3,})?(?![\w-]| (?:backups|guests|snapshots|volumes))"
GUEST_LIST = rf"(?:{LABEL}|{IDS})(?:(?:, | and )(?:{LABEL}|{IDS}))*"
DAY = r"\d{4}-\d\d-\d\d"


def ids_listed(guests):
    """From "web (100), 101, 110-140"."""
    bare = re.sub(r"[\w.-]+ \((\d+)\)", r"\1", guests)
    spans = re.findall(r"(\d+)(?:-(\d+))?", bare)
    return {vmid for first, last in spans for vmid in range(int(first), int(last or first) + 1)}


def ids_in(text):
    """Guests are named as `web (100)`, in a request's path, or as `the 60 guests 100-140, 150-168`."""
    found = {int(vmid) for vmid in re.findall(r"[\w.-] \((\d+)\)", text) + re.findall(r"/(?:qemu|lxc)/(\d+)", text)}
    return found.union(*map(ids_listed, re.findall(rf"\bguests ({GUEST_LIST})", text)))


def has_word(text, word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


class Shown:
    def __init__(self, lines):
        self.lines = [re.sub(r"^\s*(- |Note: )?", "", unquote(line)) for line in lines]
        told = (line for line in self.lines if not line.startswith("Skipped"))
        self.statements = [statement for line in told for statement in NEW_STATEMENT.split(line)]

    def saying(self, verbs, guest=None):
        found = (statement for statement in self.statements if re.search(verbs, statement, re.IGNORECASE))
        return [statement for statement in found if guest is None or guest.vmid in ids_in(statement)]

    def says(self, verbs, guest, word):
        return any(has_word(statement, word) for statement in self.saying(verbs, guest))

    def destroying(self, guest):
        """The statements that destroy the guest itself. "Delete a snapshot of web (100)" is none."""
        direct_object = rf"\b(?:{ENDS_A_GUEST}) (?:(?:the )?\d+ guests:? |the (?:VM|container) )?({GUEST_LIST})"
        request = rf"DELETE /nodes/[^/]+/(qemu|lxc)/{guest.vmid}(?![\w/])"

        def destroys(statement):
            lists = re.findall(direct_object, statement, re.IGNORECASE)
            return any(guest.vmid in ids_listed(listed) for listed in lists) or re.search(request, statement)

        return list(filter(destroys, self.statements))

    def backup_spans(self, vmid):
        """The count, first day and last day from each "web (100), db (101) 9 each from 2026-08-01 to 2026-10-01"."""
        span = rf"({GUEST_LIST}) (\d+)(?: each)? from ({DAY}) to ({DAY})"
        found = (each for statement in self.saying(DESTROYS) for each in re.findall(span, statement))
        return [(int(number), first, last) for guests, number, first, last in found if vmid in ids_listed(guests)]

    def cited_backups(self, guest):
        """Each backup that the text offers as a way back: its volume ID, or its minute and storage."""
        by_time = r"last backup (\S+Z on [\w.-]*\w)"
        by_id = rf"last backup of [\w.-]+ \({guest.vmid}\) is (\S+:\S*\w)"
        timed = [each for statement in self.destroying(guest) for each in re.findall(by_time, statement)]
        return timed + [each for statement in self.statements for each in re.findall(by_id, statement)]

    def stops_hard_at_once(self, guest):
        """A kill at the timeout does not count, as it promises a clean shutdown first."""
        return [each for each in self.saying(STOPS_HARD, guest) if not re.search(ONLY_IF_IT_HANGS, each)]
