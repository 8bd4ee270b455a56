"""Configuration as people type it gives the clean result, or a message that names the cause."""

import pytest

from pve_steward.config.loading import load_settings
from pve_steward.errors import StewardError
from pve_steward.server.assembly import open_toolbox

ID, SECRET = "steward@pve!mcp", "5e7a1c2d-0000-4000-8000-00000000a001"
PIN = ":".join(["AB", "0C"] * 16)
LOGIN = {"PROXMOX_URL": "pve1", "PROXMOX_TOKEN_ID": ID, "PROXMOX_TOKEN_SECRET": SECRET}
FILE = f"""access = "operate"

[targets.lab]
url = "https://pve1:8006"
token_id = "{ID}"
token_secret = "{SECRET}"
"""


def target_from(**changed):
    return load_settings({name: value for name, value in (LOGIN | changed).items() if value}).targets["default"]


def refusal(load, *arguments, **changed):
    with pytest.raises(StewardError) as raised:
        load(*arguments, **changed)
    text = f"{raised.value.message} {raised.value.next}"
    assert raised.value.code == "bad_config" and SECRET[-12:] not in text.lower()
    return text


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **environment):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        toolbox = open_toolbox(environment={"PVE_STEWARD_CONFIG": str(tmp_path / "config.toml"), **environment})
        if toolbox.problem:
            raise toolbox.problem
        return toolbox.settings

    return load


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        *(
            (typed, "https://pve1:8006")
            for typed in (
                "pve1",
                " PVE1:8006\r\n",
                "HTTPS://pve1/",
                "http://pve1:8006",
                '"https://pve1:8006"',
                "pve1:8006/api2/json/",
                "https://pve1:8006/api2/extjs/version",
                "https://pve1:8006/#v1:0:=qemu%2F100:4:::::::",
                "pve1:8006#v1:0:18",
                "https://pve1:8006/?console=kvm&vmid=100",
            )
        ),
        ("192.0.2.1:443", "https://192.0.2.1:443"),
        ("https://proxy.example:443/pve/api2/json", "https://proxy.example:443/pve"),
        ("2001:db8::1", "https://[2001:db8::1]:8006"),
        ("[2001:DB8::1]", "https://[2001:db8::1]:8006"),
        ("[::1]:8007", "https://[::1]:8007"),
        ("https://[2001:db8::1]:8006/#v1", "https://[2001:db8::1]:8006"),
    ],
)
def test_addresses(load, typed, url):
    assert target_from(PROXMOX_URL=typed).url == [url]
    assert load(FILE.replace('"https://pve1:8006"', f"'{typed.strip()}'")).targets["lab"].url == [url]


@pytest.mark.parametrize(
    "typed",
    [
        *("pve one", "pve1:abc", "pve1:99999", "pve1:0", "https://", "https:/pve1", "https//pve1", "pve..lab", "[::1"),
        *(
            "192.0.2.300",
            "192.0.2",
            "1::2::3",
            "ssh://pve1",
            "https://pve1/ https://pve2",
            f"https://root:{SECRET}@pve1",
        ),
    ],
)
def test_what_is_not_an_address_is_refused(load, typed):
    assert "https://HOST:8006" in refusal(load, FILE.replace("https://pve1:8006", typed))


def test_the_variables_of_other_servers_work():
    others = {"PROXMOX_USER": "steward@pve", "PROXMOX_TOKEN_NAME": "mcp", "PROXMOX_TOKEN_VALUE": SECRET}
    target = load_settings({"PROXMOX_HOST": "pve1", "PROXMOX_PORT": " 443 ", **others}).targets["default"]
    assert (target.url, target.token_id, target.token_secret) == (["https://pve1:443"], ID, SECRET)
    assert target_from(PROXMOX_URL=None, PROXMOX_API_URL="https://pve1:8006/api2/json") == target_from()


@pytest.mark.parametrize(
    ("token_id", "secret"),
    [
        (f" {ID}\n", f" {SECRET}\r\n"),
        (f"'{ID}'", f'"{SECRET}"'),
        ("steward@pve\\!mcp", SECRET),
        (f"{ID}={SECRET}", None),
        (f"{ID} = {SECRET}", None),
        (None, f"{ID}={SECRET}\n"),
        (ID, f"PVEAPIToken={ID}={SECRET}"),
        (f"Authorization: PVEAPIToken={ID}={SECRET}", None),
    ],
)
def test_tokens(token_id, secret):
    target = target_from(PROXMOX_TOKEN_ID=token_id, PROXMOX_TOKEN_SECRET=secret)
    assert (target.token_id, target.token_secret) == (ID, SECRET)


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"PROXMOX_TOKEN_ID": SECRET, "PROXMOX_TOKEN_SECRET": ID}, "user@realm!name"),
        ({"PROXMOX_TOKEN_ID": "mcp"}, "user@realm!name"),
        ({"PROXMOX_TOKEN_SECRET": None}, "secret of token"),
        ({"PROXMOX_TOKEN_SECRET": f"{SECRET}\nX-Other: 1"}, "secret of token"),
        ({"PROXMOX_TOKEN_SECRET": f"other@pve!t={SECRET}"}, "another token"),
        ({"PROXMOX_TOKEN_SECRET_FILE": "absent"}, "Cannot read"),
        ({"PROXMOX_FINGERPRINT": SECRET}, "64 hexadecimal"),
        ({"PROXMOX_FINGERPRINT": PIN[:59]}, "64 hexadecimal"),
        ({"PROXMOX_VERIFY_SSL": "maybe"}, "verify_ssl"),
        ({"PVE_STEWARD_ACCESS": "write"}, "read"),
        ({"PVE_STEWARD_ACESS": "full"}, "Did you mean ACCESS"),
    ],
)
def test_bad_variables_are_named_and_no_secret_is_shown(changed, said):
    assert said in refusal(target_from, **changed)


@pytest.mark.parametrize(
    "typed",
    [
        PIN.lower(),
        PIN.replace(":", ""),
        PIN.replace(":", " "),
        f" {PIN}\n",
        f"sha256 Fingerprint={PIN}",
        f"SHA256:{PIN}",
    ],
)
def test_fingerprints(typed):
    assert target_from(PROXMOX_FINGERPRINT=typed).fingerprint == [PIN]


@pytest.mark.parametrize("typed", ["True", "1", "YES", " on ", "False", "0", "no", "Off"])
def test_truth(typed):
    assert target_from(PROXMOX_VERIFY_SSL=typed).verify_ssl == (typed in ("True", "1", "YES", " on "))


def test_a_file_saved_on_windows(load, tmp_path):
    (tmp_path / "secret.txt").write_bytes(f"{SECRET}\r\n".encode("utf-8-sig"))
    text = FILE.replace(f'token_secret = "{SECRET}"', "token_secret_file = 'secret.txt'").replace("\n", "\r\n")
    settings = load(text, "utf-8-sig")
    assert (settings.access, settings.targets["lab"].token_secret) == ("operate", SECRET)
    assert "UTF-8" in refusal(load, text, "utf-16")
    assert "single" in refusal(load, FILE + 'ca_file = "C:\\Users\\me\\ca.pem"')


def test_types_are_forgiven(load):
    text = FILE.replace("operate", " Full") + 'protect.guests = 100\nallow.types = "VM"\ntimeout = "5"\nverify_ssl = 0'
    settings = load(text)
    target = settings.targets["lab"]
    assert (settings.access, target.protect.guests, target.allow.types) == ("full", ["100"], ["vm"])
    assert (target.timeout, target.verify_ssl) == (5, False)


@pytest.mark.parametrize(
    ("added", "said"),
    [
        ('protcet = { guests = ["100"] }', "Did you mean protect"),
        ('Protect = { guests = ["100"] }', "Did you mean protect"),
        ('protect = { guest = ["100"] }', "Did you mean guests"),
        ('protect = ["100"]', "protect"),
        ('[protect]\nguests = ["100"]', "Unknown name `protect`"),
        ('[target.lab.protect]\nguests = ["100"]', "Did you mean targets"),
        ('[targets.Lab.protect]\nguests = ["100"]', "Target Lab has no address"),
        ('protect.guests = ["tags:prod"]', "not a selector"),
        ('protect.guests = ["-100"]', "only excludes"),
        ("retention.Backups = { max-age-days = 7 }", "Did you mean max_age_days"),
        ('approval = "operator"', "Unknown name `targets.lab.approval`"),
        ("verify_ssl = False", "line 7"),
    ],
)
def test_a_typo_is_never_ignored(load, added, said):
    assert said in refusal(load, FILE + added)


def test_the_environment_overrides_the_file_but_keeps_its_scope_and_never_mixes_credentials(load):
    text = FILE + f'fingerprint = "{PIN}"\nprotect.guests = ["web"]'
    settings = load(text, PVE_STEWARD_ACCESS="read", PROXMOX_URL="pve2", PROXMOX_TOKEN_ID="other@pve!t=c0ffee")
    target = settings.targets["lab"]
    assert (settings.access, target.url, target.token_secret) == ("read", ["https://pve2:8006"], "c0ffee")
    assert (target.fingerprint, target.protect.guests) == ([], ["web"])
    assert "same source" in refusal(load, text, PROXMOX_URL="pve2")
