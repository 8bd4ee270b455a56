"""The files that other programs start the server from agree with the code."""

import json
import re
import shlex
from pathlib import Path

from msgspec import inspect

from pve_steward import __version__
from pve_steward.cli.commands import serve
from pve_steward.config.loading import TARGET_VARIABLES, load_settings
from pve_steward.config.settings import Settings

ROOT = Path(__file__).parents[2]


def test_the_registry_entry_has_our_version_and_enough_variables():
    entry = json.loads((ROOT / "server.json").read_text())
    [package] = entry["packages"]
    assert entry["version"] == package["version"] == __version__
    variables = {
        each["name"]: each.get("default") or each.get("placeholder") or "ab" * 32
        for each in package["environmentVariables"]
    }
    [target] = load_settings(variables).targets.values()
    assert target.token_id and target.token_secret and target.fingerprint


def test_the_unit_runs_a_valid_command():
    [line] = re.findall(r"^ExecStart=(.*)", (ROOT / "deploy/pve-steward.service").read_text(), re.MULTILINE)
    _, name, *options = shlex.split(line)
    assert name == "serve" and serve.command.make_context(name, options).params["http"]


def test_the_image_is_not_root_and_has_the_files_it_copies():
    dockerfile, let_in = (ROOT / "Dockerfile").read_text(), (ROOT / ".dockerignore").read_text().split()
    assert int(re.findall(r"^USER (\d+)", dockerfile, re.MULTILINE)[-1]) > 0
    copied = " ".join(re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.MULTILINE)).split()
    assert copied and all((ROOT / name).exists() and f"!{name}" in let_in for name in copied)


def names_in(described):
    for field in getattr(described, "fields", ()):
        if field.name not in ("http", "clients", "oauth", "health"):
            yield field.name
            yield from names_in(field.type)
    inner = [getattr(described, name, None) for name in ("item_type", "value_type")]
    for each in filter(None, [*inner, *getattr(described, "types", ())]):
        yield from names_in(each)


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    names = {*names_in(inspect.type_info(Settings)), *TARGET_VARIABLES}
    assert "keep_last" in names and not [name for name in names if f"`{name}`" not in page]


def test_the_bundle_passes_on_every_answer_and_its_defaults_load():
    manifest = json.loads((ROOT / "deploy/bundle/manifest.json").read_text())
    fields, variables = manifest["user_config"], manifest["server"]["mcp_config"]["env"]
    answers = {f"${{user_config.{name}}}": field.get("default", "typed") for name, field in fields.items()}
    assert set(variables.values()) == set(answers)
    assert all(field.get("required") or "default" in field for field in fields.values())
    settings = load_settings({name: answers[placeholder] for name, placeholder in variables.items()})
    assert settings.access == "read" and settings.targets["default"].token_secret == "typed"
