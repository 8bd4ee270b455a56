"""High availability: the placement rules, whichever kind the cluster has, and the managers' state."""

from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.wire.numbers import Timestamp, Whole, whole, wholes
from pve_steward.wire.properties import split_list
from pve_steward.wire.reader import Reader


class HaRule(Struct):
    """A rule of version 9, or a group of version 8 as the node-affinity rule that it amounts to."""

    name: str
    kind: str
    """`node-affinity`, `together`, `apart` or `group`."""
    guests: list[int]
    nodes: dict[str, int]
    """With their priorities; a higher one is preferred."""
    strict: bool = False
    nofailback: bool = False
    disabled: bool = False


class HaStatus(Struct):
    """A row of the status list: `quorum`, `master`, `lrm`, `fencing` or `service`."""

    type: str = ""
    node: str | None = None
    status: str = ""
    sid: str = ""
    state: str | None = None
    request_state: str | None = None
    group: str | None = None
    failback: bool = True
    crm_state: str | None = None
    timestamp: Timestamp | None = None
    resource_mode: str | None = None
    """In the `fencing` row while HA is disarmed: `freeze` or `ignore`."""
    quorate: bool | None = None

    @property
    def vmid(self) -> int | None:
        return next(iter(_ids(self.sid)), None)


class Service(Struct):
    """What the HA manager holds of one guest."""

    node: str | None
    crm_state: str | None
    """None until the manager has seen the guest."""
    request_state: str | None = None
    last_round: int | None = None
    """When the manager last worked, by its own clock. None if the token may not see that."""
    disarmed: str | None = None
    """`freeze` or `ignore`."""


class _Listed(Struct):
    vmid: Whole
    node: str
    hastate: str | None = None


class _Rule(Struct):
    rule: str
    type: str
    resources: str = ""
    nodes: str = ""
    affinity: str = ""
    strict: bool = False
    disable: bool = False


class _Group(Struct):
    group: str
    nodes: str = ""
    restricted: bool = False
    nofailback: bool = False


class _Resource(Struct):
    sid: str
    group: str | None = None


class _Version(Struct):
    version: str


async def read_version(api: Reader) -> str:
    """Of the node that we talk to."""
    return (await api.get("/version", _Version)).version


def major_of(version: str) -> int:
    return whole(version.partition(".")[0]) or 0


async def read_ha_status(api: Reader) -> list[HaStatus]:
    return await api.rows("/cluster/ha/status/current", HaStatus)


async def read_services(api: Reader) -> dict[int | None, Service]:
    """By guest. A token without Sys.Audit sees only each guest's state, in the cluster's list."""
    try:
        rows = await read_ha_status(api)
    except StewardError as error:
        if error.code != "permission_denied":
            raise
        guests = await api.rows("/cluster/resources", _Listed, {"type": "vm"})
        return {each.vmid: Service(each.node, each.hastate) for each in guests if each.hastate not in (None, "ignored")}
    last_round = next((row.timestamp for row in rows if row.type == "master"), None)
    disarmed = next((row.resource_mode for row in rows if row.type == "fencing"), None)
    return {
        row.vmid: Service(row.node, row.crm_state, row.request_state, last_round, disarmed)
        for row in rows
        if row.type == "service" and row.request_state != "ignored"
    }


async def read_ha_rules(api: Reader, version: str | None = None) -> list[HaRule]:
    """A cluster on 9 keeps its groups until every node has been upgraded."""
    if major_of(version or await read_version(api)) >= 9 and (rules := await api.rows("/cluster/ha/rules", _Rule)):
        kinds = {"positive": "together", "negative": "apart"}
        return [
            HaRule(
                rule.rule,
                rule.type if rule.type == "node-affinity" else kinds.get(rule.affinity, rule.type),
                _ids(rule.resources),
                _priorities(rule.nodes),
                strict=rule.strict,
                disabled=rule.disable,
            )
            for rule in rules
        ]
    try:
        groups = await api.rows("/cluster/ha/groups", _Group)
    except StewardError as error:
        if error.code == "unsupported":
            return []
        raise
    resources = await api.rows("/cluster/ha/resources", _Resource) if groups else []
    return [
        HaRule(
            group.group,
            "group",
            _ids([resource.sid for resource in resources if resource.group == group.group]),
            _priorities(group.nodes),
            strict=group.restricted,
            nofailback=group.nofailback,
        )
        for group in groups
    ]


def _ids(sids: object) -> list[int]:
    numbers = (sid.rpartition(":")[2] for sid in split_list(sids))
    return sorted(wholes(numbers))


def _priorities(nodes: str) -> dict[str, int]:
    pairs = (entry.partition(":") for entry in split_list(nodes))
    return {node: whole(priority) or 0 for node, _, priority in pairs}
