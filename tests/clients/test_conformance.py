"""The protocol's own conformance suite, and the Inspector's schema check, over HTTP."""

import json
import re
from fnmatch import fnmatch

import pytest

from tests.clients.node import run
from tests.server.http.site import process

pytestmark = pytest.mark.external

# They call the suite's sample tools, prompts and resources by name. Some pass on any answer, which proves nothing.
NEED_SAMPLES = [
    "tools-call-*",
    "prompts-get-*",
    "resources-read-*",
    "resources-templates-read",
    "elicitation-*",
    "input-required-result-*",
    "json-schema-2020-12",
    "server-sse-polling",
    "http-custom-header-server-validation",
    "tasks-*",  # test_tasks.py runs these with stand-ins.
]
CHECKS_THAT_NEED_SAMPLES = {"sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"}
# Optional features that the server does not declare.
NOT_OFFERED = ["logging-set-level", "resources-subscribe", "resources-unsubscribe"]


@pytest.mark.parametrize(("version", "scenarios"), [("2025-11-25", 9), ("2026-07-28", 10)])
async def test_every_conformance_scenario_that_applies_passes(tmp_path, version, scenarios):
    async with process("--demo") as server:
        options = ["--url", f"{server.url}/mcp", "--requirements", version, "--output-dir", tmp_path]
        await run("conformance", "server", *options, cwd=tmp_path, check=False)
    checks = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in tmp_path.glob("*/checks.json")
    }
    applying = [name for name in checks if not any(fnmatch(name, each) for each in NEED_SAMPLES + NOT_OFFERED)]
    assert len(applying) == scenarios
    for name in applying:
        own = [check for check in checks[name] if check["id"] not in CHECKS_THAT_NEED_SAMPLES]
        assert [check for check in own if check["status"] in ("FAILURE", "WARNING")] == []
        assert any(check["status"] == "SUCCESS" for check in own)


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_the_inspectors_strict_check_finds_nothing(tmp_path, era):
    async with process("--demo") as server:
        printed, _ = await run(
            *("mcp-inspector", "--cli", f"{server.url}/mcp", "--transport", "http", "--protocol-era", era),
            *("--method", "tools/list", "--strict", "--format", "json", "--stored-auth-only"),
            cwd=tmp_path,
            environment={"MCP_INSPECTOR_SECRET_STORE": "memory"},
        )
    report = json.loads(printed)
    assert "power_guests" in [tool["name"] for tool in report["result"]["tools"]]
    findings = [(tool["toolName"], each) for tool in report.get("schemaFindings", []) for each in tool["findings"]]
    assert [f"{name} {each['path']}: {each['rule']}" for name, each in findings] == []
