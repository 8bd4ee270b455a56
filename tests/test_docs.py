"""The manual's commands, settings and code are run as they stand."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.config.loading import load_settings
from pve_steward.gate.plan import EndState, Fact
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.snapshots.tools import listing as snapshots
from pve_steward.server.assembly import TOOL_PACKAGES, build_toolbox
from pve_steward.toolkit import arguments, registry
from scripts.reference import reference

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
# These wait for a person, serve for ever or need a real address. Their own tests run them; here they are only parsed.
NOT_RUN = re.compile(r"\b(serve|simulate|tour)\b|init$|init --url")


def blocks(*languages):
    fence = re.compile(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [(page.name, block) for page in PAGES for block in fence.findall(page.read_text())]


def commands():
    line = re.compile(r"^(?:ExecStart=\S*/)?pve-steward (.*?)(?: +#.*)?$", re.MULTILINE)
    return sorted({found.replace("%i", "Backups") for _, block in blocks("sh", "ini") for found in line.findall(block)})


@pytest.mark.parametrize("command", commands())
def test_a_command_runs_on_the_demo_cluster(command, tmp_path, monkeypatch, commands_on_the_clock):
    monkeypatch.chdir(tmp_path)
    Path("secret.txt").touch()
    words = [word for word in shlex.split(command) if word != "--demo"]
    if NOT_RUN.search(command):
        main.get_command(None, words[0]).make_context(words[0], words[1:])
        return
    if words[0] == "audit":
        CliRunner().invoke(main, ["--demo", "call", "power_guests", "--guests", "web", "--action", "stop", "--yes"])
    if "--yes" in words and "prune_backups" in words:
        words += ["--max-age-days", "7"]  # The timer takes this from the config, which the demo does not read.
    result = CliRunner().invoke(main, ["--demo", *words], catch_exceptions=False)
    assert result.exit_code in ((1, 2) if words[0] == "check" else (0,)), result.output
    assert "Usage:" not in result.output


@pytest.mark.parametrize(("page", "block"), blocks("toml"))
def test_a_config_example_loads(tmp_path, page, block):
    (tmp_path / "config.toml").write_text(block)
    variables = {name: f"made-up-value-of-the-variable-{name}" for name in re.findall(r'_env = "(\w+)"', block)}
    settings = load_settings(variables | {"PVE_STEWARD_CONFIG": str(tmp_path / "config.toml")})
    assert build_toolbox(settings).problem is None


async def test_the_example_script_plans_its_change(assistant):
    [script] = [block for page, block in blocks("python") if page == "api.md"]
    assert "build" in (await assistant.call("run_script", code=script))["plan"]["summary"]


async def test_the_example_tool_works(connect, sim, monkeypatch):
    monkeypatch.setattr(registry, "_DECLARED", dict(registry.load_tools(*TOOL_PACKAGES)))
    [source] = [block for page, block in blocks("python") if page == "architecture.md" and "@tool" in block]
    exec(source, vars(arguments) | vars(snapshots) | {"GuestRef": GuestRef, "EndState": EndState} | {"Fact": Fact})
    await (await connect(sim)).change("describe_snapshot", guest="gitlab", name="pre-migration", text="keep this")
    assert sim.guests[107].snapshots["pre-migration"].description.strip() == "keep this"


def test_the_example_record_is_the_real_one():
    [record] = [block for page, block in blocks("python") if page == "architecture.md" and "Endpoint(" in block]
    assert record in (PROJECT / "src/pve_steward/pve/snapshots/endpoints.py").read_text()


def test_the_tool_reference_is_current():
    assert (PROJECT / "docs/tools.md").read_text() == reference(), "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
