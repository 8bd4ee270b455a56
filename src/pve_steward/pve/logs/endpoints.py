"""Logs, whose lines can name anyone."""

from pve_steward.pve.review.endpoint import Endpoint

SYSTEM_LOGS = Endpoint(
    ["GET /nodes/{node}/journal", "GET /nodes/{node}/syslog", "GET /cluster/log"],
    has_raw_bytes=True,
    tool="read_logs",
)
CEPH_LOG = Endpoint(["GET /nodes/{node}/ceph/log"], has_raw_bytes=True)
