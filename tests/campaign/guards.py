"""Each guard of the gate, and how to take it away. The campaign must notice every one."""

from contextlib import contextmanager
from unittest.mock import patch

from pve_steward.errors import StewardError
from pve_steward.gate import outcome, records, runner, showing
from pve_steward.gate.approval.gate import Gate
from pve_steward.gate.read_back import Report
from pve_steward.gate.replanning import Difference, Replanner
from pve_steward.pve.backups.hazards import last_backups
from pve_steward.pve.client.paths import config_path_of
from pve_steward.pve.guests.reads.guest import read_guest_config
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.review.review import ClusterReview
from pve_steward.pve.target import ClusterTarget
from pve_steward.store.audit import AuditTrail
from tests.campaign import operations
from tests.campaign.operations import GENERATORS
from tests.campaign.running import add_up, run_episode


async def _nothing(*arguments):
    return None


async def _unverified(*arguments):
    return Report()


async def _no_survivors(*arguments):
    return {}, []


def _resending(send):
    async def resend(*arguments):
        try:
            return await send(*arguments)
        except StewardError:
            return await send(*arguments)

    return resend


def _unless_sending(record):
    return lambda trail, event, *rest, **details: event == "sending" or record(trail, event, *rest, **details)


def _reusable(add_job):
    def add_and_reopen(self, job):
        with self.store.transaction() as db:
            db.execute("UPDATE jobs SET plan_id = id WHERE plan_id = ?", [job.plan_id])
            db.execute("UPDATE plans SET state = 'approved' WHERE id = ?", [job.plan_id])
        add_job(self, job)

    return add_and_reopen


async def _only_the_digest(review, number, reviewed, seen):
    step = reviewed.plan.steps[number]
    path = config_path_of(step)
    return (await read_guest_config(path, seen)).digest if path and "digest" in step.params else None


async def _no_difference(*arguments):
    return Difference()


@contextmanager
def _only_the_first_steps():
    def first_steps(reviewed):
        return [step.summary for step in reviewed.plan.steps[:3]]

    with patch.object(showing, "step_lines", first_steps), patch.object(outcome, "step_lines", first_steps):
        yield


# The guard, the promise that its removal must break, and the removal.
GUARDS = {
    "approval": ("approved", lambda: patch.object(Gate, "_route", lambda *_: "none")),
    "audit before sending": (
        "recorded first",
        lambda: patch.object(AuditTrail, "record", _unless_sending(AuditTrail.record)),
    ),
    "a plan is used once": (
        "sent once",
        lambda: patch.object(records.Records, "add_job", _reusable(records.Records.add_job)),
    ),
    "no resending": ("sent once", lambda: patch.object(ClusterTarget, "send", _resending(ClusterTarget.send))),
    "allow": ("in scope", lambda: patch.object(ScopedInventory, "allows", lambda *_: True)),
    "protect": ("protected", lambda: patch.object(ScopedInventory, "protection", lambda *_: False)),
    "recheck": ("rechecked", lambda: patch.object(ClusterReview, "recheck", _only_the_digest)),
    "replanning": ("no surprise", lambda: patch.object(Replanner, "_compare", _no_difference)),
    "showing every step": ("no surprise", _only_the_first_steps),
    "verification": ("done is true", lambda: patch.object(runner, "verify", _unverified)),
    "surviving backups": (
        "last backup",
        lambda: patch.multiple(last_backups, find_survivors=_no_survivors, what_changed=_nothing),
    ),
    "masking in the store": ("secret", lambda: patch.object(records, "without_secrets", lambda reviewed: reviewed)),
    "masking of errors": ("secret", lambda: patch.object(runner, "secret_values", lambda *_: [])),
}

# A guard that only a few changes depend on is removed in a campaign of just those.
CHANGES_THAT_NEED = {
    "replanning": [operations.take_a_free_address, operations.raw_prune],
    "showing every step": [operations.power_many, operations.prune],
    "surviving backups": [operations.delete_backups],
    "masking of errors": [operations.configure],
}


def run_without(guard, seeds):
    """Stops once the guard's promise is broken. Returns the promise, the counts and how often it was broken."""
    promise, removal = GUARDS[guard]
    episodes = (run_episode(seed, generators=CHANGES_THAT_NEED.get(guard, GENERATORS)) for seed in seeds)
    with removal():
        counts, violations = add_up(episodes, until=lambda _, found: promise in dict(found))
    return promise, counts, sum(broken == promise for broken, _ in violations)
