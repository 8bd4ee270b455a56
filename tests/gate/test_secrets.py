"""No secret reaches a result, the store or the log, and no hidden name reaches a caller."""

import json
import logging
import time

import pytest

from pve_steward.config.settings import Allow, Grant
from pve_steward.gate.callers import Caller, Session, local_caller
from pve_steward.server.logs import Formatter
from pve_steward.simulator import Fault
from pve_steward.wire.secrets import holds_mask, redact, redact_text
from tests.harness import Person, writes
from tests.shared import shared_path

SECRET = "hunter2hunter2"
CEPH_KEY = f"AQ{SECRET}{'A' * 22}=="
WEB = "/nodes/pve1/qemu/100"


@pytest.fixture
def whole_api(sim):
    sim.schema_file = str(shared_path("pve/api-schema-9.json"))


def stored(tmp_path):
    return b"".join(file.read_bytes() for file in (tmp_path / "state").rglob("*") if file.is_file())


def download(url):
    return "download_image", {"source": url, "node": "pve1"}


def raw(method, path, **params):
    return "write_api", {"method": method, "path": path, "params": params}


def cifs(options):
    return raw("POST", "/storage", storage="smb", type="cifs", server="nas", share="pve", options=options)


def migration(endpoint):
    params = {"target-endpoint": endpoint, "target-bridge": "vmbr0", "target-storage": "local"}
    return raw("POST", f"{WEB}/remote_migrate", **params)


@pytest.mark.invalid_requests
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        download(f"https://git.example/a.iso?private_token={SECRET}"),
        download(f"https://git.example/a.iso?ref=main&t={SECRET}"),
        download(f"https://git.example/a.iso?{SECRET}"),
        download(f"https://{SECRET}@git.example/a.iso"),
        download(f"https://ann@corp.example:{SECRET}@git.example/a.iso"),
        raw("GET", "/nodes/pve1/query-url-metadata", url=f"https://git.example/a.iso?X-Amz-Signature={SECRET}"),
        cifs(f"vers=3.0,password={SECRET},soft"),
        cifs(f"pass=two words,,{SECRET}"),
        cifs(f"username=ann%{SECRET}"),
        migration(f"apitoken=root@pam!move={SECRET},host=far.example"),
        migration(f"host=far.example,apitoken=PVEAPIToken=root@pam!move={SECRET}"),
        raw("PUT", "/cluster/options", http_proxy=f"http://ann:12/{SECRET}@proxy.example:3128"),
        raw("PUT", f"{WEB}/config", args=f"-spice port=5900,password={SECRET}"),
        ("configure_guest", {"guest": "web", "notes": f"user: root, pass: {SECRET}"}),
        ("configure_guest", {"guest": "web", "notes": f"Password:\n{SECRET}"}),
        ("configure_guest", {"guest": "web", "notes": f"Wiki\n**Root password:** {SECRET}"}),
        ("configure_guest", {"guest": "web", "options": {"args": f"-spice port=5900,password={SECRET}"}}),
    ],
)
async def test_a_secret_in_a_request_reaches_proxmox_alone(whole_api, assistant, sim, tmp_path, tool, arguments):
    for method, path in (("POST", "*"), ("PUT", "*"), ("GET", "*/query-url-metadata")):
        sim.faults.append(Fault(method=method, path=path, status=500, message=f"refused: {json.dumps(arguments)}"))
    plan = await assistant.call(tool, dry_run=True, **arguments)
    failed = await assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan.get("confirm"))
    job = await assistant.raw("get_job", job_id=failed["job_id"])
    assert any(SECRET in str(request.params) for request in sim.requests)
    assert SECRET not in str([plan, failed, job]) and SECRET.encode() not in stored(tmp_path)


async def test_the_approver_still_sees_the_host(whole_api, assistant):
    tool, arguments = migration(f"apitoken=root@pam!move={SECRET},host=far.example")
    assert "host=far.example" in str(await assistant.call(tool, **arguments))


@pytest.mark.parametrize(
    "source", [f"git.example/a.iso?private_token={SECRET}", f"https://{SECRET}:a/b@git.example/a.iso"]
)
async def test_a_refusal_records_no_secret(assistant, tmp_path, source):
    await assistant.error("download_image", source=source, node="pve1")
    assert assistant.toolbox.audit.latest(1) and SECRET.encode() not in stored(tmp_path)


async def test_a_replaced_secret_is_neither_shown_nor_stored(assistant, sim, tmp_path):
    for tool, arguments in (
        raw("PUT", f"{WEB}/config", description="gone"),
        ("configure_guest", {"guest": "web", "notes": "gone"}),
    ):
        sim.guests[100].config["description"] = f"Password: {SECRET}"
        done = await assistant.change(tool, **arguments)
        assert SECRET not in str(done) and SECRET.encode() not in stored(tmp_path)


NOTES = [
    f"Password: {SECRET}",
    f"user: ann, PASSWORD: two {SECRET}",
    f"- **Root password**: {SECRET}",
    f"GitLab API token: {SECRET}",
    f"Backup key: {SECRET}",
    f"export DB_PASSWORD='two {SECRET}'",
    f"AWS_SECRET_ACCESS_KEY={SECRET}",
    f'{{"password": "{SECRET}"}}',
    f"postgres://ann:a/{SECRET}@db/x",
    f"https://ann@corp:a/{SECRET}@proxy:3128/",
    f"see http://a/b,https://{SECRET}@git.example/x",
    f"https://blob.example/x?sv=1&sig={SECRET}",
    f"curl -H 'Authorization: Bearer {SECRET}'",
    f"join --token {SECRET}",
    f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'A' * 64}\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----",
    f"the admin has {CEPH_KEY}",
    f"user: root, pass: {SECRET}",
    f"Password:\n{SECRET}",
    f"ssh://git:{SECRET}@git.lan/ops",
    f"update CT 101: --env A={SECRET}",
    f"docker run --env DB_PASSWORD={SECRET} nginx",
]


@pytest.mark.parametrize("notes", NOTES)
async def test_a_secret_in_notes_is_masked_and_never_written_back(assistant, sim, notes):
    sim.guests[100].config["description"] = f"Wiki\n{notes}\nOwner: Ann"
    shown = await assistant.call("get_guest", guest="web"), await assistant.call("read_api", path=f"{WEB}/config")
    assert SECRET not in str(shown) and "Owner: Ann" in str(shown)
    error = await assistant.error("configure_guest", guest="web", notes=redact_text(notes))
    assert ("masked" in error["message"], writes(sim)) == (True, [])


@pytest.mark.invalid_requests
@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("/cluster/options", {"http_proxy": f"http://ann:{SECRET}/x@proxy.example:3128"}),
        ("/cluster/options", {"http_proxy": f"http://ann@corp.example:{SECRET}@proxy.example"}),
        ("/cluster/options", {"http_proxy": f"http://ann:80/two {SECRET}@proxy.example"}),
        ("/storage", [{"options": f"vers=3,password=two {SECRET},soft"}]),
        ("/cluster/options", f"cifs: smb\n\toptions vers=3,password=two {SECRET},soft\n"),
        (f"{WEB}/config", {"args": f"-spice port=5900,password={SECRET} -vga qxl"}),
        (f"{WEB}/pending", [{"key": "args", "value": f"-object secret,id=s0,data={SECRET}"}]),
        ("/nodes/pve1/ceph/cfg/value", {"client.rgw": {"rgw-keystone-admin-password": SECRET, "key": SECRET}}),
        ("/nodes/pve1/ceph/cfg/db", [{"name": "key", "value": SECRET}]),
        ("/nodes/pve1/ceph/cfg/db", [{"name": "rgw_crypt_s3_kms_encryption_keys", "value": SECRET}]),
        ("/nodes/pve1/ceph/cfg/raw", f"[client]\n\trgw keystone admin password = {SECRET}\n"),
        ("/nodes/pve1/ceph/cfg/raw", f"[client]\n\trgw crypt default encryption key={SECRET}\n"),
        ("/nodes/pve1/vzdump/extractconfig", f"#Password%3A {SECRET}\n#https%3A//ann%3A{SECRET}@host\ncores: 1\n"),
        (f"{WEB}/cloudinit/dump", f'{{"admin_pass":"{SECRET}"}}\nCRYPTED_PASSWORD_BASE64={SECRET}\n'),
        ("/nodes/pve1/network", [{"iface": "wlan0", "options": [f"wpa-psk {SECRET}"]}]),
        ("/nodes/pve1/apt/repositories", {"files": [{"URIs": [f"https://{SECRET}@apt.example/debian"]}]}),
    ],
)
async def test_a_secret_in_an_answer_is_masked(assistant, sim, path, data):
    sim.faults.append(Fault(method="GET", path=path, body=json.dumps({"data": data}).encode()))
    await assistant.call("read_api", path=path)
    assert SECRET not in assistant.text and "*****" in assistant.text


@pytest.mark.parametrize(
    "text",
    [
        "Failed password for root from 192.0.2.1",
        "Parameter verification failed. password: value must be at least 5 characters long",
        "https://social.example/@ann and https://[2001:db8::1]:8006/logo@2x.png?size=2",
        "https://evil.example#@good.example",
        "keyring = /etc/pve/priv/$cluster.$name.keyring",
        "keyboard: de\nsshkeys: ssh-ed25519%20AAAA\nhotkey: F2",
        "ssh://git@git.lan/ops/web",
        "docker run --env TZ=UTC -p 80:80 nginx",
        "/etc/passwd: No such file or directory",
        "Primary key: id",
        "first pass: ok\nPASS: test_login",
        "Password:\nOwner: Ann",
        "Wiki\n**********\nOwner: Ann",
    ],
)
def test_text_without_a_secret_is_left_alone(text):
    assert (redact_text(text), holds_mask(text)) == (text, False)


def test_the_log_holds_no_secret():
    error = ValueError(f"https://{SECRET}@git.example")
    record = logging.LogRecord("x", logging.ERROR, "", 0, "password=%s", (SECRET,), (ValueError, error, None))
    assert SECRET not in Formatter([], as_json=True).format(record)


@pytest.mark.parametrize(
    "piece",
    ["://", "://a:b", "@", "a:@", "[", " ", "\n", "\n ", "key ", "password", 'token="', "?a", "&", ",", "!a", "=="],
)
def test_masking_takes_linear_time(piece):
    def seconds(length):
        text = "password://a:" + piece * (length // len(piece))
        started = time.process_time()
        redact(dict.fromkeys(["notes", "url", "options", "http_proxy"], text))
        return time.process_time() - started

    # Sixteen times the text would take 256 times as long if the time were quadratic.
    assert min(seconds(32_000) for _ in range(2)) < 80 * max(seconds(2_000), 0.001)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("create_guest", {"image": "genericcloud", "password": SECRET, "start": True}),
        ("create_guest", {"image": "genericcloud", "options": {"cipassword": SECRET}}),
        ("clone_guest", {"guest": "debian-cloud", "password": SECRET}),
    ],
)
async def test_a_new_vm_holds_its_password_only_as_a_hash(assistant, sim, tmp_path, tool, arguments):
    done = await assistant.call(tool, name="fresh", **arguments)
    assert (done["status"], done["risk"]) == ("done", "safe")
    assert sim.guests[done["result"]["vmid"]].config["cipassword"].startswith("$5$")
    assert SECRET.encode() not in stored(tmp_path)


async def test_a_vm_whose_password_could_not_be_set_holds_none_and_stays_off(assistant, sim):
    sim.faults.append(Fault(method="PUT", path="*/config", status=500, message="no space left"))
    done = await assistant.attempt(
        "create_guest", name="fresh", image="genericcloud", vmid=700, password=SECRET, start=True
    )
    assert (done["status"], "cipassword" in sim.guests[700].config, sim.guests[700].status) == (
        "partial",
        False,
        "stopped",
    )


async def test_a_windows_vm_is_said_to_keep_its_password_in_clear(assistant):
    arguments = {"image": "genericcloud", "password": SECRET, "options": {"ostype": "win11"}}
    assert "in clear" in str(
        (await assistant.call("create_guest", name="fresh", dry_run=True, **arguments))["warnings"]
    )


@pytest.mark.parametrize(
    ("target", "hidden", "shown"),
    [
        ({"allow": {"guests": ["*", "-gitlab"]}}, "gitlab", "with exceptions"),
        ({"allow": {"guests": ["web", "lab-*"]}, "protect": {"guests": ["web", "gitlab"]}}, "gitlab", "lab-*"),
        ({"allow": {"guests": ["web", "dns"], "types": ["vm"]}}, "dns", "web"),
        ({"allow": {"nodes": ["pve1"]}, "protect": {"guests": ["node:pve3", "web"]}}, "pve3", "protects web"),
    ],
)
async def test_describe_cluster_names_nothing_that_the_scope_hides(connect, sim, target, hidden, shown):
    assistant = await connect(sim, target=target)
    answer = await assistant.call("describe_cluster")
    assert hidden not in assistant.text and shown in answer["server_may"]


async def test_nor_what_only_the_callers_own_scope_hides(connect, sim):
    wide = {"guests": ["web", "gitlab"], "nodes": ["pve1", "pve3"], "storages": ["local", "tank"]}
    narrow = Allow(guests=["web"], nodes=["pve1"], storages=["local"])
    toolbox = (await connect(sim, target={"allow": wide})).toolbox
    answer = await toolbox.call("describe_cluster", {}, Session(Caller("key:ops", Grant(allow=narrow)), "test"))
    assert "only guests web" in answer["server_may"]
    assert not [name for name in ("gitlab", "pve3", "tank") if name in str(answer)]


@pytest.mark.parametrize("is_allowed", [True, False])
@pytest.mark.parametrize(
    "command",
    [
        ["curl", f"https://u:{SECRET}@h.invalid/", "visible"],
        ["curl", "-u", f"u:{SECRET}", "visible"],
        ["mysql", f"--password=two {SECRET}", "visible"],
        ["mysql", "--password", SECRET, "visible"],
        ["mysql", f"-p{SECRET}", "visible"],
        ["sh", "-c", f"PASSWORD={SECRET};visible"],
        ["sh", "-c", f"login --password {SECRET} && visible"],
    ],
)
async def test_a_command_is_stored_whole_but_for_its_secret(connect, sim, tmp_path, command, is_allowed):
    assistant = await connect(
        sim, target={"commands": [{"guests": ["web"], "allow": [command if is_allowed else ["ls"]]}]}
    )
    for tool, arguments in (
        ("run_command", {"guest": "web", "command": command}),
        raw("POST", f"{WEB}/agent/exec", command=command),
    ):
        sim.requests.clear()
        await assistant.attempt(tool, **arguments)
        assert any(SECRET in str(request.params) for request in sim.requests) == is_allowed
        entries = assistant.toolbox.audit.latest(1, '"planned"' if is_allowed else '"refused"')
        assert "visible" in entries[0]["summary"] and SECRET.encode() not in stored(tmp_path)


@pytest.mark.parametrize("start", [f"-name password:{SECRET}", f"-password {SECRET}", '-name "password="', "key ="])
async def test_a_mask_hides_no_other_option_from_the_approver(connect, sim, start):
    person, drive = Person(False), "-drive file=/dev/sda,format=raw"
    assistant, args = await connect(sim, person=person, approval="auto"), f'{start} {drive} -name "a"'
    await assistant.call("configure_guest", guest="web", options={"args": args})
    await assistant.call("write_api", method="PUT", path=f"{WEB}/config", params={"args": args})
    assert [(drive in prompt, SECRET in prompt) for prompt in person.prompts] == [(True, False)] * 2


@pytest.mark.parametrize("query", ["t=", "a=1&hmac=", ""])
async def test_a_downloads_log_hides_its_query(assistant, sim, query):
    await assistant.change(
        "download_image", source=f"https://h.invalid/a.iso?{query}{SECRET}", storage="local", node="pve1"
    )
    [upid] = [str(upid) for upid, task in sim.tasks.items() if SECRET in str(task.log)]
    for tool, arguments in (("get_job", {"job_id": upid}), ("read_api", {"path": f"/nodes/pve1/tasks/{upid}/log"})):
        await assistant.call(tool, **arguments)
        assert "h.invalid/a.iso" in assistant.text and SECRET not in assistant.text


async def test_a_value_too_long_to_search_for_secrets_is_refused(assistant):
    error = await assistant.error("configure_guest", guest="web", options={"args": "a?" * 120_000}, dry_run=True)
    assert error["code"] == "too_large"


async def test_the_command_line_says_at_once_that_a_secret_cannot_wait_for_the_operator(connect, sim):
    assistant = await connect(sim, approval="operator")
    gate, person = assistant.toolbox.gate, local_caller()
    tool, arguments = raw("PUT", "/cluster/options", http_proxy=f"http://u:{SECRET}@proxy.invalid:3128")
    refused = await assistant.toolbox.call(tool, arguments, Session(person, "test", command_line=True))
    assert "pve-steward serve" in refused["error"]["next"] and not assistant.toolbox.records.open_plans()
    plan = await assistant.call(tool, **arguments)
    gate.decide(plan["plan_id"], person, "terminal", approve=True, at_terminal=True)
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "done"
