"""`init --add`: one more cluster, and all else as it was."""

import json
import os
import tomllib

import pytest

from pve_steward.config.loading import config_path, load_settings
from pve_steward.simulator import presets
from tests.harness import writes

SECRET = presets.TOKEN_SECRET
LOGIN = '''url = "{url}"  # the first node
fingerprint = "{fingerprint}"
token_id = 'steward@pve!mcp'
token_secret_env = "HOME_SECRET"'''
MINE = f"""# My clusters, für später
confirm = "safe"   # ask me always

[targets.pve]
{LOGIN}

[targets.pve.protect]
guests = ["tag:prod"]  # hands off

# For the helpdesk
[clients.helpdesk]
key_env = "HELPDESK_KEY"
"""
PLAIN_LOGIN = [line.partition("  #")[0] for line in LOGIN.splitlines()]
LAYOUTS = {
    "inline": "targets = {{ pve = {{ " + ", ".join(PLAIN_LOGIN) + " }} }}\n",
    "dotted": "".join(f"targets.pve.{line}\n" for line in PLAIN_LOGIN) + 'confirm = "safe"\n[health]\n',
    "inline in a section": "[targets]\npve = {{ " + ", ".join(PLAIN_LOGIN) + " }}",
    "split": f'[targets.pve]\n{LOGIN}\n[health]\nignore = []\n[targets.pve.allow]\nnodes = ["pve1"]',
}


@pytest.fixture
async def second(https):
    sim = presets.build("healthy")
    served = await https(sim)
    served.sim = sim
    return served


@pytest.fixture
def write_mine(config_file, node, monkeypatch):
    def write_mine(text=MINE, mode=0o600):
        config_file.write_bytes(text.format(url=node.url, fingerprint=node.fingerprint).encode())
        config_file.chmod(mode)
        return config_file.read_bytes().decode()

    monkeypatch.setenv("HOME_SECRET", SECRET)
    return write_mine


@pytest.fixture
def add(steward, second):
    async def add(*words, **environment):
        usual = ["--url", second.url, "--fingerprint", second.fingerprint, "--token-secret-file", "-"]
        return await steward("init", "--add", *usual, *words, input=SECRET, **environment)

    return add


def is_within(lines, others):
    remaining = iter(others)
    return all(line in remaining for line in lines)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_every_line_is_kept_and_both_clusters_answer(add, write_mine, config_file, steward, line_end):
    before = write_mine(MINE.replace("\n", line_end))
    result = await add("--name", "work.eu")
    assert result.exit_code == 0 and "reach work.eu too: clients.helpdesk" in result.output
    after = config_file.read_bytes().decode()
    assert is_within(before.splitlines(True), after.splitlines(True)) and after.count("\n") == after.count(line_end)
    assert f"# For the helpdesk{line_end}[clients.helpdesk]" in after
    assert json.loads((await steward("call", "list_guests", "--json")).stdout)["total"] == 16
    assert list(config_file.parent.iterdir()) == [config_file]


async def test_more_access_on_the_new_cluster_gives_none_on_the_first(add, write_mine, steward, sim, second):
    write_mine()
    assert "pve keeps read" in (await add("--name", "lab", "--access", "operate")).output
    start = ["call", "power_guests", "--guests", "build", "--action", "start", "--yes", "--target"]
    assert (await steward(*start, "pve")).exit_code == 1 and not writes(sim)
    assert (await steward(*start, "lab")).exit_code == 0 and second.sim.guests[102].running


async def test_a_comment_stays_with_its_section_when_settings_are_put_in(add, write_mine, config_file):
    write_mine(f"# At home\n[targets.pve]\n{LOGIN}\n\n# Too loud\n[health]\n")
    await add("--name", "lab", "--access", "full")
    after = config_file.read_text()
    assert "# At home\n[targets.pve]" in after and 'access = "read"\n\n# Too loud\n[health]' in after


async def test_less_access_on_the_new_cluster_leaves_the_first_its_own(add, write_mine):
    write_mine('access = "full"\n' + MINE)
    await add("--name", "work")
    settings = load_settings()
    assert (settings.access, settings.targets["pve"].access, settings.targets["work"].access) == (
        "full",
        "full",
        "read",
    )


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_other_ways_to_write_a_target_keep_their_meaning(add, write_mine, config_file, layout):
    expected = tomllib.loads(write_mine(LAYOUTS[layout])) | {"access": "full"}
    expected["targets"]["pve"]["access"] = "read"
    result = await add("--name", "lab", "--access", "full")
    assert result.exit_code == 0, result.output
    written = tomllib.loads(config_file.read_text())
    assert written["targets"].pop("lab")["access"] == "full" and written == expected


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        (MINE, [], "--name other than pve"),
        (MINE, ["--name", "PVE"], "--name other than PVE"),
        (MINE, ["--name", "lab", "--force"], "only one"),
        ("access = ", ["--name", "lab"], "not valid TOML"),
        ('[targets.home]\naccess = "read"', [], "Set its PROXMOX_ variables"),
    ],
)
async def test_what_cannot_be_added_is_said_first(add, write_mine, config_file, second, text, words, said):
    before = write_mine(text)
    result = await add(*words)
    assert result.exit_code and said in result.output
    assert config_file.read_text() == before and not second.sim.requests


@pytest.mark.parametrize(("before", "after"), [(0o640, 0o640), (0o644, 0o600)])
async def test_a_service_can_still_read_the_file_and_strangers_cannot(add, write_mine, config_file, before, after):
    write_mine(mode=before)
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(config_file, *owner)
    result = await add("--name", "lab")
    found = config_file.stat()
    assert (found.st_mode & 0o777, found.st_uid, found.st_gid) == (after, *owner)
    assert ("only its owner" in result.output) == (before != after)


@pytest.mark.parametrize(("text", "name"), [(None, "default"), ('[targets.home]\nallow.nodes = ["pve1"]\n', "home")])
async def test_a_first_cluster_from_the_environment_moves_into_the_file(add, write_mine, node, second, text, name):
    if text:
        write_mine(text)
    result = await add(**node.environment, PVE_STEWARD_ACCESS="operate")
    assert result.exit_code == 0 and "Remove PROXMOX_URL" in result.output
    settings = load_settings()
    found = {each: (target.url, target.access) for each, target in settings.targets.items()}
    assert settings.access == "operate" and found == {name: ([node.url], "operate"), "pve": ([second.url], "read")}
    assert settings.targets[name].allow.nodes == (["pve1"] if text else None)
    assert config_path().stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("words", [[], ["--add"]])
async def test_the_first_clusters_secret_is_never_sent_to_the_second(steward, node, second, words):
    result = await steward("init", *words, "--url", second.url, "--fingerprint", second.fingerprint, **node.environment)
    assert result.exit_code == 2 and "--token-secret-file" in result.output and not config_path().exists()
    assert "/version" not in [request.path for request in second.sim.requests]
