"""Whether a caller may send a request. No I/O: it judges what `risk` and `reach` found."""

import fnmatch
from collections.abc import Sequence

from msgspec.structs import replace

from pve_steward.config.settings import Access, Action, CommandRule
from pve_steward.errors import StewardError, invalid, not_found, shorten, some
from pve_steward.gate.access import OWNER_ONLY, check_access
from pve_steward.gate.plan import Step
from pve_steward.pve.backups.decisions.options import edits_whom_or_when
from pve_steward.pve.backups.endpoints import EDIT_JOB
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.decisions.selectors import Selector
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.endpoint import Effect, endpoint_of
from pve_steward.pve.review.proposal import Hazard
from pve_steward.pve.review.reach import Reach
from pve_steward.pve.review.risk import refusal
from pve_steward.wire.paths import node_of


def out_of_scope(reason: str) -> StewardError:
    return StewardError("out_of_scope", f"Refused: {reason}.", f"`allow` and `protect` decide this. {OWNER_ONLY}", "no")


class Policy:
    """Judges the steps of one plan in their order, remembering the guests that they create."""

    def __init__(self, access: Access, commands: Sequence[CommandRule]) -> None:
        self._access = access
        self._commands = commands
        self.created: dict[int, Guest] = {}
        self.moves_protected_guest = False

    def judge(self, step: Step, effect: Effect, reach: Reach, scoped: ScopedInventory) -> None:
        if reason := refusal(step.method, step.path):
            raise StewardError("unsupported", f"Refused: {reason}.", "Use Proxmox's web interface for this.", "no")
        check_access(self._access, effect.risk, step.summary)
        self._check_places(effect, reach, scoped)
        for vmid in sorted(reach.guests):
            if vmid not in scoped.whole.by_id and vmid not in self.created:
                raise not_found("guest with the ID", vmid, [], "list_guests shows those that this token may see.")
        for source in reach.sources - self.created.keys():
            self._check_allowed(source, scoped)
            if source is not None and scoped.protects_id(source):
                raise _protected(source, scoped, "copied")
        for reached in (reach.guests - (reach.sources if reach.created else set())) | reach.others:
            self._check_guest(reached, step, effect, reach, scoped)
        if reach.created:
            if reach.created.vmid in scoped.whole.by_id and not step.free_id:
                raise StewardError("id_taken", f"ID {reach.created.vmid} is taken.", "Choose another, or leave it out.")
            self._note_created(reach.created, scoped)
        if effect.action == "command":
            self._check_command(step, scoped)

    def judge_hazard(self, hazard: Hazard, step: Step, reach: Reach, scoped: ScopedInventory) -> None:
        try:
            check_access(self._access, hazard.risk, step.summary)
            if hazard.action:
                _check_action(hazard.action, scoped)
            if hazard.reaches_host and scoped.scope.is_limited:
                raise out_of_scope("a guest that reaches its host could reach any guest or storage")
            for vmid in sorted(hazard.harms):
                if not scoped.allows_id(vmid):
                    raise out_of_scope("it would harm a guest that is not allowed")
                if scoped.protects_id(vmid):
                    raise _protected(vmid, scoped, "put at risk")
        except StewardError as error:
            # The request looks harmless, so the refusal must say what is behind it.
            reason = shorten(hazard.says, 600)
            raise StewardError(error.code, f"{error.message} {reason}", error.next, error.retry) from None

    def opens_to_commands(self, reach: Reach, scoped: ScopedInventory) -> bool:
        """A new tag, name, pool or node can bring a guest under a rule of `commands`."""
        rules = [Selector(rule.guests, scoped.whole.pools) for rule in self._commands] if reach.changes else []
        guests = [scoped.whole.by_id[vmid] for vmid in reach.guests | reach.others if vmid in scoped.whole.by_id]
        return any(
            rule.matches(replace(guest, **reach.changes)) and not rule.matches(guest)
            for rule in rules
            for guest in guests
        )

    def _check_places(self, effect: Effect, reach: Reach, scoped: ScopedInventory) -> None:
        scope = scoped.scope
        for action in (effect.action, *effect.also):
            _check_action(action, scoped)
        if reach.opaque and scope.is_limited:
            raise out_of_scope("this request could reach guests or storage in a way that cannot be attributed")
        known = [node.node for node in scoped.whole.nodes]
        for node in reach.nodes:
            # Proxmox would look any other name up in DNS, and `localhost` hides which node is meant.
            if node not in known:
                raise not_found("node", node, filter(scope.allows_node, known), "describe_cluster lists the nodes.")
            if not scope.allows_node(node):
                raise out_of_scope(f"node {node} is not allowed")
        for storage in reach.storages:
            if not scope.allows_storage(storage):
                raise out_of_scope(f"storage {storage} is not allowed")

    def _check_allowed(self, vmid: int | None, scoped: ScopedInventory) -> None:
        if vmid is None and (scoped.scope.hides_guests or scoped.scope.protects_guests):
            raise out_of_scope("it cannot be told which guest this belongs to")
        if not scoped.allows_id(vmid):
            raise out_of_scope("it reaches a guest that is not allowed")

    def _check_guest(self, vmid: int | None, step: Step, effect: Effect, reach: Reach, scoped: ScopedInventory) -> None:
        if vmid is not None and vmid in self.created:
            self._note_created(replace(self.created[vmid], **reach.changes), scoped)
            return
        self._check_allowed(vmid, scoped)
        if vmid is None:
            return
        guest = scoped.whole.by_id.get(vmid)
        after = replace(guest, **reach.changes) if guest else None
        if after and not scoped.allows(after):
            raise out_of_scope(f"the change would move {after.label} out of what is allowed")
        if not scoped.protects_id(vmid) or step.configured_retention:
            return
        if effect.risk == "safe" and effect.action in ("start", "resume", "snapshot", "backup"):
            return
        if effect.risk == "disruptive" and endpoint_of(step) is EDIT_JOB and edits_whom_or_when(step.params):
            return  # Whether the edit harms this guest depends on the present job, so its hazards decide.
        if after and _is_live_migration(step, effect, after):
            if not scoped.protects(after):
                raise out_of_scope(f"the migration would move {after.label} out of `protect`")
            self.moves_protected_guest = True
            return
        raise _protected(vmid, scoped, "changed in this way")

    def _note_created(self, guest: Guest, scoped: ScopedInventory) -> None:
        if not scoped.allows(guest):
            rules = some(
                term
                for allow in scoped.scope.allows
                for term in [*scoped.terms_to_show(allow.guests or []), *(allow.types or [])]
            )
            raise out_of_scope(f"the new guest {guest.label} would be outside what is allowed ({rules})")
        self.created[guest.vmid] = guest

    def _check_command(self, step: Step, scoped: ScopedInventory) -> None:
        guest = self.created.get(guest_id_of(step) or 0) or scoped.whole.by_id.get(guest_id_of(step) or 0)
        patterns = [
            allowed
            for rule in self._commands
            if (
                Selector(rule.guests, scoped.whole.pools).matches(guest)
                if guest
                else any(node.lower() in ("*", str(node_of(step.path)).lower()) for node in rule.nodes)
            )
            for allowed in rule.allow
        ]
        command = _command_of(step)
        if not any(command is None or _matches(allowed, command) for allowed in patterns):
            listed = some((" ".join(allowed) for allowed in patterns), 20) or "nothing"
            raise StewardError(
                "command_denied",
                f"Refused: `commands` does not allow this on {guest.label if guest else node_of(step.path)}.",
                f"Allowed there: {listed}. {OWNER_ONLY}",
                "no",
            )
        if step.method != "SSH" and not "".join(command or ()).isascii():
            raise invalid(
                "Proxmox cannot pass text outside ASCII to a VM's agent: the call times out, and the agent stalls.",
                "Write the command in ASCII.",
            )


def _check_action(action: Action, scoped: ScopedInventory) -> None:
    if not scoped.scope.allows_action(action):
        raise out_of_scope(f"the action '{action}' is not allowed")


def _is_live_migration(step: Step, effect: Effect, guest: Guest) -> bool:
    migrates_live = endpoint_of(step).migrates_live
    if migrates_live is None or not migrates_live(step.params):
        return False
    return guest.kind == "qemu" and guest.status == "running" and effect.risk == "disruptive"


def _protected(vmid: int, scoped: ScopedInventory, done: str) -> StewardError:
    guest = scoped.whole.by_id.get(vmid)
    if guest and scoped.protection(guest) is None:
        return StewardError(
            "protected",
            f"Refused: it cannot be told whether `protect` covers {guest.label}.",
            "A new guest has its name after ten seconds. A `pool:` selector needs that pool to exist, and Pool.Audit.",
        )
    return StewardError(
        "protected",
        f"Refused: {guest.label if guest else vmid} is under `protect`, so it cannot be {done}.",
        f"It may only be started, snapshotted, backed up and migrated live. {OWNER_ONLY}",
        "no",
    )


def _command_of(step: Step) -> list[str] | None:
    """What a request amounts to as a command line. None for fetching the output of one that was allowed."""
    if command_line := endpoint_of(step).command_line:
        return command_line(step.params)
    command = step.params.get("command")
    return [str(word) for word in command] if isinstance(command, list) else [str(command)]


def _matches(allowed: list[str], command: list[str]) -> bool:
    return len(allowed) == len(command) and all(map(_word_matches, allowed, command))


def _word_matches(allowed: str, word: str) -> bool:
    """A wildcard never stands for an option or a way out of a folder: `*` is not `--force`, `/var/log/*` not `..`."""
    if "*" not in allowed:
        return word == allowed
    if ".." in word.split("/") or (word.startswith("-") and not allowed.startswith("-")):
        return False
    return fnmatch.fnmatchcase(word, allowed.replace("[", "[[]").replace("?", "[?]"))
