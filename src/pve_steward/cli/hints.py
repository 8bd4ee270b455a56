"""Results name the next call as an assistant makes it. A person gets a command that runs as printed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pve_steward.cli.shell import command_line
from pve_steward.cli.startup import program_name
from pve_steward.toolkit.schemas import input_schema
from pve_steward.toolkit.toolbox import Json, Toolbox

# A `next` is our own sentence. Warnings, steps and messages also quote the cluster, so only these words count there.
OUR_WORDS = (
    r'get_job\("[jp]?\d+"\) (lists them|shows each step)',
    r"unproven; prune_backups removes it",
    r"(are shown; see list_storage|ran then; see list_jobs)\.",
    r"delete_volumes removes chosen ones",
    r"(has failed|error state); (check_health\(guest\) says why|list_jobs shows its task)",
    r"with a retry, or remove it with delete_guests",
    r'get_guest with include=\["addresses"\] asks again',
    r"configure_guest can add a login",
    r"backups; list_backups shows all",
    r'delete, them: describe_cluster\(grant="Datastore\.Allocate /storage/\*"\)',
    r"disks? with configure_disk first",
    r'Eject it: configure_guest with iso="none"',
    r"check_health\(guest=…\) tells more",
    r"a dry run of migrate_guests says why",
    r"nor quorum; power_node does",
    r"list_guests shows (the present state of each|those that this token and scope may see)",
    r"(Or use|Use) create_backup\.",
    r'each disk: configure_disk with format="qcow2"',
    r"Btrfs with configure_disk",
    r"from that time with restore_backup",
    r"download_image fetches images",
    r"in use: list_volumes\(unused=true\) reads",
    r"left out; analyze_backups\(storage\) gives their totals",
)
MIXED_PARTS = ("warnings", "steps", "message", "unchecked", "not_visible")
VALUE = r'"[^"]*"|\[[^\]]*\]'
QUOTATION = r"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|\(Not enabled for you: [^)]*\)"""
HINT = re.compile(
    rf"{QUOTATION}|(?<![\w:/.-])(?P<tool>[a-z]+(?:_[a-z]+)+)(?![\w/-])"
    rf"(?:\((?P<arguments>(?:{VALUE}|[^()\"\[])*)\)| with (?P<argument>\w+=(?:{VALUE})))?"
)
ARGUMENT = re.compile(rf"(?:(\w+)=)?({VALUE}|[^,\s]+)")
# No quoting keeps these harmless in every shell, and a backtick would end the command as we print it.
UNQUOTABLE = re.compile(r'[`$%"]')


@dataclass(frozen=True)
class Hints:
    toolbox: Toolbox
    known: Mapping[str, Any]
    """The arguments of the call, which fill what a hint leaves open."""

    def in_result(self, result: Json) -> Json:
        """A copy. Rows, configs, logs and a script's value are the cluster's, and stay as they are."""
        own: Json = {name: result[name] for name in ("target", "job_id", "plan_id") if name in result}
        hints = replace(self, known={**self.known, **own})
        return {name: hints._in_part(name, part) for name, part in result.items()}

    def _in_part(self, name: str, part: Any) -> Any:
        if name == "next":
            return HINT.sub(self._command, part)
        if name in MIXED_PARTS:
            return list(map(self._in_our_words, part)) if isinstance(part, list) else self._in_our_words(part)
        if name in ("error", "plan"):
            return self.in_result(part)
        if name == "clusters":
            return {
                target: replace(self, known={**self.known, "target": target}).in_result(answer)
                for target, answer in part.items()
            }
        if name == "findings":
            rows = [list(map(self._in_part, part["columns"], row)) for row in part["rows"]]
            return part | {"rows": rows}
        return part

    def _in_our_words(self, text: str) -> str:
        return re.sub("|".join(OUR_WORDS), lambda words: HINT.sub(self._command, words[0]), text)

    def _command(self, hint: re.Match[str]) -> str:
        tool = self.toolbox.catalogue.get(hint["tool"] or "")
        if tool is None:
            return hint[0]
        schema = input_schema(tool, tuple(self.toolbox.settings.targets))
        required = schema.get("required", [])
        given = _arguments_in(hint["arguments"] or hint["argument"] or "", list(schema["properties"]))
        # Advice such as "remove it with delete_guests" is for the reader to weigh and complete.
        is_only_advice = tool.is_change and "action" not in given and tool.name != "apply_plan"
        is_only_advice |= hint.string[: hint.start()].endswith("argument of ")
        if not is_only_advice:
            for name in [*required, *given]:
                given[name] = given.get(name) or self._known(name)
        if "target" in schema["properties"] and (tool.is_change or "target" in self.known):
            given["target"] = self._known("target")
        words = [word for name, values in given.items() for value in values for word in _option(name, value)]
        if any(map(UNQUOTABLE.search, words)):
            words = ["--help"]
        elif is_only_advice or not all(given.values()):
            words.append("--help")
        return f"`{program_name()} call {command_line([tool.name, *words])}`"

    def _known(self, name: str) -> list[str]:
        value = self.known.get(name)
        if name == "guest" and value is None:
            # A selector is no guest, but a single ID or name is.
            value = self.known.get("guests")
            value = value if re.fullmatch(r"(?!all$|\d+-\d+$)\w[\w.-]*", str(value)) else None
        return [value] if isinstance(value, str) and value else []


def _arguments_in(text: str, names: list[str]) -> dict[str, list[str]]:
    """The values of each argument. One that is only named, as in `check_health(guest)`, has none."""
    given: dict[str, list[str]] = {}
    for position, (name, value) in enumerate(ARGUMENT.findall(text)):
        is_literal = value.startswith(('"', "["))
        name_of_value = name or (value if value in names else names[min(position, len(names) - 1)])
        if is_literal:
            given[name_of_value] = re.findall(r'"([^"]*)"', value)
        else:
            given[name_of_value] = [value] if name and value != "…" else []
    return given


def _option(name: str, value: str) -> list[str]:
    return [f"--{name.replace('_', '-')}", value]
