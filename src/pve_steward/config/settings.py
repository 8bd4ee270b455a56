"""What can be configured. `docs/configuration.md` explains each setting."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Access = Literal["read", "operate", "full"]
Risk = Literal["safe", "disruptive", "destructive"]
Approval = Literal["auto", "phrase", "operator"]
GuestType = Literal["vm", "container"]
PowerAction = Literal["start", "shutdown", "stop", "reboot", "reset", "pause", "resume", "hibernate"]
Action = Literal[
    PowerAction,
    "snapshot",
    "rollback",
    "backup",
    "restore",
    "create",
    "configure",
    "migrate",
    "delete",
    "command",
    "other",
]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]

ACCESS_ORDER: tuple[Access, ...] = ("read", "operate", "full")


class Section(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Allow(Section):
    """A key that is left out allows everything; an empty list allows nothing."""

    guests: list[str] | None = None
    nodes: list[str] | None = None
    storages: list[str] | None = None
    types: list[GuestType] | None = None
    actions: list[Action] | None = None


class Protect(Section):
    guests: list[str] = []


class Retention(Section):
    max_age_days: Positive | None = None
    keep_last: Count = 0
    keep_hourly: Count = 0
    keep_daily: Count = 0
    keep_weekly: Count = 0
    keep_monthly: Count = 0
    keep_yearly: Count = 0


class Ssh(Section):
    user: str = "root"
    key_file: str | None = None
    known_hosts: str = "~/.ssh/known_hosts"
    port: int = 22
    hosts: dict[str, str] = {}
    tunnel: bool = False


class CommandRule(Section):
    allow: list[list[str]]
    guests: list[str] = []
    nodes: list[str] = []


class Target(Section):
    kind: Literal["pve"] = "pve"
    url: list[str] = []
    token_id: str | None = None
    token_secret: str | None = None
    token_secret_env: str | None = None
    token_secret_file: str | None = None
    user: str | None = None
    password: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    fingerprint: list[str] = []
    ca_file: str | None = None
    verify_ssl: bool = True
    timeout: Annotated[float, Meta(gt=0)] = 20
    parallel: Annotated[int, Meta(ge=1, le=32)] = 4
    schema_file: str | None = None
    access: Access = "full"
    allow: Allow = field(default_factory=Allow)
    protect: Protect = field(default_factory=Protect)
    retention: dict[str, Retention] = {}
    purpose: dict[str, str] = {}
    ssh: Ssh | None = None
    commands: list[CommandRule] = []


class Grant(Section):
    """What one caller may do. It can only narrow what the server and the target allow."""

    access: Access = "read"
    targets: list[str] | None = None
    tools: list[str] | None = None
    allow: Allow = field(default_factory=Allow)
    protect: Protect = field(default_factory=Protect)
    approver: bool = False


class Client(Grant, kw_only=True):
    key: str | None = None
    key_env: str | None = None
    key_hash: str | None = None


class OAuth(Section):
    issuer: str
    audience: str | None = None
    jwks_url: str | None = None
    claim: str = "scope"
    scopes: list[str] | None = None
    """What clients are told to ask for. It has no say in what a token gets."""
    grants: dict[str, Grant] = {}
    """By a value of the claim. The first one that a token has counts."""


class Http(Section):
    url: str | None = None
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    cert_file: str | None = None
    key_file: str | None = None
    max_body_kib: Positive = 1024
    requests_per_minute: Positive = 120_000
    max_in_flight: Positive = 256


class Health(Section):
    ignore: list[str] = []
    thresholds: dict[str, float] = {}


class Settings(Section):
    access: Access = "read"
    confirm: Risk = "disruptive"
    approval: Approval = "auto"
    approval_page: bool = True
    tools: list[str] | None = None
    state_dir: str = ""
    cache_seconds: Annotated[float, Meta(ge=0, le=10)] = 2
    targets: dict[str, Target] = {}
    health: Health = field(default_factory=Health)
    http: Http = field(default_factory=Http)
    clients: dict[str, Client] = {}
    oauth: OAuth | None = None

    def secrets(self) -> list[str]:
        logins = [secret for target in self.targets.values() for secret in (target.token_secret, target.password)]
        return [secret for secret in (*logins, *(client.key for client in self.clients.values())) if secret]

    def grants(self) -> dict[str, Grant]:
        """By their place in the file."""
        by_claim = self.oauth.grants if self.oauth else {}
        return {
            **{f"clients.{name}": client for name, client in self.clients.items()},
            **{f"oauth.grants.{value}": grant for value, grant in by_claim.items()},
        }


def lowest_access(*levels: Access) -> Access:
    return min(levels, key=ACCESS_ORDER.index)
