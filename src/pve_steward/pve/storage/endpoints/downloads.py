"""Fetching images, and looking for storage on other servers."""

from pve_steward.pve.review.endpoint import Effect, Endpoint, Privilege, Shows
from pve_steward.pve.review.reach import only_what_it_names

NEEDS_TEMPLATE_PRIVILEGE = Privilege("/storage/{storage}", ["Datastore.AllocateTemplate"])

FILE_TRANSFERS = Endpoint(
    ["POST /nodes/{node}/storage/{storage}/upload", "GET /nodes/{node}/storage/{storage}/file-restore/download"],
    refused="it transfers a file; download_image fetches images",
)
APPLIANCES = Endpoint(["GET /nodes/{node}/aplinfo"], shows=Shows.ONLY_WHAT_IS_ASKED)
DOWNLOAD_APPLIANCE = Endpoint(
    ["POST /nodes/{node}/aplinfo"],
    effect=Effect("safe", "other"),
    reach=only_what_it_names,
    privilege=NEEDS_TEMPLATE_PRIVILEGE,
    starts_task=True,
    tool="download_image",
)
DOWNLOAD_URL = Endpoint(
    ["POST /nodes/{node}/storage/{storage}/download-url"],
    reach=only_what_it_names,
    privilege=NEEDS_TEMPLATE_PRIVILEGE,
    starts_task=True,
    tool="download_image",
)
PULL_OCI_IMAGE = Endpoint(
    ["POST /nodes/{node}/storage/{storage}/oci-registry-pull"],
    reach=only_what_it_names,
    starts_task=True,
)

LOCAL_SCANS = Endpoint(["GET /nodes/{node}/scan/lvm", "GET /nodes/{node}/scan/lvmthin", "GET /nodes/{node}/scan/zfs"])
# They make the node contact an address that the caller chooses.
REMOTE_QUERIES = Endpoint(
    [
        "GET /nodes/{node}/query-oci-repo-tags",
        "GET /nodes/{node}/query-url-metadata",
        "GET /nodes/{node}/scan/cifs",
        "GET /nodes/{node}/scan/glusterfs",
        "GET /nodes/{node}/scan/iscsi",
        "GET /nodes/{node}/scan/nfs",
        "GET /nodes/{node}/scan/pbs",
    ],
    later_additions=["GET /nodes/{node}/query-", "GET /nodes/{node}/scan/"],
    only_reads=False,
    reach=only_what_it_names,
)
