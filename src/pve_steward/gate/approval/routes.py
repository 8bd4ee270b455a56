"""Who must say yes to a plan."""

from typing import Literal

from pve_steward.config.settings import Risk, Settings
from pve_steward.errors import StewardError
from pve_steward.gate import showing
from pve_steward.gate.access import at_least
from pve_steward.gate.callers import Session
from pve_steward.gate.plan import Reviewed
from pve_steward.gate.records import PUT_TO_A_PERSON, PlanRecord, without_secrets

Route = Literal["none", "yes", "ask", "phrase", "operator"]
"""No approval needed; `--yes`; a prompt to the user; the phrase passed to apply_plan; the page or a terminal."""


def route_of(record: PlanRecord, session: Session, settings: Settings) -> Route:
    reviewed = record.reviewed
    mode = settings.approval
    # A person at the command line is asked before every change.
    asks_always = session.command_line and session.ask and mode != "operator"
    confirm = "safe" if asks_always else settings.confirm
    if record.state == "approved" or not needs_approval(reviewed, confirm):
        return "none"
    if mode == "operator":
        return "yes" if session.assume_yes and only_retention(reviewed) else "operator"
    # What a person was asked stays with a person, whichever way it is applied next.
    was_asked = record.state in PUT_TO_A_PERSON
    if session.assume_yes:
        return "operator" if was_asked else "yes"
    if session.ask and session.command_line:
        return "ask"
    if session.ask and mode == "auto":
        return "ask" if showing.fits_a_prompt(reviewed) else "operator"
    takes_a_phrase = mode == "phrase" or reviewed.risk != "destructive"
    return "phrase" if takes_a_phrase and not was_asked and showing.fits_a_phrase(reviewed) else "operator"


def check_can_wait(reviewed: Reviewed, session: Session, settings: Settings) -> None:
    """Secrets are kept only in memory, and a command-line call exits before the operator can approve."""
    needs_operator = settings.approval == "operator" and needs_approval(reviewed, settings.confirm)
    is_retention = session.assume_yes and only_retention(reviewed)
    if session.command_line and needs_operator and not is_retention and without_secrets(reviewed) != reviewed:
        raise StewardError(
            "unsupported",
            "This plan holds a secret or a guest's command. Those are kept in memory only, so the command line "
            "cannot keep it until the operator approves. Nothing was sent.",
            "Make the same call through a running `pve-steward serve`, from an assistant or over HTTP. "
            "Approve it with `pve-steward approve`, then call apply_plan on that server.",
            "no",
        )


def needs_approval(reviewed: Reviewed, confirm: Risk) -> bool:
    return at_least(reviewed.risk, confirm) or reviewed.moves_protected_guest


def only_retention(reviewed: Reviewed) -> bool:
    return all(step.configured_retention for step in reviewed.plan.steps)
