import socket

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from tests.cli.pveum import apply_pveum
from tests.harness import writes
from tests.sshd import free_port


@pytest.fixture
def doctor(steward, node):
    async def doctor(**changed):
        return await steward("doctor", **node.environment | changed)

    return doctor


def layers(result, level):
    return [line.split()[1] for line in result.output.splitlines() if line.startswith(f"{level} ")]


async def test_a_sound_set_up_passes_every_layer_and_changes_nothing(doctor, sim):
    result = await doctor(PVE_STEWARD_ACCESS="full")
    assert layers(result, "ok") == "config state name connection certificate login privileges names".split()
    assert result.exit_code == 0 and not writes(sim)


@pytest.mark.parametrize(
    ("changed", "layer", "cure"),
    [
        ({"PROXMOX_URL": None}, "config", "pve-steward init"),
        ({"PROXMOX_URL": "pve1:port"}, "config", "https://HOST:8006"),
        ({"PROXMOX_FINGERPRINT": "ab" * 32}, "certificate", "pvenode cert info"),
        ({"PROXMOX_FINGERPRINT": None}, "certificate", "pvenode cert info"),
        ({"PROXMOX_FINGERPRINT": None, "PROXMOX_CA_FILE": "absent.pem"}, "certificate", "pve-root-ca.pem"),
        ({"PROXMOX_TOKEN_SECRET": "wrong"}, "login", "pveum user token list steward@pve"),
        ({"PVE_STEWARD_STATE_DIR": f"{__file__}/state"}, "state", "state_dir"),
    ],
)
async def test_a_fault_is_found_in_its_layer_with_its_cure(doctor, changed, layer, cure):
    result = await doctor(**changed)
    assert (result.exit_code, layers(result, "FAIL")) == (1, [layer]) and cure in result.output
    assert layer not in layers(result, "ok") and "`pve-steward doctor`" not in result.output


async def test_an_untrusted_certificate_is_shown_once_and_gets_nothing(doctor, node, sim):
    for pin in (None, "ab" * 32):
        assert (await doctor(PROXMOX_FINGERPRINT=pin)).output.count(node.fingerprint) == 1
    assert not sim.requests


async def test_a_name_that_does_not_resolve(doctor, monkeypatch):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert layers(await doctor(PROXMOX_URL="pve1.invalid"), "FAIL") == ["name"]


async def test_something_that_is_not_proxmox(doctor, sim):
    sim.faults.append(Fault(html=True))
    result = await doctor()
    assert layers(result, "FAIL") == ["connection"] and "proxy" in result.output


async def test_each_address_of_a_list_is_tested(doctor, node):
    result = await doctor(PROXMOX_URL=f"127.0.0.1:{free_port()},{node.url}")
    assert layers(result, "FAIL") == ["connection"] and "privileges" in layers(result, "ok")


async def test_turning_verification_off_is_a_warning(doctor):
    result = await doctor(PROXMOX_FINGERPRINT=None, PROXMOX_VERIFY_SSL="no")
    assert (result.exit_code, layers(result, "warn")) == (0, ["certificate"])


@pytest.mark.parametrize("holder", ["user", "token"])
async def test_rights_that_only_user_or_token_holds_are_none_and_the_cure_mends_it(doctor, sim, holder):
    sim.add_user("new@pve", acl=None if holder == "user" else {})
    sim.add_token("new@pve!bare", "fresh", acl=None if holder == "token" else {})
    login = {"PROXMOX_TOKEN_ID": "new@pve!bare", "PROXMOX_TOKEN_SECRET": "fresh"}
    result = await doctor(**login)
    assert (result.exit_code, layers(result, "FAIL")) == (1, ["privileges"])
    await apply_pveum(sim, result.output)
    assert "enough for access read" in (await doctor(**login)).output


async def test_an_auditor_token_lists_the_tools_it_cannot_serve(doctor, sim):
    login = {"PROXMOX_TOKEN_ID": presets.AUDITOR_TOKEN_ID, "PROXMOX_TOKEN_SECRET": presets.AUDITOR_SECRET}
    reading = (await doctor(**login)).output
    assert "backup sizes" in reading and "pending updates" in reading and "power_guests" not in reading
    result = await doctor(**login, PVE_STEWARD_ACCESS="operate")
    assert result.exit_code == 0 and "power_guests: no VM.PowerMgmt" in result.output
    await apply_pveum(sim, result.output)
    assert not layers(await doctor(**login, PVE_STEWARD_ACCESS="operate"), "warn")


async def test_names_that_match_nothing_are_warned_of(doctor, config_file):
    config_file.write_text("""
        [targets.lab]
        allow = { guests = ["*", "-wikki"], nodes = ["PVE1", "pve9"], storages = ["tank", "tnak"] }
        protect = { guests = ["tag:prd", "web", "100-101", "555", "pool:secret"] }
        retention = { TrueNas = { keep_last = 3 }, truenas_nvme = { keep_last = 3 } }
        purpose = { Attic = "old copies" }
        commands = [{ guests = ["tag:labs"], nodes = ["*"], allow = [["uptime"]] }]
    """)
    result = await doctor()
    named = [line.split("'")[1] for line in result.output.splitlines() if line.startswith("warn  names")]
    assert named == ["wikki", "tag:prd", "555", "pool:secret", "pve9", "tnak", "tag:labs", "TrueNas", "Attic"]
    assert "Did you mean tag:prod" in result.output and "Did you mean TrueNas_NVMe?" in result.output
    assert result.exit_code == 0


async def test_a_callers_scope_is_checked_too(doctor, config_file):
    config_file.write_text('[clients.ci]\nkey_env = "CI_KEY"\nprotect.guests = ["wbe"]')
    assert "clients.ci.protect.guests: 'wbe' matches no guest" in (await doctor(CI_KEY="k" * 40)).output


@pytest.mark.posix
async def test_a_secret_that_all_may_read_is_warned_of(steward, node, config_file):
    config_file.write_text(f"""
        [targets.lab]
        url = "{node.url}"
        fingerprint = "{node.fingerprint}"
        token_id = "{presets.TOKEN_ID}={presets.TOKEN_SECRET}"
    """)
    config_file.chmod(0o644)
    assert "chmod 600" in (await steward("doctor")).output


async def test_the_demo_is_sound(steward):
    result = await steward("doctor", "--demo")
    assert result.exit_code == 0 and not layers(result, "warn")


@pytest.mark.external
async def test_through_a_tunnel(doctor, config_file, sshd, node):
    settings = "\n".join(f"{name} = '{value}'" for name, value in sshd.settings.items())
    hosts = f"hosts = {{ 'pve1.invalid' = '{sshd.host}' }}"
    config_file.write_text(f"[targets.lab.ssh]\ntunnel = true\n{hosts}\n{settings}")
    result = await doctor(PROXMOX_URL=f"pve1.invalid:{node.port}")
    assert result.exit_code == 0 and "through SSH" in result.output
