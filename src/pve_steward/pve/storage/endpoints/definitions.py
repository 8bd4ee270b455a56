"""The cluster's list of storages."""

from pve_steward.pve.backups.losses import storage_retention
from pve_steward.pve.review.endpoint import Caveat, Endpoint, LossCheck, Shows
from pve_steward.pve.review.loss import MAY_DELETE_BACKUPS, MAY_TAKE_STORAGE
from pve_steward.pve.review.shared_settings import shared
from pve_steward.pve.storage.definition_reach import guests_reached_by_definition
from pve_steward.pve.storage.losses import storage_withdrawal

LIST = Endpoint(["GET /storage"], shows=Shows.ROWS, row_is_about=lambda row: {"storage": row.get("storage")})
READ = Endpoint(["GET /storage/{storage}"], shows=Shows.ONLY_WHAT_IS_ASKED)
CREATE = Endpoint(["POST /storage"], reach=shared(guests_reached_by_definition))
EDIT = Endpoint(
    ["PUT /storage/{storage}"],
    reach=shared(guests_reached_by_definition),
    losses=[LossCheck(storage_withdrawal, MAY_TAKE_STORAGE), LossCheck(storage_retention, MAY_DELETE_BACKUPS)],
)
DELETE = Endpoint(
    ["DELETE /storage/{storage}"],
    reach=shared(guests_reached_by_definition),
    caveats=[
        Caveat(
            "Its volumes stay. For a backup server the stored encryption key is deleted, and encrypted backups need it."
        )
    ],
    losses=[LossCheck(storage_withdrawal, MAY_TAKE_STORAGE)],
)
