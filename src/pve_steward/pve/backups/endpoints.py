"""Backups, their jobs and their pruning."""

from typing import Any

from pve_steward.pve.backups import losses
from pve_steward.pve.backups.decisions.options import effect_of_backup, effect_of_job_edit, effect_of_new_job, prunes
from pve_steward.pve.backups.reach import of_backup, of_file_listing, of_job
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Privilege, Shows
from pve_steward.pve.review.loss import MAY_DELETE_BACKUPS
from pve_steward.pve.storage.reach import of_the_owner


def _job_is_about(row: dict[str, Any]) -> dict[str, Any]:
    """A job without a storage writes to `local`."""
    return {"storage": "local"} | row if "schedule" in row else row


PRUNES = Caveat("Older backups are pruned by the retention unless remove=0.", when=prunes)
NEEDS_SYS_MODIFY = Privilege("/", ["Sys.Modify"])

BACK_UP = Endpoint(
    ["POST /nodes/{node}/vzdump"],
    effect=effect_of_backup,
    reach=of_backup,
    privilege=Privilege("/storage/{storage}", ["Datastore.AllocateSpace"]),
    caveats=[PRUNES],
    losses=[LossCheck(losses.backup_run, MAY_DELETE_BACKUPS)],
    starts_task=True,
    instead_of_task=["OK"],  # None of the guests is on that node.
    tool="create_backup",
)
SAVED_CONFIG = Endpoint(["GET /nodes/{node}/vzdump/extractconfig"], shows=Shows.ONLY_WHAT_IS_ASKED)
NOT_BACKED_UP = Endpoint(["GET /cluster/backup-info/not-backed-up"], shows=Shows.ROWS, tool="analyze_backups")
INFO_INDEX = Endpoint(["GET /cluster/backup-info"], shows=Shows.ONLY_WHAT_IS_ASKED)

JOBS = Endpoint(["GET /cluster/backup", "GET /cluster/backup/{id}"], shows=Shows.ROWS, row_is_about=_job_is_about)
CREATE_JOB = Endpoint(
    ["POST /cluster/backup"],
    effect=effect_of_new_job,
    reach=of_job,
    privilege=NEEDS_SYS_MODIFY,
    caveats=[PRUNES],
    losses=[LossCheck(losses.new_job, MAY_DELETE_BACKUPS)],
    tool="schedule_backup",
)
EDIT_JOB = Endpoint(
    ["PUT /cluster/backup/{id}"],
    effect=effect_of_job_edit,
    reach=of_job,
    privilege=NEEDS_SYS_MODIFY,
    caveats=[
        Caveat(
            "`exclude` makes it a job for all other guests, whatever it selected before.",
            when=lambda params: "exclude" in params and "pool" not in params,
        )
    ],
    tool="schedule_backup",
)
DELETE_JOB = Endpoint(
    ["DELETE /cluster/backup/{id}"],
    effect=Effect("destructive", "backup"),
    reach=of_job,
    privilege=NEEDS_SYS_MODIFY,
)

PRUNE_PREVIEW = Endpoint(["GET /nodes/{node}/storage/{storage}/prunebackups"], shows=Shows.ROWS)
PRUNE = Endpoint(
    ["DELETE /nodes/{node}/storage/{storage}/prunebackups"],
    effect=Effect("destructive", "delete"),
    reach=of_the_owner,
    losses=[LossCheck(losses.pruning, MAY_DELETE_BACKUPS)],
    starts_task=True,
    tool="prune_backups",
)

LIST_FILES = Endpoint(
    ["GET /nodes/{node}/storage/{storage}/file-restore/list"],
    later_additions=["GET /nodes/{node}/storage/{storage}/file-restore/"],
    only_reads=False,
    reach=of_file_listing,
)
