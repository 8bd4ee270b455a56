"""The datacenter's options, device mappings, scheduled jobs and notifications."""

from pve_steward.pve.review.endpoint import Effect, Endpoint, Shows
from pve_steward.pve.review.reach import only_what_it_names

INDEXES = Endpoint(["GET /", "GET /version", "GET /cluster"], shows=Shows.ONLY_WHAT_IS_ASKED)
OPTIONS = Endpoint(["GET /cluster/options"], shows=Shows.ONLY_WHAT_IS_ASKED)
JOBS = Endpoint(
    [
        "GET /cluster/jobs",
        "GET /cluster/jobs/realm-sync",
        "GET /cluster/jobs/realm-sync/{id}",
        "GET /cluster/jobs/schedule-analyze",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
MAPPINGS = Endpoint(
    [
        "GET /cluster/mapping",
        "GET /cluster/mapping/dir",
        "GET /cluster/mapping/dir/{id}",
        "GET /cluster/mapping/pci",
        "GET /cluster/mapping/pci/{id}",
        "GET /cluster/mapping/usb",
        "GET /cluster/mapping/usb/{id}",
    ],
    shows=Shows.OTHER_NODES,
)

NOTIFICATION_TARGETS = Endpoint(
    [
        "GET /cluster/notifications/endpoints",
        "GET /cluster/notifications/endpoints/gotify",
        "GET /cluster/notifications/endpoints/gotify/{name}",
        "GET /cluster/notifications/endpoints/sendmail",
        "GET /cluster/notifications/endpoints/sendmail/{name}",
        "GET /cluster/notifications/endpoints/smtp",
        "GET /cluster/notifications/endpoints/smtp/{name}",
        "GET /cluster/notifications/targets",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
CHANGE_NOTIFICATIONS = Endpoint(
    [
        "POST /cluster/notifications/endpoints/gotify",
        "DELETE /cluster/notifications/endpoints/gotify/{name}",
        "PUT /cluster/notifications/endpoints/gotify/{name}",
        "POST /cluster/notifications/endpoints/sendmail",
        "DELETE /cluster/notifications/endpoints/sendmail/{name}",
        "PUT /cluster/notifications/endpoints/sendmail/{name}",
        "POST /cluster/notifications/endpoints/smtp",
        "DELETE /cluster/notifications/endpoints/smtp/{name}",
        "PUT /cluster/notifications/endpoints/smtp/{name}",
        "POST /cluster/notifications/matchers",
        "DELETE /cluster/notifications/matchers/{name}",
        "PUT /cluster/notifications/matchers/{name}",
    ],
    reach=only_what_it_names,
)
TEST_NOTIFICATION = Endpoint(
    ["POST /cluster/notifications/targets/{name}/test"],
    effect=Effect("disruptive", "other"),
    reach=only_what_it_names,
)
WEBHOOKS = Endpoint(
    ["GET /cluster/notifications/endpoints/webhook", "GET /cluster/notifications/endpoints/webhook/{name}"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    secrets=["url", "body"],
)
CHANGE_WEBHOOK = Endpoint(
    [
        "POST /cluster/notifications/endpoints/webhook",
        "DELETE /cluster/notifications/endpoints/webhook/{name}",
        "PUT /cluster/notifications/endpoints/webhook/{name}",
    ],
    reach=only_what_it_names,
    secrets=["url", "body"],
)
