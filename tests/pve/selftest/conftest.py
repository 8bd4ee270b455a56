import re
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.server import assembly
from pve_steward.simulator import presets
from pve_steward.toolkit.registry import load_tools
from tests.harness import settings_for

LINE = re.compile(r"^(ok|FAIL|skip|note) +(left over|\S+) +(?:\d+\.\d\d s)? +(.*)$", re.MULTILINE)
CHANGE_TOOLS = [name for name, tool in load_tools(*assembly.TOOL_PACKAGES).items() if tool.is_change]


@pytest.fixture
def sim():
    return presets.build("healthy")


@pytest.fixture
def selftest(monkeypatch, tmp_path, witnessed, commands_on_the_clock):
    """Runs the command. `around(tool, arguments, call)` stands between it and the toolbox.

    A script's sandbox is a process, which would make the clock run in real time, so it is off unless `tools` is given.
    """

    def selftest(sims, *words, target=None, around=None, input=None, **settings):
        sims = sims if isinstance(sims, dict) else {"lab": sims}
        witnessed.extend(sims.values())
        settings.setdefault("tools", CHANGE_TOOLS if "--changes" in words else ["-run_script"])
        written = settings_for(tmp_path / "state", {name: target or {} for name in sims}, **settings)
        toolbox = assembly.build_toolbox(written, {name: each.transport() for name, each in sims.items()})
        call, called = toolbox.call, []

        async def noted(tool, arguments, session, **options):
            called.append(tool)
            answer = lambda: call(tool, arguments, session, **options)  # noqa: E731
            return await (around(tool, arguments, answer) if around else answer())

        monkeypatch.setattr(toolbox, "call", noted)
        monkeypatch.setattr(assembly, "open_toolbox", lambda demo: toolbox)
        result = CliRunner().invoke(main, ["selftest", *words], input, catch_exceptions=False)
        lines = LINE.findall(result.output)
        return SimpleNamespace(
            status=result.exit_code,
            output=result.output,
            toolbox=toolbox,
            called=called,
            **{
                key: {name: text for verdict, name, text in lines if verdict == wanted}
                for key, wanted in (("passed", "ok"), ("failed", "FAIL"), ("skipped", "skip"))
            },
        )

    return selftest
