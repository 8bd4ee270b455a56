"""Several requests in one."""

from pve_steward.pve.client import inner_failures
from pve_steward.pve.review.endpoint import Endpoint

BATCH = Endpoint(["POST /nodes/{node}/execute"], failure_in=inner_failures.of_batch, secrets=["key"])
