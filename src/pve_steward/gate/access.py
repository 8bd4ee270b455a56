"""How risks rank, and which access each needs."""

from pve_steward.config.settings import Access, Risk
from pve_steward.errors import StewardError

RISK_ORDER: tuple[Risk, ...] = ("safe", "disruptive", "destructive")


def highest(*risks: Risk) -> Risk:
    return max(risks, key=RISK_ORDER.index, default="safe")


def at_least(risk: Risk, floor: Risk) -> bool:
    return highest(risk, floor) == risk


OWNER_ONLY = "Only the server's owner can change that, in its configuration."


def access_needed(risk: Risk) -> Access:
    return "full" if risk == "destructive" else "operate"


def check_access(access: Access, risk: Risk, what: str) -> None:
    needed = access_needed(risk)
    if access not in (needed, "full"):
        raise StewardError(
            "access_denied",
            f"Refused: {what} is {risk}, and access is {access}.",
            f'The server\'s owner can set access = "{needed}" (or PVE_STEWARD_ACCESS={needed}).',
            "no",
        )
