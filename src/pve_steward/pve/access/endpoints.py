"""Users, tokens, groups, roles, ACLs and realms. What changes access or credentials is destructive."""

from pve_steward.pve.access.reach import guests_under_acl, guests_under_group, guests_under_role, guests_under_user
from pve_steward.pve.review.endpoint import Caveat, Endpoint, Shows, usually
from pve_steward.pve.review.shared_settings import nobody, shared
from pve_steward.wire.properties import is_on

CREDENTIALS = ["value", "recovery"]

LOGIN = Endpoint(
    ["POST /access/openid/auth-url", "POST /access/openid/login", "POST /access/ticket", "POST /access/vncticket"],
    later_additions=["POST /access/openid/"],
    refused="it is a login",
)
READ = Endpoint(
    [
        "GET /access",
        "GET /access/domains",
        "GET /access/domains/{realm}",
        "GET /access/groups",
        "GET /access/groups/{groupid}",
        "GET /access/roles",
        "GET /access/roles/{roleid}",
        "GET /access/users",
        "GET /access/users/{userid}",
        "GET /access/users/{userid}/tfa",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
READ_CREDENTIALS = Endpoint(
    [
        "GET /access/tfa",
        "GET /access/tfa/{userid}",
        "GET /access/tfa/{userid}/{id}",
        "GET /access/users/{userid}/token",
        "GET /access/users/{userid}/token/{tokenid}",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    secrets=CREDENTIALS,
)
READ_ACL = Endpoint(["GET /access/acl"], shows=Shows.ROWS)
READ_PERMISSIONS = Endpoint(["GET /access/permissions"], shows=Shows.ACL_PATHS)

CHANGE_ACL = Endpoint(["PUT /access/acl"], reach=shared(guests_under_acl))

CHANGE_USER = Endpoint(
    [
        "PUT /access/password",
        "POST /access/users",
        "DELETE /access/users/{userid}",
        "PUT /access/users/{userid}/unlock-tfa",
    ],
    reach=shared(guests_under_user),
)
EDIT_USER = Endpoint(
    ["PUT /access/users/{userid}"],
    reach=shared(guests_under_user),
    caveats=[
        Caveat(
            "`groups` replaces all of the user's groups unless append=1.",
            lambda params: "groups" in params and not is_on(params.get("append")),
        )
    ],
)
CHANGE_SECOND_FACTOR = Endpoint(
    ["POST /access/tfa/{userid}", "DELETE /access/tfa/{userid}/{id}", "PUT /access/tfa/{userid}/{id}"],
    reach=shared(guests_under_user),
    secrets=CREDENTIALS,
)
CREATE_TOKEN = Endpoint(
    ["POST /access/users/{userid}/token/{tokenid}"],
    reach=shared(guests_under_user),
    caveats=[
        Caveat(
            "The token has no rights until PUT /access/acl grants it some.",
            lambda params: is_on(params.get("privsep", 1)),
        )
    ],
    secrets=CREDENTIALS,
    issues_token=True,
)
EDIT_TOKEN = Endpoint(
    ["PUT /access/users/{userid}/token/{tokenid}"],
    reach=shared(guests_under_user),
    secrets=CREDENTIALS,
    issues_token=True,
)
DELETE_TOKEN = Endpoint(
    ["DELETE /access/users/{userid}/token/{tokenid}"], reach=shared(guests_under_user), secrets=CREDENTIALS
)

CREATE_OR_DELETE_GROUP = Endpoint(
    ["POST /access/groups", "DELETE /access/groups/{groupid}"], reach=shared(guests_under_group)
)
COMMENT_GROUP = Endpoint(
    ["PUT /access/groups/{groupid}"], effect=usually("disruptive", "other", harmless=["comment"]), reach=shared(nobody)
)

# Proxmox drops an ACL whose role does not exist, so nobody has a new role.
CREATE_ROLE = Endpoint(["POST /access/roles"], reach=shared(nobody))
EDIT_ROLE = Endpoint(
    ["PUT /access/roles/{roleid}"],
    reach=shared(guests_under_role),
    caveats=[Caveat("`privs` replaces them all unless append=1.", lambda params: not is_on(params.get("append")))],
)
DELETE_ROLE = Endpoint(["DELETE /access/roles/{roleid}"], reach=shared(guests_under_role))

# A realm's server decides who logs in, and as a member of which groups. Whom that reaches cannot be told.
CHANGE_REALM = Endpoint(["POST /access/domains", "DELETE /access/domains/{realm}", "PUT /access/domains/{realm}"])
SYNC_REALM = Endpoint(["POST /access/domains/{realm}/sync"], starts_task=True)
