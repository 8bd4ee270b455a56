"""Several requests in one."""

from pve_steward.pve.review.endpoint import Endpoint

BATCH = Endpoint(["POST /nodes/{node}/execute"], secrets=["key"])
