"""Ceph's daemons, pools and flags."""

from functools import partial
from typing import Any

from pve_steward.pve.review.endpoint import Effect, Endpoint, LossCheck
from pve_steward.pve.review.loss import MAY_DESTROY_VOLUMES, MAY_TAKE_STORAGE
from pve_steward.pve.storage import losses
from pve_steward.wire.secrets import SECRET_SETTING


def _secret_settings(answer: Any) -> list[str]:
    sections = answer.values() if isinstance(answer, dict) else []
    return [name for each in sections if isinstance(each, dict) for name in each if SECRET_SETTING.search(name)]


MAY_STALL = [LossCheck(losses.ceph_outage, MAY_TAKE_STORAGE)]

SETTINGS = Endpoint(["GET /nodes/{node}/ceph/cfg/value"], secrets_in_answer=_secret_settings)
SET_FLAGS = Endpoint(
    ["PUT /cluster/ceph/flags"],
    losses=[LossCheck(losses.ceph_pause, MAY_TAKE_STORAGE)],
    starts_task=True,
)
SET_FLAG = Endpoint(["PUT /cluster/ceph/flags/{flag}"], losses=[LossCheck(losses.ceph_pause, MAY_TAKE_STORAGE)])

_ceph_call = partial(Endpoint, listing_is_reliable=False)
INITIALISE = _ceph_call(["POST /nodes/{node}/ceph/init"])
START = _ceph_call(["POST /nodes/{node}/ceph/start"], effect=Effect("disruptive", "other"), starts_task=True)
STOP = _ceph_call(
    ["POST /nodes/{node}/ceph/restart", "POST /nodes/{node}/ceph/stop"],
    losses=MAY_STALL,
    starts_task=True,
)
CREATE = _ceph_call(
    [
        "POST /nodes/{node}/ceph/fs/{name}",
        "POST /nodes/{node}/ceph/mds/{name}",
        "POST /nodes/{node}/ceph/mgr/{id}",
        "POST /nodes/{node}/ceph/mon/{monid}",
        "POST /nodes/{node}/ceph/osd",
        "POST /nodes/{node}/ceph/pool",
    ],
    starts_task=True,
)
DESTROY_DAEMON = _ceph_call(
    [
        "DELETE /nodes/{node}/ceph/mds/{name}",
        "DELETE /nodes/{node}/ceph/mon/{monid}",
        "DELETE /nodes/{node}/ceph/osd/{osdid}",
    ],
    losses=MAY_STALL,
    starts_task=True,
)
DESTROY_MANAGER = _ceph_call(["DELETE /nodes/{node}/ceph/mgr/{id}"], starts_task=True)
OSD_CARE = _ceph_call(
    ["POST /nodes/{node}/ceph/osd/{osdid}/in", "POST /nodes/{node}/ceph/osd/{osdid}/scrub"],
    effect=Effect("disruptive", "other"),
)
OSD_OUT = _ceph_call(["POST /nodes/{node}/ceph/osd/{osdid}/out"])
EDIT_POOL = _ceph_call(["PUT /nodes/{node}/ceph/pool/{name}"], starts_task=True)
DESTROY_POOL = _ceph_call(
    ["DELETE /nodes/{node}/ceph/pool/{name}"],
    losses=[LossCheck(losses.pool_destruction, MAY_DESTROY_VOLUMES)],
    starts_task=True,
)
