"""Is everything OK, and why won't this guest start?"""

from typing import Annotated, Literal

from pve_steward.errors import not_found
from pve_steward.pve.health.decisions import cluster_checks, guest_checks, node_checks, security_checks, storage_checks
from pve_steward.pve.health.decisions.diagnosis import diagnose
from pve_steward.pve.health.decisions.findings import NEXT, Finding, evidence_of, grouped, ranked
from pve_steward.pve.health.reads import passes
from pve_steward.pve.health.reads.diagnosis import read_case
from pve_steward.pve.health.reads.probe import Probe
from pve_steward.pve.health.reads.reading import Reading
from pve_steward.pve.health.settings import HealthSettings
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.dashboard import ON_DASHBOARD
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Result, Table, table
from pve_steward.units import one_line

Verdict = Literal["ok", "warning", "critical", "unknown"]

DEADLINE_SECONDS = 8
MAX_CASES = 100
CHECKS = (*cluster_checks.CHECKS, *node_checks.CHECKS, *storage_checks.CHECKS, *guest_checks.CHECKS)
COLUMNS: Columns[list[Finding]] = {
    "severity": lambda group: group[0].severity,
    "code": lambda group: group[0].code,
    "evidence": evidence_of,
    "next": lambda group: one_line(group[0].next_step),
}


class HealthReport(Result):
    verdict: Verdict
    state: str | None = None
    """Of the guest that was asked about."""
    findings: Table | None = None
    """Severity (critical, warning or info), code, evidence and next step; the worst first."""
    unchecked: list[str] = []
    """Checks that should have run and did not, why, and the cure."""
    not_visible: list[str] = []
    """Checks that take more than the right to read. They do not bear on the verdict."""
    ignored: int = 0


@tool("cluster", "Check health", answers_per_target=True, meta=ON_DASHBOARD, wide=True)
async def check_health(
    cluster: Cluster,
    *,
    guest: Annotated[str, about("ID or name: why it won't start or is unwell")] | None = None,
    include: Annotated[
        list[Literal["guests", "security"]], about("Slower passes; guests: snapshots, agents, MACs, unused disks")
    ]
    | None = None,
    code: Annotated[str, about("List each case of this finding")] | None = None,
) -> HealthReport:
    """Is everything OK? A verdict and ranked findings, with next steps, on quorum, HA, Ceph, nodes, disks, storage,
    backups and failed tasks. Start here for any trouble."""
    if code and (code := code.strip().lower()) not in NEXT:
        raise not_found("code", code, NEXT, "Take one from the findings of check_health.")
    settings = HealthSettings(cluster.settings.health)
    probe = Probe(cluster, min(DEADLINE_SECONDS, cluster.target.timeout))
    only = None if guest is None else await probe.guest(guest)
    reading = Reading(probe, settings, only)
    in_depth = "guests" in (include or ()) or code in guest_checks.DEEP_CODES
    security = "security" in (include or ()) or code in security_checks.CODES
    checks = [
        *CHECKS,
        *(guest_checks.DEEP_CHECKS if in_depth or only else ()),
        *(security_checks.CHECKS if security else ()),
    ]
    reads = passes.about_guests(reading, in_depth=in_depth, security=security)
    state = None
    if only:
        case = await read_case(reading, only, reads)
        # What is tolerated in a cluster may still be why one guest does not start, so the ignore list drops nothing.
        found = kept = diagnose(case, [finding for check in checks for finding in check(case.evidence)])
        state = one_line(f"{only.label} is {case.state} on {only.node}")
    else:
        evidence = await reading.collect([*reads, *passes.about_the_rest(reading, security=security)])
        found = [finding for check in checks for finding in check(evidence)]
        kept = [finding for finding in found if not settings.ignores(finding)]
    groups = [[finding] for finding in ranked(kept) if finding.code == code] if code else grouped(kept)
    if code and len(groups) > MAX_CASES:
        groups[MAX_CASES:] = [[finding for [finding] in groups[MAX_CASES:]]]
    unchecked = probe.unchecked()
    return HealthReport(
        verdict=_verdict(kept, unchecked),
        state=state,
        findings=table(groups, COLUMNS) if groups else None,
        unchecked=unchecked,
        not_visible=probe.not_visible(),
        ignored=len(found) - len(kept),
    )


def _verdict(findings: list[Finding], unchecked: list[str]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if "critical" in severities:
        return "critical"
    if "warning" in severities:
        return "warning"
    return "unknown" if unchecked else "ok"
